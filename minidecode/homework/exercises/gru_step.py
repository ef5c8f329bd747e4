import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import Exercise, Mistake
from minidecode.homework.inputs import Function, Inputs, normal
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


def changing_thirds(change: Function) -> Function:
    """A wrong cell, made by changing the thirds of each weight and bias."""
    return lambda x, h, *weights: gru_step(
        x, h, *(np.concatenate(change(*gru.thirds(each)), axis=-1) for each in weights)
    )


def resetting_first(x: Array, h: Array, w: Array, u: Array, w_bias: Array, u_bias: Array) -> Array:
    """b3 is moved over to a3, where the gate does not reach it, and made from reset * h."""
    reset = gru.sigmoid(gru.thirds(x @ w + w_bias + h @ u + u_bias)[0])
    last = np.repeat([0, 0, 1], len(h))
    moved = ((reset * h) @ u + u_bias) * last
    return gru_step(x, h, w, u * (1 - last), w_bias + moved, u_bias * (1 - last))


EXERCISE = Exercise(
    gru_step,
    aspects=[ordinary_inputs, numerical_range],
    mistakes=[
        Mistake(
            "swaps the gates",
            "Check which third feeds each gate, and which of the two states `keep` multiplies.",
            changing_thirds(lambda reset, keep, candidate: (keep, reset, candidate)),
            changing_thirds(lambda reset, keep, candidate: (reset, -keep, candidate)),
        ),
        Mistake(
            "does not carry the state",
            "h has two ways into the next state: through u, and directly.",
            lambda x, h, *weights: gru_step(x, 0 * h, *weights),
            lambda x, h, w, u, *biases: gru_step(x, h, w, 0 * u, *biases),
            lambda x, h, w, u, w_bias, u_bias: gru_step(x, 0 * h, w, u, w_bias, h @ u + u_bias),
        ),
        Mistake(
            "applies the reset gate in the wrong place",
            "Papers differ here. In this form, it scales all of b3, bias included.",
            resetting_first,
        ),
    ],
)
