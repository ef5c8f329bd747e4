"""Exercises on what is inside a model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minidecode.step import Array, Tokens, softmax

Forward = Callable[[int, int, list[Any]], tuple[Array, Any]]


def gru_step(x: Array, h: Array, w: Array, u: Array, w_bias: Array, u_bias: Array) -> Array:
    """One step of a gated recurrent unit. Return the next hidden state (W,).

    x (D,) is the input, and h (W,) the last hidden state. w is (D, 3W), u is (W, 3W), and each bias
    is (3W,). Cut a = x @ w + w_bias into thirds a1, a2, a3, and likewise b = h @ u + u_bias. Then:

        reset     = sigmoid(a1 + b1)            sigmoid(z) = 1 / (1 + exp(-z))
        keep      = sigmoid(a2 + b2)
        candidate = tanh(a3 + reset * b3)
        next h    = keep * h + (1 - keep) * candidate

    >>> w, u, bias = np.array([[0.0, 1.0, -2.0]]), np.array([[0.0, 0.0, 1.0]]), np.zeros(3)
    >>> gru_step(np.array([1.0]), np.array([0.5]), w, u, bias, bias).round(2).tolist()
    [0.11]
    """
    a1, a2, a3 = np.split(x @ w + w_bias, 3)
    b1, b2, b3 = np.split(h @ u + u_bias, 3)
    reset, keep = 1 / (1 + np.exp([-a1 - b1, -a2 - b2]))
    candidate = np.tanh(a3 + reset * b3)
    return keep * h + (1 - keep) * candidate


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
    (n, d), s = queries.shape, len(keys)
    scores = queries @ keys.T / np.sqrt(d)
    visible = np.tri(n, s, s - n, dtype=bool)
    return softmax(np.where(visible, scores, -np.inf)) @ values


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
    angles = positions[:, None] * frequencies
    cos, sin = np.cos(angles), np.sin(angles)
    a, b = np.split(x, 2, axis=1)
    turned = [a * cos - b * sin, a * sin + b * cos]
    return np.concatenate(turned, axis=1)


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
    shared = np.arange(len(queries)) // (len(queries) // len(keys))
    return np.array([causal_attention(q, keys[g], values[g]) for q, g in zip(queries, shared)])


def kv_cache(forward: Forward, prefix: Tokens, cache: Any) -> tuple[Array, Any]:
    """Get the logits that follow `prefix`, reusing the last call's work. Return (logits, cache).

    The model runs one token at a time:

        logits, entry = forward(token, position, past)

    Positions count from 0. `entry` holds that token's keys and values: keep it, and do not look
    inside. `past` is a list of the entries of all the tokens before this one, in order.

    `cache` is None on the first call, and afterwards whatever you returned the last time. Its form
    is up to you, and you may change it in place. `prefix` is a tuple of one or more token ids. It
    often extends the last prefix, but may equal it, be shorter, or branch off anywhere. An entry
    holds good only while its token and all those before it are the same.

    Do not run a token whose entry holds good from the last prefix. The one exception is the last
    token of `prefix`, which you may always run to get its logits.

    >>> def forward(token, position, past):
    ...     print("ran", token, "at", position, "after", past)
    ...     return np.zeros(2), f"entry of {token}"
    >>> logits, cache = kv_cache(forward, (7, 8), None)
    ran 7 at 0 after []
    ran 8 at 1 after ['entry of 7']
    >>> logits, cache = kv_cache(forward, (7, 9), cache)
    ran 9 at 1 after ['entry of 7']
    """
    tokens, entries = cache or ((), [])
    most = min(len(tokens), len(prefix) - 1)
    known = next((i for i in range(most) if tokens[i] != prefix[i]), most)
    entries = entries[:known]
    for i in range(known, len(prefix)):
        logits, entry = forward(prefix[i], i, entries)
        entries = [*entries, entry]
    return logits, (prefix, entries)
