from collections import Counter
from typing import Any

import numpy as np
from numpy.random import Generator

from minidecode import filters
from minidecode.decoders import sampling
from minidecode.homework.exercise import Exercise
from minidecode.homework.inputs import Function, Inputs, real_logits
from minidecode.step import Array, softmax


def inverse_cdf(probs: Array, u: float) -> int:
    """Turn a uniform number u, with 0 <= u < 1, into a draw from `probs` (V,). Return the token.

    Lay the probabilities end to end along [0, 1), in any order, and see where u lands. In order:

        token = the first i with  probs[0] + ... + probs[i] > u

    Rounding can leave the total a little under 1, and u above it. Even then, and even at u = 0,
    return a real token, and never one of probability 0.

    >>> [int(inverse_cdf(np.array([0.5, 0.0, 0.3, 0.2]), u)) for u in (0.1, 0.6, 0.9)]
    [0, 2, 3]
    """
    return int(sampling.inverse_cdf(probs, u))


SWEEP = "each of 0.0005, 0.0015, ..., 0.9995, counting how often each token comes"


def ordinary_inputs(rng: Generator) -> Inputs:
    yield np.array([0.25, 0.75]), SWEEP
    for size in 3, 5, 12:
        yield rng.multinomial(100, rng.dirichlet(np.ones(size))) / 100, SWEEP


def edge_cases(rng: Generator) -> Inputs:
    """Tokens of probability 0, u = 0, and u above a total that rounding left under 1."""
    for probs in [0, 1.0, 0], [0.5, 0, 0.5], [0.999998], [0.999998, 0], [0, 0.999998]:
        yield from [(np.array(probs), u) for u in (0.0, 0.5, 0.999999)]


def numerical_range(rng: Generator) -> Inputs:
    """A real model's probabilities after a filter: 50,257 of them, in float32, and mostly 0."""
    yield softmax(filters.top_k(real_logits()[0], 50)), 1 - 1e-12


def landings(function: Function, probs: Array, u: Any) -> Any:
    """The tokens may lie in any order, so one u need only land on a token that is possible."""
    if u == SWEEP:
        counts = Counter(int(function(probs, (i + 0.5) / 1000)) for i in range(1000))
        return [counts[token] for token in range(len(probs))]
    token = function(probs, u)
    if token not in range(len(probs)):
        return f"{token}, which is not a token"
    return "a possible token" if probs[int(token)] else f"token {token}, of probability 0"


EXERCISE = Exercise(
    inverse_cdf,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    call=landings,
)
