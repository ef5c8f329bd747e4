"""The slots of the tree cache: their arrays, and which are free.

When there are too many, those used longest ago are forgotten. That is safe, because a prefix that
comes back is just computed again.
"""

from collections.abc import Iterable

import numpy as np

from minidecode.models.transformer import Transformer
from minidecode.step import Array

Tree = dict[tuple[int, int], int]  # (the parent's slot, a token) -> that token's slot
Index = Array | tuple[None, slice]
BUDGET = 128 * 2**20  # bytes; past this, old slots are forgotten before new ones are added


def slot_bytes(network: Transformer) -> int:
    """Each head of each layer stores a key and a value, at 4 bytes a number."""
    return network.depth * network.kv_heads * 2 * network.head_dim * 4


def as_index(paths: Array) -> Index:
    """A slice, if this is one path whose slots lie in a row. Reading a slice copies nothing."""
    if len(paths) == 1 and (np.diff(paths) == 1).all():
        return None, slice(paths[0, 0], paths[0, -1] + 1)
    return paths


class Storage:
    """For each slot, its keys and values in every layer, and its last hidden vector."""

    def __init__(self, network: Transformer, size: int = 64) -> None:
        like = network.lm_head.weight
        shape = (size, 2, network.kv_heads, network.head_dim)
        self.layers = [np.empty(shape, like.dtype, like=like) for _ in range(network.depth)]
        self.hidden = np.empty((size, like.shape[1]), like.dtype, like=like)
        self.last_used = np.zeros(size, int)  # the number of a call, or 0 if the slot is free
        self.call = 0
        self.budget = self.limit = BUDGET // slot_bytes(network)  # in slots

    def write(self, layer: int, slots: Array, k: Array, v: Array) -> None:
        """k and v are (G, N, d), for N slots."""
        self.layers[layer][:, 0][slots] = k.swapaxes(0, 1)
        self.layers[layer][:, 1][slots] = v.swapaxes(0, 1)

    def read(self, layer: int, paths: Index) -> tuple[Array, Array]:
        """The keys and the values (B, G, S, d) along each of the paths (B, S)."""
        stored = self.layers[layer][paths]  # (B, S, 2, G, d)
        return stored[:, :, 0].swapaxes(1, 2), stored[:, :, 1].swapaxes(1, 2)

    def begin_call(self, paths: Iterable[list[int]]) -> None:
        """The new call needs the slots on these paths, so they must not be forgotten."""
        self.call += 1
        for path in paths:
            self.last_used[path] = self.call

    def allocate(self, count: int, tree: Tree) -> list[int]:
        """Free slots, the lowest first. Any that are forgotten to make room leave the tree."""
        if np.count_nonzero(self.last_used) + count > self.limit:
            self._forget_older_half(tree)
        needed = int(np.count_nonzero(self.last_used)) + count
        if needed > len(self.last_used):
            self.resize(max(needed, 2 * len(self.last_used)))
        slots = np.flatnonzero(self.last_used == 0)[:count]
        self.last_used[slots] = self.call
        return slots.tolist()

    def _forget_older_half(self, tree: Tree) -> None:
        """A slot is never used without its parent, so what stays is still a tree."""
        in_use = self.last_used[self.last_used > 0]
        newest = min(np.median(in_use) if len(in_use) else 0, self.call - 1)
        self.last_used[self.last_used <= newest] = 0
        for edge in [edge for edge, slot in tree.items() if not self.last_used[slot]]:
            del tree[edge]
        self.limit = max(self.budget, int(1.25 * np.count_nonzero(self.last_used)))

    def resize(self, size: int) -> None:
        """One layer at a time, so that the old and the new arrays are never all held at once."""
        for layer, stored in enumerate(self.layers):
            self.layers[layer] = _enlarged(stored, size)
        self.hidden = _enlarged(self.hidden, size)
        self.last_used = np.pad(self.last_used, (0, size - len(self.last_used)))


def _enlarged(array: Array, size: int) -> Array:
    larger = np.empty((max(size, len(array)), *array.shape[1:]), array.dtype, like=array)
    larger[: len(array)] = array
    return larger
