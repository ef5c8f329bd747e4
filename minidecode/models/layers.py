"""The parts of a transformer (Vaswani et al. 2017). Activations are (N, D): one row a token.

There is no batch axis. Tokens of different sequences are just more rows, and the attention mask
keeps them apart. Constants are Python floats, because a NumPy float64 would widen the whole array.
"""

import math
from dataclasses import dataclass

import numpy as np

from minidecode.models.products import dot_products, project, softmax_times
from minidecode.step import Array


@dataclass(frozen=True)
class Linear:
    weight: Array  # (outputs, inputs)
    bias: Array | None = None

    def __call__(self, x: Array) -> Array:
        y = project(x, self.weight)
        return y if self.bias is None else y + self.bias


@dataclass(frozen=True)
class RMSNorm:
    """x / sqrt(mean(x^2)) * weight (Zhang and Sennrich 2019)"""

    weight: Array
    epsilon: float

    def __call__(self, x: Array) -> Array:
        mean_square = (x * x).sum(axis=-1, keepdims=True) / x.shape[-1]
        return x / np.sqrt(mean_square + self.epsilon) * self.weight


def silu(x: Array) -> Array:
    """x * sigmoid(x), by way of tanh, which cannot overflow as exp(-x) can."""
    half = 0.5 * x
    return half * (np.tanh(half) + 1)


def rotation(positions: Array, frequencies: Array) -> tuple[Array, Array]:
    """The cosine and sine (N, 1, d) of the angle by which `rope` turns each pair."""
    angles = positions.astype(frequencies.dtype)[:, None, None] * frequencies
    angles = np.concatenate([-angles, angles], axis=-1)  # the minus sign of the formula below
    return np.cos(angles), np.sin(angles)


def rope(x: Array, cos: Array, sin: Array) -> Array:
    """Rotary positions (Su et al. 2021): turn each pair (i, i + d / 2) of x (N, heads, d).

        (a, b) -> (a cos - b sin, b cos + a sin)

    A query and a key are each turned in proportion to their position, so their dot product depends
    only on how far apart they are.
    """
    half = x.shape[-1] // 2
    partners = np.concatenate([x[..., half:], x[..., :half]], axis=-1)
    return x * cos + partners * sin


def attention(queries: Array, keys: Array, values: Array, mask: Array) -> Array:
    """softmax(queries . keys / sqrt(d) + mask) @ values

    Queries are (N, H, d), keys and values (G, S, d), and the result (N, H * d). The mask (N, S) is
    0 where a token may look and -inf elsewhere. A narrower mask covers just the last slots.

    Each run of H / G query heads shares one key-value head (Ainslie et al. 2023). They are stacked
    as extra rows, so the keys and values are never copied.
    """
    (n, _, d), (groups, slots, _) = queries.shape, keys.shape
    queries = queries.transpose(1, 0, 2).reshape(groups, -1, d)  # (G, H / G * N, d)
    scores = dot_products(queries / math.sqrt(d), keys)
    if mask.size:
        by_head = scores.reshape(-1, n, slots)  # (H, N, S), a view of the same numbers
        by_head[..., -mask.shape[1] :] += mask
    mixed = softmax_times(scores, values)  # softmax(scores) @ values
    return mixed.reshape(-1, n, d).transpose(1, 0, 2).reshape(n, -1)


def as_mask(visible: Array) -> Array:
    return np.where(visible, np.float32(0), np.float32(-np.inf))
