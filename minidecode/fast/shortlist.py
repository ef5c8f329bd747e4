"""Spare a filter, or the draw, the tokens that cannot matter. Most of a vocabulary is unlikely."""

import math
from collections.abc import Sequence

import numpy as np

from minidecode.decoders.sampling import Choose
from minidecode.filters import Filter
from minidecode.step import Array, checked, shifted

LARGE = 2**14  # a smaller vocabulary is quick enough as it is
FLOORS = (1e-4, 1e-5)  # a shortlist holds the tokens likelier than this


def in_chunks(function: Filter, logits: Array) -> Array:
    """function(logits), on as few rows at a time as stay in the processor's cache."""
    rows = max(1, 2**16 // logits.shape[-1])
    if len(logits) <= rows:
        return function(logits)
    return np.concatenate([function(logits[i : i + rows]) for i in range(0, len(logits), rows)])


def shortlisted(function: Filter, logits: Array) -> Array:
    """function(logits), for a filter that cuts the tail: see `FilterMethod.cuts_the_tail`.

    The unlikely tokens are replaced by a few stand-ins, which have the same total probability, and
    are each less likely than any token on the shortlist. If the filter removes every stand-in, it
    would have removed the whole tail.
    """
    if logits.shape[-1] < LARGE:
        return in_chunks(function, logits)
    result = np.full_like(logits, -np.inf)
    for row, filtered in zip(logits, result):
        _filter_row(function, checked(row), filtered)
    return result


def _filter_row(function: Filter, row: Array, result: Array) -> None:
    weights = np.exp(shifted(row))
    total = float(weights.sum())
    for floor in FLOORS:
        likely = np.flatnonzero(weights > floor * total)
        tail = max(total - float(weights[likely].sum(dtype=np.float64)), 1e-30)
        count = math.ceil(tail / (floor * total))
        if count + len(likely) > len(row) // 2:
            break
        stand_ins = np.full(count, row.max() + math.log(tail / count), row.dtype)
        scores = function(np.concatenate([row[likely], stand_ins]))
        if scores[len(likely) :].max() == -np.inf:
            result[likely] = scores[: len(likely)]
            return
    result[:] = function(row)


def among_the_possible(choose: Choose, probs: Array, sequences: Sequence[int]) -> Sequence[int]:
    """The inverse CDF's choice. A token of probability 0 adds nothing to the running sum."""
    possible = np.flatnonzero(probs.max(axis=0) > 0)
    if len(possible) > probs.shape[-1] // 2:
        return choose(probs, sequences)
    return possible[list(choose(probs.take(possible, axis=-1), sequences))].tolist()
