"""Where the trie keeps its numbers, and the forward pass that fills its slots."""

from collections.abc import Sequence
from contextlib import nullcontext
from threading import Barrier, BrokenBarrierError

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
        self.group = network.heads // network.kv_heads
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
                self.fill(tokens, positions, _as_slice(slots), tiles(visible, self.group))

    def _run_in_parallel(
        self, tokens: Array, positions: Array, slots: Array, visible: Array
    ) -> None:
        """Give each thread some of the tokens. They meet once in each layer, to attend."""
        count = cores.borrowed()
        pieces, barrier = np.array_split(np.arange(len(tokens)), 2 * count), Barrier(count)

        def fill_share(number: int) -> None:
            # A later token has more to attend to, so a share is one piece from each end.
            rows = np.concatenate([pieces[number], pieces[-1 - number]])
            try:
                parts = tiles(visible[rows], self.group)
                self.fill(tokens[rows], positions[rows], slots[rows], parts, barrier)
            except BrokenBarrierError:  # the thread that broke it has the real error
                pass
            except BaseException:
                barrier.abort()
                raise

        cores.in_parallel(fill_share, count)

    def fill(
        self,
        tokens: Array,
        positions: Array,
        slots: Array | slice,
        parts: Sequence[Tile],
        barrier: Barrier | None = None,
    ) -> None:
        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            memory = self.memory[layer]
            memory[0][:, slots], memory[1][:, slots] = k, v
            if barrier:
                barrier.wait()  # until every thread's keys and values are stored
            if len(parts) == 1:
                return parts[0].attend(q, memory)
            return np.concatenate([tile.attend(q, memory) for tile in parts], axis=1)

        with np.errstate():  # this also puts the buffer's size back
            np.setbufsize(512)  # a small buffer stops NumPy from copying rows before it uses them
            self.hidden[slots] = self.network.forward(tokens, positions, attend)


def _as_slice(slots: Array) -> Array | slice:
    """NumPy stores through a slice faster than through a list of places."""
    run = range(slots[0], slots[0] + len(slots))
    return slice(run.start, run.stop) if slots.tolist() == list(run) else slots
