import numpy as np
from numpy.random import Generator

from minidecode import filters
from minidecode.homework.answers import as_distribution
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake, Symptom
from minidecode.homework.exercises import common
from minidecode.homework.inputs import SIZES, Inputs, real_logits, small_logits
from minidecode.step import Array, softmax


def temperature(logits: Array, t: float) -> Array:
    """Sharpen (t < 1) or flatten (t > 1) a distribution. Return new logits (V,), such that

        softmax(new logits) = softmax(logits / t)

    t = 0 is greedy: every token but the likeliest gets -inf. No t above 0 may give NaN or +inf,
    even t = 1e-38 with float32 logits, whose largest value is 3e38. You may add one number to all
    of the logits, since softmax does not notice.

    >>> weights = np.exp(temperature(np.log([0.75, 0.25]), 0.5))
    >>> (weights / weights.sum()).round(2).tolist()
    [0.9, 0.1]
    """
    return filters.temperature(logits, t)


def ordinary_inputs(rng: Generator) -> Inputs:
    yield from [(small_logits(rng, size), t) for size, t in [(2, 0.5), (2, 2.0), (3, 1.0)]]
    yield from [(small_logits(rng, size), round(rng.uniform(0.3, 3), 2)) for size in SIZES]


def edge_cases(rng: Generator) -> Inputs:
    """t = 0, and logits of -inf."""
    yield from [(small_logits(rng, 3), 0.0), (np.array([1, -np.inf, 2]), 0.5)]


def numerical_range(rng: Generator) -> Inputs:
    """t = 1e-38 in float32, and a real model's logits, which are so far from 0 that exp fails."""
    yield np.array([20, 19], dtype=np.float32), 1e-38
    yield from [(logits, 0.7) for logits in real_logits()]


EXERCISE = Exercise(
    temperature,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    compare=as_distribution,
    mistakes=[
        *common.filter_mistakes(temperature),
        Mistake(
            "multiplies by the temperature",
            "A small t should widen the gaps between logits.",
            lambda logits, t: logits * t,
        ),
        Mistake(
            "applies the temperature to probabilities",
            "The formula scales what goes into softmax, not what comes out.",
            lambda logits, t: softmax(logits) / t,
        ),
        Symptom(
            "overflows near 0",
            "Which logit stays finite however small t is? Can you make the best logit that one?",
            "overflow encountered in (scalar )?(divide|multiply)",
        ),
        EXP_OVERFLOWS,
    ],
)
