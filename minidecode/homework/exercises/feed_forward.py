import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import Exercise, Mistake
from minidecode.homework.inputs import Function, Inputs, normal
from minidecode.models import layers, llama
from minidecode.models.layers import Linear, Linears
from minidecode.step import Array


def feed_forward(x: Array, gate_proj: Array, up_proj: Array, down_proj: Array) -> Array:
    """The layer in which each token works on its own. Llama's form of it is called SwiGLU.

        gate   = x @ gate_proj.T
        up     = x @ up_proj.T
        result = (silu(gate) * up) @ down_proj.T            silu(z) = z / (1 + exp(-z))

    x is (N, D), with a row for each token. As in a checkpoint, a matrix is (outputs, inputs):
    `gate_proj` and `up_proj` are (F, D), and `down_proj` is (D, F). Return an array (N, D).

    >>> gate, up, down = np.array([[1.0], [-1.0]]), np.array([[2.0], [2.0]]), np.ones((1, 2))
    >>> feed_forward(np.array([[1.0]]), gate, up, down).round(2).tolist()
    [[0.92]]
    """
    both = Linears(Linear(np.concatenate([gate_proj, up_proj])), (len(gate_proj), len(up_proj)))
    return llama.feed_forward(x, both, Linear(down_proj))


def ordinary_inputs(rng: Generator) -> Inputs:
    for n, d, f in (1, 1, 1), (1, 2, 3), (2, 3, 3), (5, 4, 12):
        yield normal(rng, n, d), normal(rng, f, d), normal(rng, f, d), normal(rng, d, f)


def numerical_range(rng: Generator) -> Inputs:
    """Gates in the hundreds, of either sign and in float32, which must not give NaN."""
    gates, ones = np.array([[200], [-200], [1]], np.float32), np.ones((3, 1), np.float32)
    yield np.array([[1], [-1]], np.float32), gates, ones, ones.T


def activated_by(activation: Function) -> Function:
    return lambda x, gate, up, down: (activation(x @ gate.T) * (x @ up.T)) @ down.T


EXERCISE = Exercise(
    feed_forward,
    aspects=[ordinary_inputs, numerical_range],
    mistakes=[
        Mistake(
            "swaps the gate and the up projection",
            "Only one of the two goes through silu.",
            lambda x, gate, up, down: feed_forward(x, up, gate, down),
        ),
        Mistake(
            "uses another activation",
            "silu(z) is z times the sigmoid of z. It is not the sigmoid alone, and not ReLU.",
            activated_by(lambda z: layers.silu(z) / z),
            activated_by(lambda z: z.clip(0)),
        ),
    ],
)
