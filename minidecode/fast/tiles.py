"""Skip the empty parts of an attention mask. This changes the cost only.

Under one mask, every token scores every slot. But a prompt's early tokens cannot see its late ones,
and 64 samples each see a 64th of the cache. So the rows are cut into runs, and each run attends to
just the slots that one of its rows can see. Every kind of tile calls the textbook's `attention`.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minidecode.fast.scores import LastColumns, Queries
from minidecode.models.layers import as_mask, attention, grouped_query_attention
from minidecode.step import Array

# What a tile costs, in units of one row attending to one slot.
PER_TILE = 400
PER_SLOT = 3  # reading a slot's keys and values
PER_GATHERED_SLOT = 5  # copying them first, when the slots are scattered
PER_LONE_ROW = 25  # the products of a row that has slots of its own

LARGE = 2**13  # with this many scores for one head of keys, use the stand-ins of scores.py
MAX_QUERIES = 256  # for one head of keys: BLAS is no faster with more
# More than these at once would not stay in the processor's cache.
MAX_SCORES = 2**20
MAX_GATHERED = 2048  # slots


@dataclass(frozen=True)
class Tile:
    """Some rows, and the slots that they see.

    The query heads that share a head of keys are stacked as extra rows, which makes fewer and
    larger products. So the mask is repeated, once for each of those heads.
    """

    rows: slice
    slots: slice | Array
    mask: Any

    def attend(self, q: Array, memory: Array) -> Array:
        """Attention for this tile's rows. `memory` (2, G, S, d) is a layer's keys and values."""
        slots = self.slots
        seen = memory[:, :, slots] if isinstance(slots, slice) else memory.take(slots, axis=2)
        q = q[:, self.rows]
        return self.mix(q, seen[0], seen[1]).reshape(q.shape)

    def mix(self, q: Array, k: Array, v: Array) -> Array:
        return attention(q.reshape(len(k), -1, q.shape[-1]), k, v, self.mask)


class OneRow(Tile):
    """Its heads are not stacked: for a matrix times a vector, BLAS does not copy the keys."""

    def mix(self, q: Array, k: Array, v: Array) -> Array:
        return grouped_query_attention(q, k, v, self.mask)


class LoneRows(Tile):
    """Rows that share few slots, as samples do. Each has its own list, so `slots` is (N, S)."""

    def mix(self, q: Array, k: Array, v: Array) -> Array:
        by_row = q.reshape(len(k), -1, *q.shape[1:]).swapaxes(1, 2)  # (G, N, H / G, d)
        return attention(by_row, k, v, self.mask).swapaxes(1, 2)


class LargeTile(Tile):
    """It takes as few heads at a time as keep its scores in the processor's cache."""

    def mix(self, q: Array, k: Array, v: Array) -> Array:
        stacked = q.reshape(len(k), -1, q.shape[-1])
        at_once = max(1, MAX_SCORES // (stacked.shape[1] * k.shape[1]))
        runs = [slice(head, head + at_once) for head in range(0, len(k), at_once)]
        return np.concatenate([self._mix_heads(stacked[run], k[run], v[run]) for run in runs])

    def _mix_heads(self, q: Array, k: Array, v: Array) -> Array:
        queries: Any = Queries(q)
        try:
            return attention(queries, k, v, self.mask)
        except (TypeError, AttributeError):  # someone has edited the formula: give it real arrays
            return attention(q, k, v, self.mask.whole(k.shape[1]))


class Cover(NamedTuple):
    cost: int
    tiles: list[partial[Tile]]  # a tile's mask is made only if the tile is chosen


def tiles(visible: Array, group: int) -> list[Tile]:
    """Cover the marks with tiles, in the order of the rows.

    A mark, visible[i, j], is True if row i may see slot j. `group` is H / G.
    """
    counts = np.count_nonzero(visible, axis=1)
    return [make() for make in _cheapest(visible, counts, slice(0, len(visible)), group).tiles]


def _cheapest(visible: Array, counts: Array, rows: slice, group: int) -> Cover:
    """One tile for these rows, or the best cover of each half. `counts` has each row's marks."""
    height, used = rows.stop - rows.start, np.flatnonzero(visible[rows].any(axis=0))
    span = slice(int(used[0]), int(used[-1]) + 1)
    in_place = (span.stop - span.start) * (height + PER_SLOT)
    gathered = len(used) * (height + PER_GATHERED_SLOT)
    copies = height * int(counts[rows].max())
    lone = height * PER_LONE_ROW + copies * (1 + PER_GATHERED_SLOT)
    if lone < min(in_place, gathered) and copies <= MAX_GATHERED:
        return Cover(PER_TILE + lone, [partial(_lone_rows, visible, rows)])

    shared = partial(_shared, visible, rows, span if in_place <= gathered else used, group)
    whole = Cover(PER_TILE + min(in_place, gathered), [shared])
    too_large = height * group > MAX_QUERIES and height > 1
    # Halves cannot win where nearly every mark is set, so do not try them.
    sparse = counts[rows].sum() < 0.9 * height * len(used)
    if too_large or (sparse and whole.cost > 2 * PER_TILE):
        middle = rows.start + height // 2
        first = _cheapest(visible, counts, slice(rows.start, middle), group)
        second = _cheapest(visible, counts, slice(middle, rows.stop), group)
        if too_large or first.cost + second.cost < whole.cost:
            return Cover(first.cost + second.cost, first.tiles + second.tiles)
    return whole


def _shared(visible: Array, rows: slice, slots: slice | Array, group: int) -> Tile:
    marks = visible[rows, slots]
    if len(marks) == 1:
        return OneRow(rows, slots, as_mask(marks))
    if marks.size * group < LARGE:
        return Tile(rows, slots, np.tile(as_mask(marks), (group, 1)))
    first_hidden = np.append(marks.all(axis=0), False).argmin()  # hidden from at least one row
    last_columns = np.tile(as_mask(marks[:, first_hidden:]), (group, 1))
    return LargeTile(rows, slots, LastColumns(last_columns))


def _lone_rows(visible: Array, rows: slice) -> Tile:
    """The shorter lists are padded with slot 0, which the mask hides."""
    counts = np.count_nonzero(visible[rows], axis=1)
    is_real = np.arange(counts.max()) < counts[:, None]
    slots = np.zeros(is_real.shape, int)
    slots[is_real] = np.flatnonzero(visible[rows]) % visible.shape[1]
    return LoneRows(rows, slots, as_mask(is_real)[:, None])
