import numpy as np
from numpy.random import Generator

from minidecode import step
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake
from minidecode.homework.inputs import Function, Inputs, normal, real_logits, small_logits
from minidecode.step import Array


def softmax(logits: Array) -> Array:
    """Turn logits, the model's raw score for each token, into probabilities.

        p[i] = exp(logits[i]) / sum over j of exp(logits[j])

    `logits` is one row (V,), or a batch (B, V) in which each row is its own distribution. Return an
    array of the same shape. A logit of -inf gets probability 0; each row has a finite one.

    Logits can be as far from 0 as 1,000, where exp overflows. Adding one number to a whole row
    changes nothing in the formula.

    >>> softmax(np.array([np.log(3), 0, -np.inf])).round(2).tolist()
    [0.75, 0.25, 0.0]
    """
    return step.softmax(logits)


def ordinary_inputs(rng: Generator) -> Inputs:
    yield from [(small_logits(rng, size),) for size in (2, 3, 1, 30)]
    yield from [(normal(rng, *shape),) for shape in [(2, 3), (1, 2), (3, 3), (4, 2)]]


def edge_cases(rng: Generator) -> Inputs:
    """Logits of -inf."""
    yield (np.array([0, -np.inf]),)
    yield (np.array([[1, -np.inf, 0], [-np.inf, 2, -np.inf]]),)


def numerical_range(rng: Generator) -> Inputs:
    """Logits near 1,000 and near -1,000, and a real model's in float32."""
    yield from [(np.array([1000.0, 999]),), (np.array([-1000.0, -999]),)]
    yield (np.array([[1000.0, 999, 998], [-1000, -998, -np.inf]]),)
    yield from [(logits,) for logits in real_logits()]


def along(max_axis: int | None, sum_axis: int | None, keepdims: bool = True) -> Function:
    def wrong(logits: Array) -> Array:
        weights = np.exp(logits - np.max(logits, max_axis, keepdims=keepdims))
        return weights / np.sum(weights, sum_axis, keepdims=keepdims)

    return wrong


EXERCISE = Exercise(
    softmax,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    mistakes=[
        EXP_OVERFLOWS,
        Mistake(
            "works along the wrong axis",
            "Each row of a batch is its own distribution, with its own maximum and its own sum.",
            along(0, 0),
            along(None, None),
            along(None, 0),
            along(-1, 0),
            along(-1, None),
        ),
        Mistake(
            "loses the batch axis",
            "Reducing (B, V) gives (B,). Which axis does NumPy then line that up with?",
            along(-1, -1, keepdims=False),
            along(None, -1, keepdims=False),
        ),
    ],
)
