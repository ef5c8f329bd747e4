from functools import partial

import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import Exercise, Mistake
from minidecode.homework.inputs import Inputs, normal
from minidecode.models import layers
from minidecode.step import Array


def rope(x: Array, positions: Array, frequencies: Array) -> Array:
    """Rotary positions: turn each query or key by angles that grow with its position.

    x is (N, d), with d even. Row n is at positions[n], which need not be n. `frequencies` is
    (d / 2,). Number i of a row is paired with number i + d / 2, as in Llama's checkpoints:

        angle                = positions[n] * frequencies[i]
        a, b                 = x[n, i], x[n, i + d / 2]
        result[n, i]         = a * cos(angle) - b * sin(angle)
        result[n, i + d / 2] = a * sin(angle) + b * cos(angle)

    Return the result (N, d).

    >>> x = np.array([[1.0, 2.0, 3.0, 4.0]])
    >>> rope(x, np.array([2]), np.array([np.pi / 4, 0.0])).round(2).tolist()
    [[-3.0, 2.0, 1.0, 4.0]]
    """
    return layers.rope(x, positions, frequencies)


def ordinary_inputs(rng: Generator) -> Inputs:
    for positions, d in ([1], 2), ([0], 2), ([0, 1], 4), ([3, 4, 5], 6), ([40, 7, 7], 8):
        yield normal(rng, len(positions), d), np.array(positions), 0.5 ** np.arange(d // 2)


def numerical_range(rng: Generator) -> Inputs:
    """A real model's head: 64 numbers in float32, at positions in the thousands."""
    frequencies = (0.5 ** np.arange(32)).astype(np.float32)
    yield normal(rng, 3, 64).astype(np.float32), rng.integers(1000, 8192, size=3), frequencies


def pairing_neighbours(x: Array, *others: Array, put_back: bool) -> Array:
    order = np.r_[0 : x.shape[1] : 2, 1 : x.shape[1] : 2]
    turned = rope(x[:, order], *others)
    return turned[:, np.argsort(order)] if put_back else turned


def reading_what_it_wrote(x: Array, *others: Array) -> Array:
    first = np.arange(x.shape[1]) < x.shape[1] // 2
    half_done = np.where(first, rope(x, *others), x)
    return np.where(first, half_done, rope(half_done, *others))


EXERCISE = Exercise(
    rope,
    aspects=[ordinary_inputs, numerical_range],
    mistakes=[
        Mistake(
            "pairs neighbours, not halves",
            "The paper does that too, but these weights were trained with another pairing.",
            partial(pairing_neighbours, put_back=True),
            partial(pairing_neighbours, put_back=False),
        ),
        Mistake(
            "turns the wrong way",
            "Check the sign of each sine.",
            lambda x, positions, frequencies: rope(x, -positions, frequencies),
        ),
        Mistake(
            "restarts the position",
            "With a cache, the first token that you run is not the first token of the text.",
            lambda x, positions, frequencies: rope(x, np.arange(len(x)), frequencies),
        ),
        Mistake(
            "overwrites the first half before the second half has read it",
            "A slice of an array is a view. Is `a` still the old `a` when you use it again?",
            reading_what_it_wrote,
        ),
    ],
)
