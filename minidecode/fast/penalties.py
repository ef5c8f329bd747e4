"""Spare a penalty its Python loop over a long history, by handing it less to loop over.

Each shortcut takes one row of logits, and relies on a property of its penalty, such as ignoring the
order of the tokens. A reader may have edited that away, so a shortcut is tried before it is used.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from minidecode import filters
from minidecode.step import Array, Tokens

Penalty = Callable[[Array, Any, Any], Array]  # (logits, tokens, the setting's value)
LONG = 100  # tokens; a shorter history is quick enough as it is


def quick_penalty(penalty: Penalty) -> Penalty:
    @cache
    def shortcut_agrees(value: Any) -> bool:
        rng = np.random.default_rng(0)
        logits, tokens = rng.normal(size=2000), rng.geometric(0.01, 10_000) % 2000
        tokens[:50] = [*tokens[-49:], 1999]  # so that the very first tokens matter too
        expected = penalty(logits, tuple(tokens.tolist()), value)
        try:
            return np.array_equal(SHORTCUTS[penalty](logits, tokens, value), expected)
        except (TypeError, ValueError, IndexError):  # once edited, it may not take a batch at all
            return False

    def penalise(logits: Array, tokens: Tokens, value: Any) -> Array:
        is_worth_it = penalty in SHORTCUTS and len(tokens) >= LONG and logits.dtype == np.float32
        if is_worth_it and shortcut_agrees(value):
            return SHORTCUTS[penalty](logits, np.fromiter(tokens, np.int32, len(tokens)), value)
        return penalty(logits, tokens, value)

    return penalise


def _as_a_batch(penalty: Penalty, logits: Array, seen: Array, value: Any) -> Array:
    """Put each seen token's logit in a one-token row of its own, and penalise token 0 of every row.

    The rows are shaped (1, seen, 1), so that `value` can also be a column, with a number for each.
    """
    result = logits.copy()
    result[seen] = penalty(logits[None, seen, None], (0,), value).ravel()
    return result


def _frequency(logits: Array, tokens: Array, value: float) -> Array:
    """A token that has come n times loses as much as one use would cost at n times the penalty."""
    seen, counts = np.unique(tokens, return_counts=True)
    return _as_a_batch(filters.frequency_penalty, logits, seen, value * counts[:, None])


def _ngrams(logits: Array, tokens: Array, n: int) -> Array:
    """Keep only the tokens around each place where the last one came (for n > 2, the last two)."""
    ends = np.flatnonzero(tokens == tokens[-1])
    ends = ends[tokens[ends - 1] == tokens[-2]] if n > 2 else ends
    if n < 2 or len(ends) * n > len(tokens):  # nearly all of it would stay
        return filters.no_repeat_ngram(logits, tokens.tolist(), n)
    around = np.arange(2 - n, 2)  # from n - 2 tokens before such a place to one after it
    kept = np.unique((ends[:, None] + around).clip(0, len(tokens) - 1))
    gaps = np.flatnonzero(np.diff(kept) > 1) + 1
    shortened = np.insert(tokens[kept], gaps, -1)  # -1 matches nothing, so no run spans a gap
    return filters.no_repeat_ngram(logits, shortened.tolist(), n)


SHORTCUTS: dict[Penalty, Penalty] = {
    filters.repetition_penalty: partial(_as_a_batch, filters.repetition_penalty),
    filters.presence_penalty: partial(_as_a_batch, filters.presence_penalty),
    filters.frequency_penalty: _frequency,
    filters.no_repeat_ngram: _ngrams,
}
