"""Spare a filter, or the draw, the tokens that cannot matter. Most of a vocabulary is unlikely."""

import math
from collections.abc import Sequence

import numpy as np

from minidecode.decoders.sampling import Choose
from minidecode.filters import Filter
from minidecode.step import Array, checked

LARGE = 2**14  # a smaller vocabulary is quick enough as it is
FLOORS = (1e-4, 2e-5, 5e-6)  # a shortlist holds the tokens likelier than one of these


def in_chunks(function: Filter, logits: Array) -> Array:
    """function(logits), on as few rows at a time as stay in the processor's cache."""
    rows = max(1, 2**16 // logits.shape[-1])
    if len(logits) <= rows:
        return function(logits)
    return np.concatenate([function(logits[i : i + rows]) for i in range(0, len(logits), rows)])


class Shortlisted:
    """The same filter, for one that cuts the tail: see `FilterMethod.cuts_the_tail`.

    The unlikely tokens are replaced by a few stand-ins, which have the same total probability, and
    are each less likely than any token on the shortlist. If the filter removes every stand-in, it
    would have removed the whole tail.
    """

    def __init__(self, function: Filter) -> None:
        self.function = function
        self.too_heavy = 1.0  # the lightest tail that it has not removed: do not try a heavier one

    def __call__(self, logits: Array) -> Array:
        if logits.shape[-1] < LARGE:
            return in_chunks(self.function, logits)
        result = np.full_like(logits, -np.inf)
        for row, filtered in zip(logits, result):
            self._filter_row(row, filtered)
        return result

    def _filter_row(self, row: Array, result: Array) -> None:
        best = row.max()
        weights = np.exp(row - best) if np.isfinite(best) else checked(row)
        total = float(weights.sum())
        for floor in FLOORS:
            likely = np.flatnonzero(weights > floor * total)
            tail = max(1 - float(weights[likely].sum(dtype=np.float64)) / total, 1e-30)
            count = math.ceil(tail / floor)
            if tail >= self.too_heavy or count + len(likely) > len(row) // 2:
                continue
            stand_ins = np.full(count, best + math.log(tail * total / count), row.dtype)
            scores = self.function(np.concatenate([row[likely], stand_ins]))
            if scores[len(likely) :].max() == -np.inf:
                result[likely] = scores[: len(likely)]
                return
            # A light tail that stays says only that the filter wanted more tokens, as top-k may.
            self.too_heavy = max(tail, 0.02)
        result[:] = self.function(row)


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
