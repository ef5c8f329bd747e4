"""Constrained decoding: at each step, ban every token that would break a rule.

The output then obeys the rule, under any decoder. But each token is picked without looking ahead,
so this is not the model's distribution over the outputs that obey it. choices.py computes that one.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from minidecode.decoders.blame import blamed_on, name_of
from minidecode.decoders.hypothesis import Adjust, Hypothesis
from minidecode.decoders.methods import AdjustMethod, Request
from minidecode.filters import min_length
from minidecode.settings import COUNT, Function, Setting
from minidecode.step import Array, Tokens


def constrain(allowed: Callable[[Tokens, Tokens], Iterable[int]]) -> Adjust:
    """Ban every token but allowed(prompt, output so far)."""

    def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        kept = np.full_like(scores, -np.inf)
        for row, hypothesis in enumerate(hypotheses):
            with blamed_on(f"allowed_tokens, {name_of(allowed)}"):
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


def _not_too_short(request: Request) -> Adjust:
    length, eos = request["min_new_tokens"], request.eos

    def adjust(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        outputs = [hypothesis.tokens for hypothesis in hypotheses]
        if len(set(map(len, outputs))) == 1:  # as they are under every built-in decoder
            return min_length(scores, outputs[0], length, eos)
        return np.stack([min_length(row, each, length, eos) for row, each in zip(scores, outputs)])

    return adjust


METHODS = [
    AdjustMethod(
        settings=[Setting("min_new_tokens", 0, COUNT, "Do not end before this many tokens.")],
        build=_not_too_short,
    ),
    AdjustMethod(
        settings=[
            Setting(
                "allowed_tokens",
                None,
                Function(),
                "Your own function (prompt ids, output ids) -> the ids that may come next.",
            )
        ],
        build=lambda request: constrain(request["allowed_tokens"]),
    ),
]
