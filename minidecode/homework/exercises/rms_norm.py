import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import Exercise, Mistake
from minidecode.homework.inputs import Inputs, normal
from minidecode.models import layers
from minidecode.step import Array


def rms_norm(x: Array, weight: Array, epsilon: float) -> Array:
    """Scale each token's vector to a root mean square of 1. Then multiply by a learned weight.

        result[n] = x[n] / sqrt(mean(x[n] ** 2) + epsilon) * weight

    x is (N, D), with a row for each token, and `weight` is (D,). Return an array (N, D).

    >>> rms_norm(np.array([[1.0, -7.0]]), np.array([10.0, 1.0]), 1e-5).round(2).tolist()
    [[2.0, -1.4]]
    """
    return layers.rms_norm(x, weight, epsilon)


def ordinary_inputs(rng: Generator) -> Inputs:
    for n, d, epsilon in (1, 2, 1e-5), (2, 3, 1e-5), (3, 3, 0.5), (5, 8, 1e-6):
        yield normal(rng, n, d), normal(rng, d), epsilon


def numerical_range(rng: Generator) -> Inputs:
    """A row of zeros, and rows in float32 as small and as large as a real model's."""
    yield np.zeros((1, 2)), np.ones(2), 1e-5
    scales = np.array([[1e-3], [1], [1e4]])
    yield (scales * normal(rng, 3, 576)).astype(np.float32), normal(rng, 576), 1e-5


EXERCISE = Exercise(
    rms_norm,
    aspects=[ordinary_inputs, numerical_range],
    mistakes=[
        Mistake(
            "subtracts the mean",
            "LayerNorm does that. RMSNorm only rescales.",
            lambda x, *others: rms_norm(x - x.mean(axis=1, keepdims=True), *others),
        ),
        Mistake(
            "averages over all the tokens",
            "Each row has a mean of its own.",
            lambda x, weight, epsilon: (
                rms_norm(x.ravel(), np.ones(1), epsilon).reshape(x.shape) * weight
            ),
        ),
        Mistake(
            "takes a sum, not a mean",
            "Should a wider vector come out smaller?",
            lambda x, weight, epsilon: rms_norm(
                x, weight / len(weight) ** 0.5, epsilon / len(weight)
            ),
        ),
        Mistake(
            "has epsilon in the wrong place, or not at all",
            "It belongs under the square root.",
            lambda x, weight, epsilon: rms_norm(x, weight, 0),
            lambda x, weight, epsilon: (
                x / ((x * x).mean(1, keepdims=True) ** 0.5 + epsilon) * weight
            ),
        ),
    ],
)
