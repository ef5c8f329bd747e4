"""Inputs and mistakes that several exercises share. A mistake is made from a right solution."""

from functools import wraps
from typing import Any

import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import Mistake
from minidecode.homework.inputs import Function, Inputs, real_logits
from minidecode.step import Array, Step, Tokens, softmax


def on_real_logits(*settings: Any) -> Function:
    """The last aspect of a filter that takes the logits, and then these settings."""

    def numerical_range(rng: Generator) -> Inputs:
        """A real model's logits: 50,257 of them, in float32, and so far from 0 that exp fails."""
        return ((logits, *settings) for logits in real_logits())

    return numerical_range


def adapted(aspect: Function, convert: Function) -> Function:
    """Another exercise's aspect, with its inputs passed through `convert`."""
    return wraps(aspect)(lambda rng: convert(aspect(rng)))


def filter_mistakes(right: Function) -> list[Mistake]:
    return [
        Mistake(
            "returns probabilities, not logits",
            "The caller applies softmax itself.",
            lambda *given: softmax(right(*given)),
            lambda *given: np.exp(right(*given)),
            lambda logits, *others: softmax(logits) * (right(logits, *others) > -np.inf),
        ),
        Mistake(
            "returns the logits as they came",
            "Is the array that you return the one that you worked on? Is every argument used?",
            lambda logits, *_: logits,
        ),
    ]


def masks_with_zero(right: Function) -> Mistake:
    return Mistake(
        "masks with 0",
        "What probability does a logit of 0 get, next to logits that are negative?",
        lambda *given: np.nan_to_num(right(*given), neginf=0),
    )


def sorting_mistakes(right: Function) -> list[Mistake]:
    """For a filter that sorts the tokens, and keeps the first few."""

    def keeping(choose: Function) -> Function:
        def wrong(logits: Array, setting: float) -> Array:
            order = np.argsort(-logits)
            kept = right(logits, setting) > -np.inf
            return np.where(choose(logits, order, kept), logits, -np.inf)

        return wrong

    return [
        Mistake(
            "does not map sorted positions back to token ids",
            "Follow one token through the sort and back, on an input that is far from sorted.",
            keeping(lambda logits, order, kept: kept[order]),
            keeping(lambda logits, order, kept: kept[order][order]),
            lambda logits, setting: right(np.sort(logits)[::-1], setting),
        ),
        Mistake(
            "keeps every token that ties for the last place",
            "A threshold cannot tell equal logits apart.",
            keeping(lambda logits, order, kept: logits >= logits[kept].min()),
        ),
    ]


def loop_mistakes(right: Function) -> list[Mistake]:
    """For a loop that takes (step, prompt, max_new_tokens, eos), and perhaps rng."""

    def limited(limit: Function) -> Function:
        def wrong(step: Step, prompt: Tokens, most: int, eos: int, *rng: Any) -> Tokens:
            most = limit(prompt, most, eos)
            return right(step, prompt, most, eos, *rng) if most > 0 else ()

        return wrong

    def showing(part: Function) -> Function:
        def wrong(step: Step, prompt: Tokens, *others: Any) -> Tokens:
            return right(lambda prefixes: step([part(prompt, prefixes[0])]), prompt, *others)

        return wrong

    return [
        Mistake(
            "runs past EOS",
            "There are two reasons to stop.",
            lambda step, prompt, most, eos, *rng: right(step, prompt, most, -1, *rng),
        ),
        Mistake(
            "stops at an EOS in the prompt",
            "A prompt may hold several texts. Whose EOS ends yours?",
            limited(lambda prompt, most, eos: 1 if eos in prompt else most),
            limited(lambda prompt, most, eos: 0 if eos in prompt else most),
            limited(lambda prompt, most, eos: 0 if eos == prompt[-1] else most),
        ),
        Mistake(
            "leaves out the final EOS",
            "The model chose that token too.",
            lambda *given: [token for token in right(*given) if token != given[3]],
        ),
        Mistake(
            "has a length that is off by one",
            "Count the tokens that you return when max_new_tokens is 1.",
            limited(lambda prompt, most, eos: most + 1),
            limited(lambda prompt, most, eos: most - 1),
        ),
        Mistake(
            "counts the prompt",
            "The prompt is given. Only what follows it is the model's work.",
            limited(lambda prompt, most, eos: most - len(prompt)),
            lambda step, prompt, *others: prompt + right(step, prompt, *others),
        ),
        Mistake(
            "does not give the model the whole prefix",
            "A step remembers nothing between calls.",
            showing(lambda prompt, prefix: prompt),
            showing(lambda prompt, prefix: prefix[len(prompt) :] or prompt),
            showing(lambda prompt, prefix: prefix[len(prompt) :][-1:] or prompt),
        ),
    ]
