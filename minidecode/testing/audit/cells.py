"""A short summary of each position, so that hundreds of rivals can be tried quickly.

A rival would need a pass over the whole vocabulary at each position. So the vocabulary is put into
cells: one for each of the likeliest tokens, and one for each narrow band of logits below them. A
rival is then a distribution over the cells alone. The summary makes rivals slightly rough, and
that can cost power, but never a false alarm: the claim's probabilities are summed exactly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minidecode import filters
from minidecode.step import Array, Tokens

SINGLES, BANDS, BAND_WIDTH = 64, 40, 0.35
SIZE = SINGLES + 2 * BANDS  # tokens seen earlier have their own bands, for a repetition penalty


class Cells(NamedTuple):
    """One position's arrays (cells,), or those of several (positions, cells)."""

    logits: Array  # the mean of the cell's tokens, or -inf if it has none
    counts: Array  # how many tokens it holds
    seen: Array  # whether they came earlier in the text
    claimed: Array  # their total probability under the claim
    ceilings: Array  # their total ceiling
    drawn: Array  # true for the one cell that holds the engine's token


def summarise(logits: Array, history: Tokens, claimed: Array, ceilings: Array, token: int) -> Cells:
    count = min(SINGLES, len(logits))
    singles = np.argpartition(logits, -count)[-count:]
    possible = logits > -np.inf
    highest = logits[singles][possible[singles]].min()
    cell = SINGLES + np.clip((highest - logits) / BAND_WIDTH, 0, BANDS - 1).astype(np.intp)
    earlier = np.array(list(set(history)), dtype=np.intp)
    cell[earlier] += BANDS
    cell[singles] = np.arange(count)

    def total(values: Array) -> Array:
        return np.bincount(cell, values, SIZE).astype(np.float32)

    counts = total(possible)
    means = np.where(counts, total(np.where(possible, logits, 0)) / np.maximum(counts, 1), -np.inf)
    seen = np.bincount(cell[earlier], minlength=SIZE) > 0
    return Cells(
        means, counts, seen, total(claimed), total(ceilings), np.arange(SIZE) == cell[token]
    )


def stacked(parts: Sequence[Cells]) -> Cells:
    return Cells(*map(np.vstack, zip(*parts)))


def ranked(cells: Cells, repetition_penalty: float = 1.0) -> Cells:
    """The cells after a repetition penalty, each position's in order from the highest logit."""
    penalised = filters.repetition_penalty(cells.logits, range(SIZE), repetition_penalty)
    cells = cells._replace(logits=np.where(cells.seen, penalised, cells.logits))
    used = cells.ceilings > 0  # the other cells hold no token, so they go last or are dropped
    order = np.lexsort((~used, -cells.logits))[..., : used.sum(axis=-1).max()]
    return Cells(*(np.take_along_axis(values, order, axis=-1) for values in cells))


def probabilities(logits: Array, counts: Array) -> Array:
    """Softmax, where each logit stands for `counts` tokens. The cells must be ranked."""
    weights = counts * np.exp(np.maximum(logits - logits[..., :1], -60)) * (logits > -np.inf)
    return weights / weights.sum(axis=-1, keepdims=True)


def top_k(counts: Array, k: float) -> Array:
    """How many tokens of each ranked cell `filters.top_k` would keep."""
    return np.clip(k - (counts.cumsum(axis=-1) - counts), 0, counts)


def top_p(logits: Array, counts: Array, p: float) -> Array:
    """How many tokens of each ranked cell `filters.top_p` would keep."""
    probs = probabilities(logits, counts)
    missing = max(p, 1e-9) - (probs.cumsum(axis=-1) - probs)  # the mass still short of p
    return np.ceil(counts * np.clip(missing / np.maximum(probs, 1e-30), 0, 1))
