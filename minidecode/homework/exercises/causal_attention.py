from itertools import product

import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake, Symptom
from minidecode.homework.inputs import Function, Inputs, normal
from minidecode.models import layers
from minidecode.step import Array


def causal_attention(queries: Array, keys: Array, values: Array) -> Array:
    """One head of attention, in which no token sees the future. Return an array (N, d).

        softmax(queries @ keys.T / sqrt(d) + mask) @ values         softmax is over each row

    keys and values are (S, d): a row for every token so far. queries is (N, d), with N <= S, and
    belongs to the last N of those tokens, as when the others came from a cache. The mask is 0 where
    a token looks at itself or an earlier one, and -inf elsewhere.

    >>> values = np.array([[3.0], [6.0], [9.0]])
    >>> causal_attention(np.zeros((2, 1)), np.zeros((3, 1)), values).round(2).tolist()
    [[4.5], [6.0]]
    """
    return layers.attention(queries, keys, values, mask_for(queries, keys))


def mask_for(queries: Array, keys: Array) -> Array:
    count, length = queries.shape[-2], keys.shape[-2]
    return layers.causal_mask(np.arange(length - count, length), length)


def heads(rng: Generator, *sizes: tuple[int, int, int]) -> Inputs:
    return ((normal(rng, n, d), normal(rng, s, d), normal(rng, s, d)) for n, s, d in sizes)


def ordinary_inputs(rng: Generator) -> Inputs:
    return heads(rng, (2, 2, 1), (1, 1, 1), (2, 2, 2), (5, 5, 3), (7, 7, 8))


def edge_cases(rng: Generator) -> Inputs:
    """More keys than queries, as with a cache."""
    return heads(rng, (1, 2, 1), (2, 3, 4), (3, 7, 8))


def numerical_range(rng: Generator) -> Inputs:
    """Scores as far from 0 as 2,000, where exp fails."""
    return with_large_scores(heads(rng, (2, 2, 1), (8, 8, 4)))


def with_large_scores(inputs: Inputs) -> Inputs:
    """Every number is a short binary fraction, so that float32 still gets each score exactly."""
    for (q, k, v), sign in product(inputs, [1, -1]):
        q, k = np.round(4 * q) / 4, np.round(4 * k) / 4
        q[..., 0], k[..., 0] = 64 * sign, 32 + k[..., 0] / 64
        yield tuple(x.astype(np.float32) for x in (q, k, v))


def mistakes(right: Function) -> list[Mistake | Symptom]:
    def seeing_everything(q: Array, k: Array, v: Array) -> Array:
        rows = [right(q[..., [n], :], k, v) for n in range(q.shape[-2])]
        return np.concatenate(rows, axis=-2)

    return [
        Mistake(
            "does not scale by sqrt(d)",
            "Your weights are too sharp or too flat, and the more so the wider the head.",
            lambda q, k, v: right(q * q.shape[-1] ** 0.5, k, v),
            lambda q, k, v: right(q / q.shape[-1] ** 0.5, k, v),
        ),
        Mistake(
            "misaligns the mask when keys outnumber queries",
            "With one query and three keys, how many of them may it see?",
            lambda q, k, v: right(q, k[..., : q.shape[-2], :], v[..., : q.shape[-2], :]),
        ),
        Mistake(
            "lets tokens see the future",
            "Should the first token's result change when a later value does?",
            seeing_everything,
        ),
        Symptom(
            "multiplies 0 by infinity",
            "That product is NaN. Add the mask to the scores, rather than multiplying by it.",
            "invalid value encountered in multiply",
        ),
        EXP_OVERFLOWS,
    ]


EXERCISE = Exercise(
    causal_attention,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    mistakes=[
        *mistakes(causal_attention),
        Mistake(
            "masks with 0",
            "What weight does a score of 0 get from softmax?",
            lambda q, k, v: layers.attention(
                q, k, v, np.where(mask_for(q, k), -q @ k.T / q.shape[1] ** 0.5, 0)
            ),
        ),
    ],
)
