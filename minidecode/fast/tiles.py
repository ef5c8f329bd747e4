"""Skip the empty parts of an attention mask. This changes the cost only.

Under one mask, every token scores every slot. But a prompt's early tokens cannot see its late ones,
and 64 samples each see a 64th of the cache. So the rows are cut into runs, and each run attends to
just the slots that one of its rows can see.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from minidecode.models.layers import as_mask, attention, grouped_query_attention
from minidecode.step import Array

# What a tile costs, in units of one row attending to one slot.
PER_TILE = 250
PER_SLOT = 4  # reading a slot's keys and values
PER_GATHERED_SLOT = 8  # copying them first, when the slots are scattered
MOST_SCORES = 2**17  # rows * slots; more would not stay in a core's cache
FEWEST_ROWS = 128  # but BLAS is slow on fewer rows than this, so a tile is not halved below it


@dataclass(frozen=True)
class LastColumns:
    """Stands in for a mask that is 0 except in its last columns, as a long prompt's is."""

    columns: Array
    __array_ufunc__ = None  # this tells NumPy to leave `scores + self` to us

    def __radd__(self, scores: Array) -> Array:
        scores[..., scores.shape[-1] - self.columns.shape[-1] :] += self.columns
        return scores


@dataclass(frozen=True)
class Tile:
    rows: slice
    slots: slice | Array
    mask: Any  # an array, or `LastColumns`

    def attend(self, q: Array, memory: Array) -> Array:
        """Attention for this tile's rows. `memory` (2, G, S, d) is a layer's keys and values."""
        slots = self.slots
        k, v = memory[:, :, slots] if isinstance(slots, slice) else memory.take(slots, axis=2)
        q = q[:, self.rows]
        if isinstance(self.mask, np.ndarray):
            return grouped_query_attention(q, k, v, self.mask)
        # One head at a time, a large tile's scores stay in the processor's cache.
        shared = np.arange(len(q)) // (len(q) // len(k))
        return np.stack([attention(head, k[i], v[i], self.mask) for head, i in zip(q, shared)])


def tiles(visible: Array) -> list[Tile]:
    """Cover the (N, S) marks with tiles, in the order of the rows."""
    _, cover = _cheapest(visible, 0, len(visible))
    return [Tile(rows, slots, _mask(visible[rows, slots])) for rows, slots in cover]


def _mask(marks: Array) -> Array | LastColumns:
    if marks.size < MOST_SCORES // 8:
        return as_mask(marks)
    open_to_all = np.append(marks.all(axis=0), False).argmin()
    return LastColumns(as_mask(marks[:, open_to_all:]))


def _cheapest(
    visible: Array, start: int, stop: int
) -> tuple[int, list[tuple[slice, slice | Array]]]:
    """The cost and the tiles for these rows: one tile, or the best for each half."""
    count, used = stop - start, np.flatnonzero(visible[start:stop].any(axis=0))
    span = int(used[-1] + 1 - used[0])
    in_place, gathered = span * (count + PER_SLOT), len(used) * (count + PER_GATHERED_SLOT)
    slots = slice(used[0], used[-1] + 1) if in_place <= gathered else used
    cost = PER_TILE + min(in_place, gathered)
    # Halves cannot win where nearly every mark is set, so do not try them.
    sparse = np.count_nonzero(visible[start:stop]) < 0.9 * count * len(used)
    too_large = count >= 2 * FEWEST_ROWS and count * len(used) > MOST_SCORES
    if too_large or (sparse and cost > 2 * PER_TILE):
        left_cost, left = _cheapest(visible, start, start + count // 2)
        right_cost, right = _cheapest(visible, start + count // 2, stop)
        if too_large or left_cost + right_cost < cost:
            return left_cost + right_cost, left + right
    return cost, [(slice(start, stop), slots)]
