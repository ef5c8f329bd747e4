import numpy as np
from numpy.random import Generator

from minidecode import filters
from minidecode.homework.answers import as_distribution
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake
from minidecode.homework.exercises import common
from minidecode.homework.inputs import SIZES, Inputs, small_logits
from minidecode.step import Array


def top_k(logits: Array, k: int) -> Array:
    """Keep the k likeliest tokens. Return the logits (V,), with -inf for every other token.

    k is from 1 to V. Keep exactly k: if tokens tie for the last place, choose any of them. Each
    logit stays at its own index, since the index is the token's id.

    >>> top_k(np.array([1.0, 3.0, -1.0, 2.0]), 2).tolist()
    [-inf, 3.0, -inf, 2.0]
    """
    return filters.top_k(logits, k)


def ordinary_inputs(rng: Generator) -> Inputs:
    yield from [(np.array([-2.0, -1.0]), 1), (np.array([2.0, 1.0, 3.0, 0.0]), 2)]
    yield from [(small_logits(rng, size), int(rng.integers(1, size))) for size in SIZES]


def edge_cases(rng: Generator) -> Inputs:
    """A tie for the last place, logits of -inf, and k = V."""
    yield from [(np.array([2.0, 1.0, 1.0, 0.0]), 2), (np.array([1, 0, -np.inf]), 2)]
    yield small_logits(rng, 3), 3


EXERCISE = Exercise(
    top_k,
    aspects=[ordinary_inputs, edge_cases, common.on_real_logits(50)],
    compare=as_distribution,
    mistakes=[
        *common.filter_mistakes(top_k),
        *common.sorting_mistakes(top_k),
        common.masks_with_zero(top_k),
        Mistake(
            "keeps k + 1 tokens",
            "Counting from 0, what is the rank of the k-th best?",
            lambda logits, k: top_k(logits, k + 1),
        ),
        Mistake(
            "keeps the least likely tokens",
            "Which way does NumPy sort?",
            lambda logits, k: np.where(top_k(-logits, k) > -np.inf, logits, -np.inf),
        ),
        EXP_OVERFLOWS,
    ],
)
