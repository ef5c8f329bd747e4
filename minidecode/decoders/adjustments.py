"""Turn a function of the scores into an `Adjust`, which every decoder takes.

Logits mean the same whatever number is added to a whole row. A sampler does not notice such a
shift, but a search would, because it adds up the scores of many steps. `filtered` and `each_row`
take care of that, so that one function does the same thing under every decoder. They also hand it a
copy of the scores, and check what it returns.
"""

from collections.abc import Callable, Sequence

import numpy as np

from minidecode.decoders.hypothesis import Adjust, Hypothesis, unchanged
from minidecode.decoders.own import RandomStreams, checked_scores
from minidecode.filters import Filter
from minidecode.step import Array, logsumexp

# f(one row of scores (V,), the prompt's ids, the output's ids so far) -> new scores (V,)
RowAdjust = Callable[..., Array]


def chain(*adjustments: Adjust) -> Adjust:
    """Apply the adjustments in the order given."""

    def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        for adjustment in adjustments:
            scores = adjustment(scores, hypotheses)
        return scores

    return adjust


def filtered(*filters: Filter) -> Adjust:
    """Apply filters of the logits alone, in the order given, and renormalise what they leave."""
    apply = chain(*map(one_filter, filters))

    def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        new = apply(scores, hypotheses)
        return new - _normaliser(new) + _normaliser(scores)

    return adjust if filters else unchanged


def one_filter(function: Filter, random: RandomStreams | None = None) -> Adjust:
    """Apply a filter to each row, as a batch of one: (1, V)."""
    call = checked_scores(function, random)
    return lambda scores, hypotheses: np.concatenate(
        [call(h.sequence, row[None]) for row, h in zip(scores, hypotheses)]
    )


def each_row(function: RowAdjust, random: RandomStreams | None = None) -> Adjust:
    """Apply function(scores, prompt, output) to each row. The scores are log-probabilities."""
    call = checked_scores(function, random)

    def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        rows = [call(h.sequence, row, h.prompt, h.tokens) for row, h in zip(scores, hypotheses)]
        return np.stack(rows)

    return on_logprobs(adjust)


def on_logprobs(adjust: Adjust) -> Adjust:
    """Shift the scores into log-probabilities for `adjust`, and shift its result back."""

    def shifted_adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        normaliser = _normaliser(scores)
        logprobs = scores - normaliser
        new = adjust(logprobs, hypotheses)
        return np.where(new == logprobs, scores, new + normaliser)  # the rest are not rounded

    return shifted_adjust


def unshifted(adjust: Adjust) -> Adjust:
    """Undo any shift of a whole row, such as a temperature makes.

    The tokens that stay have as much probability in all as they had, so what was cut stays lost.
    """

    def unshifted_adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        dead_end = scores.max(axis=-1, keepdims=True) == -np.inf  # no filter could read such a row
        new = np.where(dead_end, scores, adjust(np.where(dead_end, 0, scores), hypotheses))
        kept = np.where(new > -np.inf, scores, -np.inf)
        return new + (_normaliser(kept) - _normaliser(new))

    return unshifted_adjust


def _normaliser(scores: Array) -> Array:
    """logsumexp, but 0 for a row in which every token is banned."""
    return logsumexp(np.where(scores.max(axis=-1, keepdims=True) == -np.inf, 0, scores))
