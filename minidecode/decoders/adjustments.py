"""Turn a function of the scores into an `Adjust`, which every decoder takes.

Logits mean the same whatever number is added to a whole row. A sampler does not notice such a
shift, but a search would, because it adds up the scores of many steps. `filtered` and `each_row`
take care of that, so that one function does the same thing under every decoder. They also hand it a
copy of the scores, and check what it returns.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minidecode.decoders.blame import blamed_on, name_of
from minidecode.decoders.chance import Chance, wants_chance
from minidecode.decoders.hypothesis import Adjust, Hypothesis, unchanged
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
    """Apply filters of the logits alone, in the order given."""
    return renormalised(chain(*map(one_filter, filters))) if filters else unchanged


def one_filter(function: Filter, chance: Chance | None = None) -> Adjust:
    """Apply a filter to each row, as a batch of one: (1, V)."""
    call = _careful(function, "filter", chance)
    return lambda scores, hypotheses: np.concatenate(
        [call(row[None], hypothesis) for row, hypothesis in zip(scores, hypotheses)]
    )


def each_row(function: RowAdjust, chance: Chance | None = None) -> Adjust:
    """Apply function(scores, prompt, output) to each row. The scores are log-probabilities."""
    call = _careful(function, "adjustment", chance)

    def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        return np.stack([call(row, h, h.prompt, h.tokens) for row, h in zip(scores, hypotheses)])

    return on_logprobs(adjust)


def on_logprobs(adjust: Adjust) -> Adjust:
    """Shift the scores into log-probabilities for `adjust`, and shift its result back."""

    def shifted_adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        normaliser = _normaliser(scores)
        logprobs = scores - normaliser
        new = adjust(logprobs, hypotheses)
        return np.where(new == logprobs, scores, new + normaliser)  # spare the rest any rounding

    return shifted_adjust


def renormalised(adjust: Adjust) -> Adjust:
    """Take what `adjust` returns as a distribution, and so undo any shift that it made."""

    def unshifted_adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        new = adjust(scores, hypotheses)
        return new - _normaliser(new) + _normaliser(scores)

    return unshifted_adjust


def _normaliser(scores: Array) -> Array:
    """logsumexp, but 0 for a row in which every token is banned."""
    return logsumexp(np.where(scores.max(axis=-1, keepdims=True) == -np.inf, 0, scores))


def _careful(
    function: Callable[..., Any], kind: str, chance: Chance | None
) -> Callable[..., Array]:
    culprit, wanted = f"the {kind} {name_of(function)}", wants_chance(function)
    if wanted and not chance:
        raise ValueError(f"{culprit} is random: it needs a value for `{wanted[0]}`")

    names = ["logits"] if kind == "filter" else ["scores", "prompt", "output"]
    if not _accepts(function, names, wanted):
        raise ValueError(
            f"{culprit} must take ({', '.join(names)}), and have defaults for the rest"
        )

    def call(scores: Array, hypothesis: Hypothesis, *more: Any) -> Array:
        if scores.max() == -np.inf:  # a beam with no way to go on
            return scores
        keywords = chance.keywords(wanted, hypothesis.sequence) if chance else {}
        with blamed_on(culprit):
            result = function(scores.copy(), *more, **keywords)
        new = _as_numbers(result, like=scores)
        if new is None:
            returned = (
                f"{type(result).__name__} of {result.dtype}"
                if hasattr(result, "dtype")
                else type(result).__name__
            )
            raise ValueError(f"{culprit} must return an array of scores, not {returned}")
        if new.shape != scores.shape:
            raise ValueError(f"{culprit} was given shape {scores.shape}, but returned {new.shape}")
        if not new.max() < np.inf:
            raise ValueError(f"{culprit} returned NaN or +inf")
        return new.astype(np.promote_types(new.dtype, scores.dtype), copy=False)

    return call


def _accepts(function: Callable[..., Any], arguments: Sequence[str], keywords: list[str]) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **dict.fromkeys(keywords))
    except TypeError:
        return False
    except ValueError:  # some built-in functions do not say what they take
        pass
    return True


def _as_numbers(value: Any, like: Array) -> Array | None:
    try:
        array = np.asarray(value, like=like)
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in "fiu" else None
