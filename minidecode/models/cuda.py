"""All that is particular to CUDA. The maths is the same code as on the CPU, on CuPy's arrays.

A forward pass is some two thousand small kernels, and launching them from Python takes ten times
as long as running them. So each pass is recorded once, as a CUDA graph, and then replayed. A graph
has fixed shapes and addresses: its inputs are padded to a few sizes and copied into fixed buffers.
"""

import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from minidecode.models.cache import Cache, Storage
from minidecode.models.layers import as_mask
from minidecode.models.products import matmul
from minidecode.models.tiles import Tile
from minidecode.models.transformer import Transformer
from minidecode.step import Array


@cache
def cupy() -> Any:
    """CuPy, once it has been seen to work."""
    try:
        import cupy
        from nvmath.bindings import cublas
    except ImportError as error:
        raise OSError(f'the GPU needs the gpu extra: pip install ".[gpu]" ({error})') from error
    try:
        cupy.zeros(1).sum()  # needs a card, a driver and the kernel compiler
        handle = cublas.create()
    except Exception as error:  # each missing piece has an error of its own
        raise OSError(f"no usable CUDA GPU was found: {error}") from error
    matmul.register(cupy.ndarray, partial(_cublas_matmul, cublas, handle))
    return cupy


def _cublas_matmul(cublas: Any, handle: int, a: Any, b: Any) -> Array:
    """a @ b in float32, for matrices or stacks of them. CuPy's `@` refuses to be recorded."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    flipped = b.strides[-1] > b.strides[-2]  # a transposed view: cuBLAS can read it as it lies
    a, b = (
        cupy().ascontiguousarray(a),
        cupy().ascontiguousarray(b.swapaxes(-1, -2) if flipped else b),
    )
    c = cupy().empty((*a.shape[:-1], n), np.float32)
    one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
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
        cupy().cuda.Device().synchronize()
        self.graphs.clear()  # they hold the old addresses
        super().resize(size)

    def run(self, tokens: Array, positions: Array, slots: Array, visible: Array) -> None:
        ids, marks = padded(tokens, positions, slots, visible)
        if marks.shape not in self.graphs:
            self.graphs[marks.shape] = Graph(self._forward, ids, marks)
        self.graphs[marks.shape](ids, marks)

    def _forward(self, ids: Array, marks: Array) -> None:
        everything = Tile(slice(None), slice(marks.shape[1]), as_mask(marks))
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


def graph_cache(network: Transformer, idle: list[Storage]) -> Cache:
    """An empty cache. Its storage, with the graphs, passes through `idle` to a later one."""
    storage = idle.pop() if idle else GraphStorage(network)
    step = Cache(storage)
    weakref.finalize(step, idle.append, storage)
    return step
