"""Spare a filter, or the draw, the tokens that cannot matter. Most of a vocabulary is unlikely."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from minidecode import filters
from minidecode.decoders.sampling import Choose
from minidecode.filters import ROUNDING, Filter
from minidecode.step import Array, checked, softmax

LARGE = 2**14  # a smaller vocabulary is quick enough as it is

# shortlist(one row of logits, the filter's setting) -> (some ids, a setting). With that setting,
# the filter keeps the same tokens from those ids as it would have kept from the whole row.
Shortlist = Callable[[Array, Any], tuple[Array | slice, Any]]


def quick_filter(function: Callable[[Array, Any], Array], value: Any) -> Filter:
    """The same as function(logits, value)."""

    def shortlisted(logits: Array) -> Array:
        result = np.full_like(logits, -np.inf)
        for row, kept in zip(logits, result):
            ids, setting = SHORTLISTS[function](row, value)
            kept[ids] = function(row[ids], setting)
        return result

    @cache
    def shortlist_agrees() -> bool:
        """A reader may have edited the filter, so try it on a flat row and on a peaked one."""
        logits = np.random.default_rng(0).standard_normal((2, LARGE), np.float32)
        logits *= [[2], [9]]
        # Rounding can move a cut that lies far down the tail by one token.
        return np.allclose(
            softmax(shortlisted(logits)), softmax(function(logits, value)), atol=1e-5
        )

    def filtered(logits: Array) -> Array:
        is_large = logits.shape[-1] >= LARGE and logits.dtype == np.float32
        if function in SHORTLISTS and is_large and shortlist_agrees():
            return shortlisted(logits)
        return in_chunks(lambda rows: function(rows, value), logits)

    return filtered


def _for_top_k(row: Array, k: int) -> tuple[Array | slice, int]:
    """The k-th best of every 16th token is a score that at least k tokens reach."""
    some = checked(row)[::16]
    if not 0 < k <= len(some):
        return slice(None), k
    return np.flatnonzero(row >= np.partition(some, -k)[-k]), k


def _for_top_p(row: Array, p: float) -> tuple[Array | slice, float]:
    """If the shortlist holds 95% of the probability, top-p with p / 0.95 on it is the same cut."""
    best = row.max()
    weights = np.exp(row - best) if np.isfinite(best) else checked(row)
    total = float(weights.sum())
    tail = (1 - p) * total
    # The tokens under the last floor weigh less than `tail` in all, so none is in the nucleus.
    for floor in tail / 1000, tail / 8000, tail / len(row):
        likely = np.flatnonzero(weights >= floor)
        share = float(weights[likely].sum()) / total
        if share > p + 10 * ROUNDING:
            return likely, max(0, (p - ROUNDING) / share + ROUNDING)
    return slice(None), p


SHORTLISTS: dict[Callable[..., Array], Shortlist] = {
    filters.top_k: _for_top_k,
    filters.top_p: _for_top_p,
}


def in_chunks(function: Filter, logits: Array) -> Array:
    """function(logits), on as few rows at a time as stay in the processor's cache."""
    rows = max(1, 2**16 // logits.shape[-1])
    if len(logits) <= rows:
        return function(logits)
    return np.concatenate([function(logits[i : i + rows]) for i in range(0, len(logits), rows)])


def among_the_possible(choose: Choose, probs: Array, sequences: Sequence[int]) -> Sequence[int]:
    """The inverse CDF's choice. A token of probability 0 adds nothing to the running sum."""
    if probs.shape[-1] < LARGE:
        return choose(probs, sequences)
    tokens = []
    for row, sequence in zip(probs, sequences):
        possible = np.flatnonzero(row > 0)
        [index] = choose(row[possible][None], [sequence])
        tokens.append(int(possible[index]))
    return tokens
