from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import Exercise
from minidecode.homework.inputs import Inputs, normal
from minidecode.homework.tracing import Value
from minidecode.models.rnn import gru
from minidecode.step import Array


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
    return gru.gru_step(x, h, w, u, w_bias, u_bias)


def ordinary_inputs(rng: Generator) -> Inputs:
    for d, w in (1, 1), (2, 1), (3, 2), (4, 5):
        yield tuple(normal(rng, *s) for s in [[d], [w], [d, 3 * w], [w, 3 * w], [3 * w], [3 * w]])


def numerical_range(rng: Generator) -> Inputs:
    """Gates that are wide open or shut: their inputs are in the hundreds, in float32."""
    for sign in 1, -1:
        x, h, w, u = [sign * 200], [0.5], [[1, -1, 1]], [[0, 0, 1]]
        yield tuple(np.array(each, np.float32) for each in (x, h, w, u, [0] * 3, [0] * 3))


def values(
    x: Array, h: Array, *weights: Array, part: str = "this step", of: str = ""
) -> Iterator[Value]:
    """Each intermediate value of one step, named as in the task. `of` says which GRU it is."""
    w, u, w_bias, u_bias = weights
    a, b = x @ w + w_bias, h @ u + u_bias
    yield Value(part, f"a = x @ w + w_bias{of}", a)
    yield Value(part, f"b = h @ u + u_bias{of}", b)
    (a1, a2, a3), (b1, b2, b3) = gru.thirds(a), gru.thirds(b)
    yield Value(part, "reset = sigmoid(a1 + b1)", reset := gru.sigmoid(a1 + b1))
    yield Value(part, "keep = sigmoid(a2 + b2)", gru.sigmoid(a2 + b2))
    candidate = np.tanh(a3 + reset * b3)
    yield Value(part, "candidate = tanh(a3 + reset * b3)", candidate, uses=[a, b, reset])
    h = gru_step(x, h, w, u, w_bias, u_bias)
    yield Value(part, f"h = keep * h + (1 - keep) * candidate{of}", h, cumulative=True, kept=True)


EXERCISE = Exercise(gru_step, aspects=[ordinary_inputs, numerical_range], values=values)
