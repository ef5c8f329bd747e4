import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import Exercise, Mistake
from minidecode.homework.exercises.causal_attention import mask_for, mistakes, with_large_scores
from minidecode.homework.inputs import Inputs, normal
from minidecode.models import layers
from minidecode.step import Array


def grouped_query_attention(queries: Array, keys: Array, values: Array) -> Array:
    """Causal attention with H query heads that share G key-value heads. Return (H, N, d).

    queries is (H, N, d); keys and values are (G, S, d). H is a multiple of G, and each run of H / G
    neighbouring query heads shares one key-value head: with H = 6 and G = 2, heads 0, 1 and 2 use
    the first. For each query head, with its own q and the k and v that it shares:

        softmax(q @ k.T / sqrt(d) + mask) @ v         softmax is over each row

    The N queries belong to the last N of the S tokens. The mask is 0 where a token looks at itself
    or an earlier one, and -inf elsewhere.

    >>> values = np.array([[[1.0], [3.0]], [[10.0], [30.0]]])
    >>> result = grouped_query_attention(np.zeros((4, 1, 1)), np.zeros((2, 2, 1)), values)
    >>> result.round(2).tolist()
    [[[2.0]], [[2.0]], [[20.0]], [[20.0]]]
    """
    return layers.grouped_query_attention(queries, keys, values, mask_for(queries, keys))


def heads(rng: Generator, *sizes: tuple[int, int, int, int, int]) -> Inputs:
    for h, g, n, s, d in sizes:
        yield normal(rng, h, n, d), normal(rng, g, s, d), normal(rng, g, s, d)


def ordinary_inputs(rng: Generator) -> Inputs:
    return heads(rng, (2, 1, 2, 2, 1), (4, 2, 1, 1, 1), (2, 2, 2, 2, 2), (6, 2, 5, 5, 4))


def edge_cases(rng: Generator) -> Inputs:
    """More keys than queries, as with a cache."""
    return heads(rng, (2, 2, 1, 2, 2), (6, 2, 3, 5, 4))


def numerical_range(rng: Generator) -> Inputs:
    """Scores as far from 0 as 2,000, where exp fails."""
    return with_large_scores(heads(rng, (2, 1, 2, 2, 1), (4, 2, 8, 8, 4)))


def tiling(queries: Array, keys: Array, values: Array) -> Array:
    shared = np.arange(len(queries)) % len(keys)
    return grouped_query_attention(queries, keys[shared], values[shared])


EXERCISE = Exercise(
    grouped_query_attention,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    mistakes=[
        *mistakes(grouped_query_attention),
        Mistake(
            "tiles the key-value heads, rather than repeating each",
            "Write down which key-value head each of six query heads gets from your code.",
            tiling,
        ),
    ],
)
