"""Where the trie keeps its numbers, and the forward pass that fills its slots."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise

import numpy as np

from minidecode.fast import cores
from minidecode.fast.products import in_row_order, wants_cores
from minidecode.fast.tiles import Tile, tiles
from minidecode.models.transformer import Transformer
from minidecode.step import Array

ROWS_A_THREAD = 64  # each thread reads all of the weights, so fewer rows would not pay


class Storage:
    """The keys, values and last hidden vector of each slot."""

    def __init__(self, network: Transformer, size: int = 64) -> None:
        self.network, self.size = network, size
        # Zeros, because even a masked slot is multiplied, and 0 * NaN is NaN.
        like = network.lm_head.weight
        shape = (network.depth, 2, network.kv_heads, size, network.head_dim)
        self.memory = np.zeros(shape, like.dtype, like=like)
        self.hidden = np.zeros((size, like.shape[1]), like.dtype, like=like)

    def resize(self, size: int) -> None:
        larger = Storage(self.network, size)
        larger.memory[..., : self.size, :] = self.memory
        larger.hidden[: self.size] = self.hidden
        self.memory, self.hidden, self.size = larger.memory, larger.hidden, size

    def logits(self, slots: Sequence[int]) -> Array:
        """What follows each slot. Logits are far larger than hidden vectors, so are not stored."""
        with cores.borrow() if wants_cores(len(slots)) else nullcontext():
            return in_row_order(self.network.lm_head(self.hidden[slots]))

    def run(self, tokens: Array, positions: Array, slots: Array, visible: Array) -> None:
        """Fill the slots of N tokens, each of which sees the slots marked in `visible` (N, S)."""
        is_large = len(tokens) >= ROWS_A_THREAD * cores.available()
        with cores.borrow() if is_large or wants_cores(len(tokens)) else nullcontext():
            if is_large and cores.borrowed() > 1:
                self._run_in_parallel(tokens, positions, slots, visible)
            else:
                self.fill(tokens, positions, slots, tiles(visible))

    def _run_in_parallel(
        self, tokens: Array, positions: Array, slots: Array, visible: Array
    ) -> None:
        """Give each thread some of the tokens. They meet once in each layer, to attend."""
        count = cores.borrowed()
        # glibc hands freed memory back to the system, and is slow to get it again, until it has
        # seen a block this large come and go. The block is never touched, so it costs nothing.
        np.empty(31 * 2**20, np.uint8)
        # A token costs its share of the products, and more for each slot that it sees.
        costs = np.cumsum(2 * self.hidden.shape[1] + np.count_nonzero(visible, axis=1))
        cuts = np.searchsorted(costs, costs[-1] * np.arange(count + 1) / count, side="right")
        shares = [slice(start, end) for start, end in pairwise(cuts) if start < end]
        barrier = threading.Barrier(len(shares))

        def fill_share(number: int) -> None:
            rows = shares[number]
            try:
                self.fill(tokens[rows], positions[rows], slots[rows], tiles(visible[rows]), barrier)
            except threading.BrokenBarrierError:  # the thread that broke it has the real error
                pass
            except BaseException:
                barrier.abort()
                raise

        cores.in_parallel(fill_share, len(shares))

    def fill(
        self,
        tokens: Array,
        positions: Array,
        slots: Array,
        parts: Sequence[Tile],
        barrier: threading.Barrier | None = None,
    ) -> None:
        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            memory = self.memory[layer]
            memory[0][:, slots], memory[1][:, slots] = k, v
            if barrier:
                barrier.wait()  # until every thread's keys and values are stored
            mixed = [tile.attend(q, memory) for tile in parts]
            return np.concatenate(mixed, axis=1) if mixed[1:] else mixed[0]

        self.hidden[slots] = self.network.forward(tokens, positions, attend)
