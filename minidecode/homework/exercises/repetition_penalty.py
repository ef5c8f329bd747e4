import numpy as np
from numpy.random import Generator

from minidecode import filters
from minidecode.homework.answers import as_distribution
from minidecode.homework.exercise import Exercise, Mistake
from minidecode.homework.exercises import common
from minidecode.homework.inputs import REAL_BEST, SIZES, Inputs, small_logits, some_tokens
from minidecode.step import Array, Tokens


def repetition_penalty(logits: Array, tokens: Tokens, penalty: float) -> Array:
    """Make the tokens already seen less likely. Return new logits (V,).

        new logit = logit / penalty  if the logit is positive,  logit * penalty  if not

    `tokens` is a tuple of the ids so far, and may be empty. A token is penalised once, however
    often it came, and the others keep their logits. `penalty` is 1 or more.

    >>> repetition_penalty(np.array([2.0, -2.0, 1.0]), (0, 1, 1), 2.0).tolist()
    [1.0, -4.0, 1.0]
    """
    return filters.repetition_penalty(logits, tokens, penalty)


def ordinary_inputs(rng: Generator) -> Inputs:
    yield from [(np.array([2.0, -2.0, 1.0]), seen, 2.0) for seen in [(0,), (1,)]]
    for size in SIZES:
        seen = tuple(dict.fromkeys(some_tokens(rng, size, size)))
        yield small_logits(rng, size), seen, round(rng.uniform(1, 1.5), 2)


def edge_cases(rng: Generator) -> Inputs:
    """Tokens that came more than once, and no tokens at all."""
    yield from [(np.array([2.0, -2.0, 1.0]), seen, 2.0) for seen in [(0, 0), ()]]
    yield small_logits(rng, 8), some_tokens(rng, 6, 12), 1.3


def each_time(logits: Array, tokens: Tokens, penalty: float) -> Array:
    for token in tokens:
        logits = repetition_penalty(logits, (token,), penalty)
    return logits


EXERCISE = Exercise(
    repetition_penalty,
    aspects=[ordinary_inputs, edge_cases, common.on_real_logits(REAL_BEST[::2], 1.01)],
    compare=as_distribution,
    mistakes=[
        *common.filter_mistakes(repetition_penalty),
        Mistake(
            "divides negative logits",
            "Is a logit of -2 less likely after your penalty, or more?",
            lambda logits, *others: np.sign(logits) * repetition_penalty(abs(logits), *others),
        ),
        Mistake("penalises once per occurrence", "Try a token that has come twice.", each_time),
    ],
)
