"""Ways to change the scores that a decoder sees. Each makes an `Adjust`, for any decoder."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from minidecode.decoders.hypothesis import Adjust, Hypothesis
from minidecode.filters import Filter
from minidecode.step import Array, Step, Tokens, checked, log_softmax


def chain(*adjustments: Adjust) -> Adjust:
    """Apply the adjustments in the order given."""

    def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        for adjustment in adjustments:
            scores = adjustment(scores, hypotheses)
        return scores

    return adjust


def filtered(*filters: Filter) -> Adjust:
    """Apply filters of the logits alone, in the order given."""

    def apply_all(scores: Array) -> Array:
        for apply in filters:
            scores = apply(scores)
        return scores

    return lambda scores, hypotheses: in_chunks(apply_all, scores) if filters else scores


def in_chunks(apply: Filter, scores: Array) -> Array:
    """apply(scores), on as few rows at a time as stay in a CPU's cache. A GPU takes them all."""
    rows = max(1, 2**16 // scores.shape[-1])
    if len(scores) <= rows or not isinstance(scores, np.ndarray):
        return apply(scores)
    return np.concatenate([apply(scores[i : i + rows]) for i in range(0, len(scores), rows)])


def each_row(change: Callable[[Array, Hypothesis], Array]) -> Adjust:
    """Apply a filter that reads the tokens so far: change(one row of scores, its hypothesis)."""
    return lambda scores, hypotheses: np.stack([change(*pair) for pair in zip(scores, hypotheses)])


def constrain(allowed: Callable[[Tokens, Tokens], Iterable[int]]) -> Adjust:
    """Ban every token but allowed(prompt, output so far)."""

    def change(scores: Array, hypothesis: Hypothesis) -> Array:
        tokens = list(allowed(hypothesis.prompt, hypothesis.tokens))
        if tokens and not 0 <= min(tokens) <= max(tokens) < len(scores):
            raise ValueError(f"allowed tokens must be ids from 0 to {len(scores) - 1}")
        kept = np.full_like(scores, -np.inf)
        kept[tokens] = scores[tokens]
        return kept

    return each_row(change)


def one_of(answers: Iterable[Tokens]) -> Adjust:
    """Allow only the paths that spell one of the answers. Each must end with its EOS."""
    following: dict[Tokens, set[int]] = {}
    for tokens in answers:
        for i, token in enumerate(tokens):
            following.setdefault(tokens[:i], set()).add(token)
    return constrain(lambda prompt, output: following.get(output, ()))


def contrast(
    other: Step,
    weight: float = 1.0,
    plausibility: float = 0.0,
    prompt: Tokens | None = None,
    first: float = math.inf,
) -> Adjust:
    """Prefer the tokens that a second model finds unlikely: score - weight * log q(token).

    Contrastive decoding (Li et al. 2023) takes q from a weaker model. Nonsense is unlikely too, so
    it keeps only tokens at least `plausibility` times as likely as the best. MMI-antiLM (Li et al.
    2016) takes q from the same model, given an empty `prompt`, for the `first` few tokens only.
    """

    def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        if plausibility:
            floor = scores.max(axis=-1, keepdims=True) + math.log(plausibility)
            scores = np.where(scores < floor, -np.inf, scores)
        if early := [row for row, h in enumerate(hypotheses) if len(h.tokens) < first]:
            parents = [hypotheses[row] for row in early]
            logits = other([h.prefix if prompt is None else prompt + h.tokens for h in parents])
            scores = scores.copy()
            scores[early] -= weight * np.maximum(log_softmax(checked(logits)), -1e4)  # q may be 0
        return scores

    return adjust
