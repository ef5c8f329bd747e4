"""Tokens that tie at a filter's cut. Correct filters keep some of them, or all."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from minidecode.filters import Filter
from minidecode.step import Array
from minidecode.testing.inputs import as_floats, outcomes_and_values


def keep_ties(apply: Filter) -> Filter:
    """The filter, but keeping each token that ties with the last one kept, as most top-k's do.

    >>> from minidecode.filters import top_k
    >>> keep_ties(lambda logits: top_k(logits, 2))(np.array([2.0, 1.0, 1.0, 0.0])).tolist()
    [2.0, 1.0, 1.0, -inf]
    """

    def with_ties(logits: Array) -> Array:
        logits, result = as_floats(logits), as_floats(apply(as_floats(logits)))
        last = np.where(result > -np.inf, logits, np.inf).argmin(axis=-1, keepdims=True)
        tied = logits == np.take_along_axis(logits, last, axis=-1)
        return np.where(tied, np.take_along_axis(result, last, axis=-1), result)

    return with_ties


def merge_ties(ties: Any, outcomes: Sequence[Any], probs: Array, tally: Counter[Any]) -> list[Any]:
    """The tie that the cut splits, if any. Its probability and counts move to its first token."""
    labels, logits = outcomes_and_values(ties, "ties")
    if list(labels) != list(outcomes) or np.isnan(logits).any():
        raise ValueError("ties must hold one logit for each expected outcome, in the same order")
    tied = np.flatnonzero(logits == logits[probs > 0].min()).tolist()
    if probs[tied].all():
        return []
    first, others = tied[0], tied[1:]
    probs[first], probs[others] = probs[tied].sum(), 0
    tally[outcomes[first]] = sum([tally.pop(outcomes[i], 0) for i in tied])
    return [outcomes[i] for i in tied]
