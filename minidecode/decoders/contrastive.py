"""Contrastive decoding (Li et al. 2023): prefer the tokens that a weaker model finds unlikely.

A small model, the amateur, has the same bad habits as a large one, such as repeating itself, only
more so. Subtracting its log-probabilities cancels those habits:

    score = log p(token) - weight * log q(token)

The amateur finds nonsense unlikely too, so only tokens that are plausible under p may compete.
"""

import math
from collections.abc import Sequence

import numpy as np

from minidecode.decoders.hypothesis import Adjust, Hypothesis
from minidecode.step import Array, Step, Tokens, checked, log_softmax


def contrast(
    other: Step,
    weight: float = 1.0,
    plausibility: float = 0.0,
    prompt: Tokens | None = None,
    first: float = math.inf,
) -> Adjust:
    """Contrast with `other`, among the tokens at least `plausibility` times as likely as the best.

    mmi.py gives `other` a `prompt` of its own, and contrasts only the `first` few tokens.
    """

    def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        if plausibility:
            floor = scores.max(axis=-1, keepdims=True) + math.log(plausibility)
            scores = np.where(scores < floor, -np.inf, scores)
        if rows := [row for row, h in enumerate(hypotheses) if len(h.tokens) < first]:
            parents = [hypotheses[row] for row in rows]
            logits = other([h.prefix if prompt is None else prompt + h.tokens for h in parents])
            log_q = np.maximum(log_softmax(checked(logits)), -1e4)  # q may be 0
            scores = scores.copy()
            scores[rows] -= weight * log_q
        return scores

    return adjust
