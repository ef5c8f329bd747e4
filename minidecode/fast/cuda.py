"""All that is particular to CUDA. The maths is the same code as on the CPU, on CuPy's arrays.

A forward pass is some two thousand small kernels, and launching them from Python takes ten times
as long as running them. So each pass is recorded once, as a CUDA graph, and then replayed. A graph
has fixed shapes and addresses: its inputs are padded to a few sizes and copied into fixed buffers.
"""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from minidecode.fast.storage import Storage
from minidecode.fast.tiles import Tile
from minidecode.fast.trie import TrieCache
from minidecode.models.layers import Linear, as_mask
from minidecode.models.transformer import Transformer
from minidecode.step import Array

INSTALL = 'pip install ".[cuda13]", or ".[cuda12]" for a driver that supports only CUDA 12'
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


class CublasLinear(Linear):
    def __call__(self, x: Array) -> Array:
        y = matmul(x, self.weight.T)
        return y if self.bias is None else y + self.bias


@dataclass(frozen=True)
class RightFactor:
    """Stands in for the keys or the values, so that each `@` in `attention` comes to `matmul`."""

    array: Array
    __array_ufunc__ = None  # this tells NumPy and CuPy to leave `their array @ self` to us

    def __len__(self) -> int:
        return len(self.array)

    @property
    def mT(self) -> "RightFactor":
        return RightFactor(self.array.swapaxes(-1, -2))

    def __rmatmul__(self, left: Array) -> Array:
        return matmul(left, self.array)


class WholeTile(Tile):
    """Every row against every slot."""

    def mix(self, q: Array, k: Array, v: Array) -> Array:
        factors: Any = RightFactor(k), RightFactor(v)
        return super().mix(q, *factors)


def padded(tokens: Array, positions: Array, slots: Array, visible: Array) -> tuple[Array, Array]:
    """The ids (3, N) and the marks (N, S), with N and S each rounded up to a power of two.

    The extra rows repeat the last one, so they only write its result to its slot again.
    """
    rows = np.arange(1 << (len(tokens) - 1).bit_length()).clip(max=len(tokens) - 1)
    last_seen = int(np.flatnonzero(visible.any(axis=0))[-1])
    span = max(256, 1 << last_seen.bit_length())
    return np.stack([tokens, positions, slots]).take(rows, axis=1), visible[rows, :span].copy()


class GraphStorage(Storage):
    def __init__(self, network: Transformer) -> None:
        super().__init__(network, size=1024)
        self.graphs: dict[tuple[int, ...], Callable[[Array, Array], None]] = {}

    def resize(self, size: int) -> None:
        with ONE_AT_A_TIME:
            cupy().cuda.Device().synchronize()
        self.graphs.clear()  # they hold the old addresses
        super().resize(size)

    def run(self, tokens: Array, positions: Array, slots: Array, visible: Array) -> None:
        ids, marks = padded(tokens, positions, slots, visible)
        with ONE_AT_A_TIME:
            if marks.shape not in self.graphs:
                self.graphs[marks.shape] = Graph(self._forward, ids, marks)
            self.graphs[marks.shape](ids, marks)

    def _forward(self, ids: Array, marks: Array) -> None:
        rows, span = marks.shape
        mask = cupy().empty((self.group, rows, span), np.float32)
        mask[...] = as_mask(marks)  # once for each query head of a group
        everything = WholeTile(slice(None), slice(span), mask.reshape(-1, span))
        self.fill(ids[0], ids[1], ids[2], [everything])


class Graph:
    """A recording of function(*inputs), which must not read anything back from the device."""

    def __init__(self, function: Callable[..., None], *inputs: Array) -> None:
        cuda = cupy().cuda
        self.buffers = [cupy().asarray(values) for values in inputs]
        self.pool = cuda.MemoryPool()  # every replay reuses the temporaries, so nothing else may
        self.stream = cuda.Stream(non_blocking=True)
        cuda.Device().synchronize()  # that stream does not wait for the others
        with self.stream, cuda.using_allocator(self.pool.malloc):
            function(*self.buffers)  # compiles the kernels and fills the pool
            self.stream.synchronize()
            self.stream.begin_capture()
            try:
                function(*self.buffers)
            finally:
                self.graph = self.stream.end_capture()

    def __call__(self, *inputs: Array) -> None:
        for buffer, values in zip(self.buffers, inputs):
            buffer.set(values)
        self.graph.launch()


def graph_cache(network: Transformer, idle: list[Storage]) -> TrieCache:
    """An empty cache. Its storage, with the graphs, passes through `idle` to a later one."""
    with ONE_AT_A_TIME:
        storage = idle.pop() if idle else GraphStorage(network)
    step = TrieCache(storage)
    weakref.finalize(step, idle.append, storage)
    return step
