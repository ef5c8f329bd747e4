import numpy as np
from numpy.random import Generator

from minidecode import filters
from minidecode.homework.answers import as_distribution
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake
from minidecode.homework.exercises import common
from minidecode.homework.inputs import Inputs, clear_of_rounding, logits_and_shares
from minidecode.step import Array, softmax


def min_p(logits: Array, p: float) -> Array:
    """Keep the tokens that can compete with the best. Return the logits (V,), -inf for the rest.

        keep token i  if  probs[i] >= p * max(probs)

    where probs = softmax(logits) = exp(logits) / sum(exp(logits)), and p is from 0 to 1.

    >>> np.exp(min_p(np.log([0.15, 0.5, 0.3, 0.05]), 0.2)).round(2).tolist()
    [0.15, 0.5, 0.3, 0.0]
    """
    return filters.min_p(logits, p)


def ordinary_inputs(rng: Generator) -> Inputs:
    yield from [(np.array([1.0, 0.0]), p) for p in (0.3, 0.9)]
    yield from clear_of_rounding(min_p, logits_and_shares(rng))


def edge_cases(rng: Generator) -> Inputs:
    """p = 0, p = 1, and logits of -inf."""
    yield from [(np.array([1.0, 0.0]), p) for p in (0.0, 1.0)]
    yield np.array([-1, -np.inf, -2, -4]), 0.2


EXERCISE = Exercise(
    min_p,
    aspects=[ordinary_inputs, edge_cases, common.on_real_logits(0.05)],
    compare=as_distribution,
    mistakes=[
        *common.filter_mistakes(min_p),
        common.masks_with_zero(min_p),
        Mistake(
            "uses an absolute threshold",
            "The bar should drop when the model is unsure.",
            lambda logits, p: np.where(softmax(logits) >= p, logits, -np.inf),
            filters.epsilon,
        ),
        Mistake(
            "applies the threshold to logits",
            "Half the logit is not half the probability.",
            lambda logits, p: np.where(logits >= p * logits.max(), logits, -np.inf),
        ),
        Mistake(
            "can remove every token",
            "At p = 1, does the best token clear your bar?",
            lambda logits, p: min_p(logits, p) if p < 1 else logits - np.inf,
        ),
        EXP_OVERFLOWS,
    ],
)
