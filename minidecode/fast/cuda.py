"""CuPy, its memory, and a matrix product that a CUDA graph can record (see graphs.py)."""

import threading
import weakref
from functools import cache
from typing import Any

import numpy as np

from minidecode.step import Array

INSTALL = 'pip install -e ".[cuda13]", or ".[cuda12]" for a driver that supports only CUDA 12'
# Threads share one cuBLAS handle, and a thread that waits for the device would spoil a recording.
ONE_AT_A_TIME = threading.RLock()


@cache
def cupy() -> Any:
    """CuPy, once it has been seen to work."""
    from importlib.metadata import packages_distributions

    installed = sorted(set(packages_distributions().get("cupy", ())))
    if len(installed) > 1:
        raise OSError(
            f"two CuPys are installed, and they overwrite each other: pip uninstall "
            f"{' '.join(installed)}, and then {INSTALL}"
        )
    try:
        import cupy
        import nvmath.bindings.cublas  # noqa: F401
    except ImportError as error:
        if not installed:
            raise OSError(f"the GPU needs CuPy: {INSTALL}") from error
        if (error.name or "").startswith("nvmath"):
            raise OSError("the GPU needs nvmath beside CuPy: pip install nvmath-python") from error
        raise OSError(
            f"{installed[0]} is installed, but cannot be imported ({error}). Before you install "
            f"another CuPy, remove it: pip uninstall {installed[0]}"
        ) from error
    try:
        (cupy.zeros(1) + 1).get()  # needs a card, a driver and the kernel compiler
        _cublas()
    except Exception as error:  # each missing piece has an error of its own
        raise OSError(f"no usable CUDA GPU was found: {error}") from error
    return cupy


@cache
def _cublas() -> tuple[Any, int]:
    from nvmath.bindings import cublas

    return cublas, cublas.create()


def matmul(a: Any, b: Any) -> Array:
    """a @ b in float32, for matrices or stacks of them. CuPy's `@` refuses to be recorded."""
    cublas, handle = _cublas()
    (m, k), n = a.shape[-2:], b.shape[-1]
    flipped = b.strides[-1] > b.strides[-2]  # a transposed view: cuBLAS can read it as it lies
    a, b = (
        cupy().ascontiguousarray(a),
        cupy().ascontiguousarray(b.swapaxes(-1, -2) if flipped else b),
    )
    c = cupy().empty((*a.shape[:-1], n), np.float32)
    one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
    with ONE_AT_A_TIME:
        cublas.set_stream(handle, cupy().cuda.get_current_stream().ptr)
        # cuBLAS is column-major, so it sees each array transposed: ask it for c.T = b.T @ a.T.
        cublas.sgemm_strided_batched(
            handle, cublas.Operation.T if flipped else cublas.Operation.N, cublas.Operation.N,
            n, m, k, one.ctypes.data,
            b.data.ptr, k if flipped else n, k * n,
            a.data.ptr, k, m * k,
            zero.ctypes.data, c.data.ptr, n, m * n,
            c.size // (m * n),
        )  # fmt: skip
    return c


def release(pool: Any = None) -> None:
    """Give back the memory that a pool, by default CuPy's own, is keeping for reuse."""
    with ONE_AT_A_TIME:
        cupy().cuda.Device().synchronize()
        (pool or cupy().get_default_memory_pool()).free_all_blocks()


def release_with(owner: object) -> None:
    """Give back the memory of an object's arrays when it is deleted."""

    def finalize(attributes: dict[str, Any]) -> None:
        attributes.clear()  # a finalizer runs before the attributes are dropped
        release()

    weakref.finalize(owner, finalize, vars(owner)).atexit = False
