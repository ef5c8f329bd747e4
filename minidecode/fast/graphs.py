"""The tree cache on a GPU. The maths is the same code as on the CPU, on CuPy's arrays.

A forward pass is some two thousand small kernels, and launching them from Python takes ten times
as long as running them. So a pass that adds one token to each sequence is recorded once, as a CUDA
graph, and then replayed. A graph has fixed shapes and addresses: its inputs are padded to a few
sizes, and copied into fixed buffers. A print in the forward pass runs only while it is recorded.
"""

import gc
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minidecode.fast import cuda
from minidecode.fast.storage import Storage
from minidecode.fast.tree import Branch, TreeCache, by_head, by_sequence
from minidecode.models.layers import grouped_query_attention
from minidecode.models.transformer import Transformer
from minidecode.step import Array

GATHERED_SLOTS = 2**15  # at once, to bound the memory


class GraphCaches:
    """Call it for an empty cache. A deleted cache leaves its storage and graphs to the next."""

    def __init__(self, network: Transformer) -> None:
        self.network = network
        self.idle: deque[GraphStorage] = deque(maxlen=2)

    def __call__(self) -> TreeCache:
        with cuda.ONE_AT_A_TIME:
            storage = self.idle.pop() if self.idle else GraphStorage(self.network)
        storage.last_used[:] = 0
        step = GraphCache(self.network, storage)
        weakref.finalize(step, self.idle.append, storage)
        return step


class GraphStorage(Storage):
    """The slots, and the graphs that hold their addresses."""

    def __init__(self, network: Transformer) -> None:
        super().__init__(network, size=1024)
        self.graphs: dict[tuple[int, ...], Graph] = {}
        # Every replay reuses the graphs' temporary arrays, so those have a pool of their own.
        self.pool = cuda.cupy().cuda.MemoryPool()
        self.stream = cuda.cupy().cuda.Stream(non_blocking=True)
        weakref.finalize(self, cuda.release, self.pool).atexit = False

    def resize(self, size: int) -> None:
        with cuda.ONE_AT_A_TIME:
            cuda.release(self.pool)
            self.graphs.clear()
            super().resize(size)
            cuda.release()


class GraphCache(TreeCache):
    storage: GraphStorage

    def run(self, branches: Sequence[Branch]) -> None:
        if any(
            len(branch.tokens) > 1 for branch in branches
        ):  # a prompt gains nothing from a graph
            # The longest go first, so that CuPy's pool can reuse their arrays for the rest.
            self.forward(sorted(branches, key=lambda branch: -len(branch.path)), wait=lambda: None)
            if len(branches[-1].path) > 256:
                cuda.release()
            return
        inputs = padded(branches, self.network.mask)
        shape, graphs = inputs[-1].shape, self.storage.graphs
        with cuda.ONE_AT_A_TIME:
            if shape not in graphs:
                graphs[shape] = Graph(self.add_one_token, inputs, self.storage)
            graphs[shape].replay(inputs)

    def add_one_token(self, ids: Array, paths: Array, masks: Array) -> None:
        """`TreeCache.forward` in fixed shapes, for the arrays of `padded`."""
        tokens, positions, slots = ids[0], ids[1], ids[2]
        at_once = max(1, GATHERED_SLOTS // paths.shape[1])

        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            self.storage.write(layer, slots, k, v)
            mixed = np.empty_like(q)
            for start in range(0, len(paths), at_once):
                rows = slice(start, start + at_once)
                keys, values = self.storage.read(layer, paths[rows])
                factors: Any = RightFactor(keys), RightFactor(values)
                queries, mask = by_sequence(q[:, rows], len(keys)), masks[rows, None, None, None]
                result = grouped_query_attention(queries, factors[0], factors[1], mask)
                mixed[:, rows] = by_head(result)
            return mixed

        self.storage.hidden[slots] = self.network.forward(tokens, positions, attend)

    def logits(self, slots: Sequence[int]) -> Array:
        return self.network.lm_head(self.storage.hidden[list(slots)])


def padded(
    branches: Sequence[Branch], mask: Callable[[Array, int], Array]
) -> tuple[Array, Array, Array]:
    """The tokens, positions and slots (3, B), the paths (B, S) and their masks (B, S).

    B and S are rounded up to powers of two. The extra rows repeat the last one. A short path is
    padded on the left with its own first slot, which the mask hides.
    """
    rows = 1 << (len(branches) - 1).bit_length()
    span = max(64, 1 << (max(len(branch.path) for branch in branches) - 1).bit_length())
    ids, paths = np.zeros((3, rows), int), np.zeros((rows, span), int)
    masks = np.full((rows, span), -np.inf, np.float32)
    for row in range(rows):
        [token], path = branches[min(row, len(branches) - 1)]
        ids[:, row] = token, len(path) - 1, path[-1]
        paths[row], paths[row, -len(path) :] = path[0], path
        masks[row, -len(path) :] = mask(ids[1, row : row + 1], len(path))[0]
    return ids, paths, masks


@dataclass(frozen=True)
class RightFactor:
    """Wraps the keys or the values, so that each `@` in `attention` goes to `cuda.matmul`."""

    array: Array
    __array_ufunc__ = None  # this tells CuPy to leave `its array @ self` to __rmatmul__

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def mT(self) -> "RightFactor":
        return RightFactor(self.array.swapaxes(-1, -2))

    def __getitem__(self, index: Any) -> "RightFactor":
        return RightFactor(self.array[index])

    def __rmatmul__(self, left: Array) -> Array:
        """(B, G, H / G, 1, m) @ (B, G, 1, m, n), with the heads of a group as rows."""
        return cuda.matmul(left[:, :, :, 0], self.array[:, :, 0])[:, :, :, None]


class Graph:
    """A recording of function(*inputs), which must not read anything back from the device."""

    def __init__(
        self, function: Callable[..., None], inputs: Sequence[Array], storage: GraphStorage
    ) -> None:
        cupy, stream = cuda.cupy(), storage.stream
        self.buffers = [cupy.asarray(values) for values in inputs]
        cupy.cuda.Device().synchronize()  # that stream does not wait for the others
        with stream, cupy.cuda.using_allocator(storage.pool.malloc):
            function(*self.buffers)  # compiles the kernels and fills the pool
            stream.synchronize()
            collects = gc.isenabled()
            gc.disable()  # a finalizer that frees device memory would spoil the recording
            stream.begin_capture()
            try:
                function(*self.buffers)
            finally:
                try:
                    self.graph = stream.end_capture()
                finally:
                    if collects:
                        gc.enable()

    def replay(self, inputs: Sequence[Array]) -> None:
        for buffer, values in zip(self.buffers, inputs):
            buffer.set(values)
        self.graph.launch()
