"""Constrained decoding: at each step, ban every token that would break a rule.

The output then obeys the rule, under any decoder. But each token is picked without looking ahead,
so this is not the model's distribution over the outputs that obey it. choices.py computes that one
for a list of answers, and particles.py samples from it for any rule.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from minidecode.decoders.hypothesis import Adjust, Hypothesis
from minidecode.step import Array, Tokens


def constrain(allowed: Callable[[Tokens, Tokens], Iterable[int]]) -> Adjust:
    """Ban every token but allowed(prompt, output so far)."""

    def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        kept = np.full_like(scores, -np.inf)
        for row, hypothesis in enumerate(hypotheses):
            tokens = np.array(list(allowed(hypothesis.prompt, hypothesis.tokens)))
            if tokens.size:
                last = scores.shape[-1] - 1
                if tokens.dtype.kind not in "iu" or not 0 <= tokens.min() <= tokens.max() <= last:
                    raise ValueError(f"allowed tokens must be ids from 0 to {last}")
                kept[row, tokens] = scores[row, tokens]
        return kept

    return adjust


def starting_with(first_tokens: Sequence[int]) -> Adjust:
    """Allow only these as the output's first token. Token healing uses this."""
    only_these = constrain(lambda prompt, output: first_tokens)

    def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        if starts := [row for row, h in enumerate(hypotheses) if not h.parent]:
            scores = scores.copy()
            scores[starts] = only_these(scores[starts], [hypotheses[row] for row in starts])
        return scores

    return adjust
