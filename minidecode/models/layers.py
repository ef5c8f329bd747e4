"""The parts that transformers are built from (Vaswani et al. 2017).

A transformer holds one vector of D numbers for each token, as the rows of an array (N, D). Every
layer here works on each row alone, except attention, which is how a token learns of the others.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from minidecode.step import Array, softmax

Matmul = Callable[[Array, Array], Array]  # (a, b) -> a @ b


def attention(q: Array, k: Array, v: Array, mask: Array) -> Array:
    """Give each token a weighted average of the values of the tokens that it may see.

    A token's query says what it is looking for, its key what it can be found by, and its value what
    it passes on. The better a query matches a key, the more weight that key's value gets. A dot
    product of d numbers grows like sqrt(d), so it is divided by that, or else the softmax would put
    nearly all of the weight on one token.

    q is (N, d), and k and v are (S, d). Any axes before those, such as heads, are independent.
    The mask (N, S) is 0 where a token may look, and -inf where it may not.

    >>> keys, values = np.array([[9.0], [0.0], [-9.0]]), np.array([[1.0], [2.0], [3.0]])
    >>> queries = np.array([[1.0], [0.0], [-1.0]])  # the first key, no preference, the last key
    >>> attention(queries, keys, values, mask=np.zeros((3, 3))).round(2).tolist()
    [[1.0], [2.0], [3.0]]
    """
    d = q.shape[-1]
    return softmax(q @ k.mT / math.sqrt(d) + mask) @ v  # .mT swaps the last two axes


def causal_mask(positions: Array, length: int, window: float = math.inf) -> Array:
    """The mask (N, length) that lets a token see itself and the past, `window` tokens at most.

    >>> causal_mask(np.arange(2), length=2).tolist()
    [[0.0, -inf], [0.0, 0.0]]
    """
    distance = positions[:, None] - np.arange(length, like=positions)
    visible = (distance >= 0) & (distance < window)
    return np.where(visible, np.float32(0), np.float32(-np.inf))


def grouped_query_attention(q: Array, k: Array, v: Array, mask: Array) -> Array:
    """Attention in H heads at once, each of which can look for something different.

    q is (B, H, N, d), and k and v are (B, G, S, d), for B sequences of the same length. Each run of
    H / G query heads shares one head of keys and values (Ainslie et al. 2023), so there are fewer
    to store. With G = H, none are shared.
    """
    *batch, kv_heads, _, _ = k.shape
    groups = q.reshape(*batch, kv_heads, -1, *q.shape[-2:])  # (B, G, H / G, N, d)
    # (B, G, 1, S, d): NumPy repeats that 1 for each head of a group
    k, v = k[..., None, :, :], v[..., None, :, :]
    return attention(groups, k, v, mask).reshape(q.shape)


def split_heads(x: Array, head_dim: int) -> Array:
    """Cut each token's vector into one piece for each head: (N, H * d) -> (H, N, d)."""
    return x.reshape(len(x), -1, head_dim).swapaxes(0, 1)


def join_heads(x: Array) -> Array:
    """Put the pieces side by side again: (H, N, d) -> (N, H * d)."""
    return x.swapaxes(0, 1).reshape(x.shape[1], -1)


def rope(x: Array, positions: Array, frequencies: Array) -> Array:
    """Rotary position embedding (Su et al. 2021), for queries or keys (..., N, d).

    Attention alone cannot tell how far apart two tokens are. So read each vector as d / 2 points in
    a plane, pairing number i with number i + d / 2, and rotate each point by an angle that grows
    with the position. Rotating a query and a key by the same angle leaves their dot product as it
    was, so that product now depends only on the distance between them.

    >>> rope(np.array([[1.0, 0.0]]), np.array([1]), np.array([np.pi / 2])).round(2).tolist()
    [[0.0, 1.0]]
    """
    angles = positions[:, None].astype(frequencies.dtype) * frequencies  # (N, d / 2)
    cos, sin = np.cos(angles), np.sin(angles)
    half = x.shape[-1] // 2
    a, b = x[..., :half], x[..., half:]
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)


def rope_frequencies(head_dim: int, theta: float) -> Array:
    """How fast each pair rotates, in radians a position: 1 / theta ** (2i / d).

    Like the hands of a clock, fast pairs tell neighbours apart and slow ones measure long gaps.
    `theta` is not an angle, but a large number, such as 10,000, that sets the slowest hand's speed.
    """
    exponents = (np.arange(0, head_dim, 2) / head_dim).astype(np.float32)
    # The casts round as Hugging Face's code does. At position 8,000, one bit moves an angle 0.001.
    return 1 / (theta ** exponents.astype(np.float64)).astype(np.float32)


def rms_norm(x: Array, weight: Array, epsilon: float) -> Array:
    """Scale each vector to a root mean square of 1, then by a weight (Zhang and Sennrich 2019)."""
    mean_square = (x * x).sum(axis=-1, keepdims=True) / x.shape[-1]
    return x / np.sqrt(mean_square + epsilon) * weight


def silu(x: Array) -> Array:
    """x * sigmoid(x): close to x when x is large, and to 0 when x is very negative."""
    with np.errstate(over="ignore"):  # exp may reach inf, which gives the right answer, 0
        return x / (1 + np.exp(-x))


@dataclass(frozen=True)
class Linear:
    """A learned matrix, and perhaps a bias. Nearly all of a model's weights are in these."""

    weight: Array  # (outputs, inputs)
    bias: Array | None = None
    matmul: Matmul = np.matmul  # `load` passes one that gives the same product sooner

    def __call__(self, x: Array) -> Array:
        y = self.matmul(x, self.weight.T)  # x @ weight.T
        return y if self.bias is None else y + self.bias


@dataclass(frozen=True)
class Linears:
    """Several linear layers that read the same input. Their matrices are stacked into one."""

    stacked: Linear
    widths: tuple[int, ...]  # how many outputs each has

    def __call__(self, x: Array) -> list[Array]:
        y = self.stacked(x)
        return [y[:, start:end] for start, end in pairwise(accumulate(self.widths, initial=0))]
