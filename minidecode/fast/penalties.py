"""Spare a penalty its Python loop over a long history. The formula is still the one in filters.py.

Each function here takes one row of logits, and gives the same result as the penalty that it wraps.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from minidecode import filters
from minidecode.step import Array, Tokens

Penalty = Callable[[Array, Any, Any], Array]  # (logits, tokens, the setting's value)
LONG = 100  # tokens; a shorter history is quick enough as it is


def quick_penalty(penalty: Penalty) -> Penalty:
    def penalise(logits: Array, tokens: Tokens, value: Any) -> Array:
        if penalty not in ON_LONG_HISTORY or len(tokens) < LONG:
            return penalty(logits, tokens, value)
        return ON_LONG_HISTORY[penalty](logits, np.fromiter(tokens, np.int32, len(tokens)), value)

    return penalise


def _as_a_batch(penalty: Penalty, logits: Array, seen: Array, value: Any) -> Array:
    """Make each token seen a row of its own, in which it is token 0: a batch needs no loop."""
    result = logits.copy()
    result[seen] = penalty(logits[None, seen, None], [0], value).ravel()
    return result


def _frequency(logits: Array, tokens: Array, value: float) -> Array:
    """A token that has come n times loses as much as one use would cost at n times the penalty."""
    seen, counts = np.unique(tokens, return_counts=True)
    return _as_a_batch(filters.frequency_penalty, logits, seen, value * counts[:, None])


def _ngrams(logits: Array, tokens: Array, n: int) -> Array:
    """Keep only the runs of the history that could repeat, which hold its last two tokens."""
    ends = np.flatnonzero(tokens == tokens[-1])
    ends = ends[tokens[ends - 1] == tokens[-2]] if n > 2 else ends
    if n < 2 or len(ends) * n > len(tokens):  # nearly all of it would stay
        return filters.no_repeat_ngram(logits, tokens.tolist(), n)
    kept = np.unique((ends[:, None] + np.arange(2 - n, 2)).clip(0, len(tokens) - 1))
    gaps = np.flatnonzero(np.diff(kept) > 1) + 1
    shortened = np.insert(tokens[kept], gaps, -1)  # -1 matches nothing, so no run spans a gap
    return filters.no_repeat_ngram(logits, shortened.tolist(), n)


ON_LONG_HISTORY: dict[Penalty, Penalty] = {
    filters.repetition_penalty: partial(_as_a_batch, filters.repetition_penalty),
    filters.presence_penalty: partial(_as_a_batch, filters.presence_penalty),
    filters.frequency_penalty: _frequency,
    filters.no_repeat_ngram: _ngrams,
}
