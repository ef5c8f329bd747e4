"""Where the trie keeps its numbers, and the forward pass that fills its slots."""

from collections.abc import Sequence

import numpy as np

from minidecode.fast.products import in_row_order
from minidecode.fast.tiles import Tile, tiles
from minidecode.models.transformer import Transformer
from minidecode.step import Array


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
        return in_row_order(self.network.lm_head(self.hidden[slots]))

    def run(self, tokens: Array, positions: Array, slots: Array, visible: Array) -> None:
        """Fill the slots of N tokens, each of which sees the slots marked in `visible` (N, S)."""
        self.fill(tokens, positions, slots, tiles(visible))

    def fill(self, tokens: Array, positions: Array, slots: Array, parts: Sequence[Tile]) -> None:
        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            memory = self.memory[layer]
            memory[0][:, slots], memory[1][:, slots] = k, v
            return np.concatenate([tile.attend(q, memory) for tile in parts], axis=1)

        self.hidden[slots] = self.network.forward(tokens, positions, attend)
