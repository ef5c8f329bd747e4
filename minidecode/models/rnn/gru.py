"""The gated recurrent unit (Cho et al. 2014), in the form that PyTorch uses.

    reset     = sigmoid(x W_r + h U_r)
    keep      = sigmoid(x W_k + h U_k)
    candidate = tanh(x W_c + reset * (h U_c))
    h'        = keep * h + (1 - keep) * candidate

Each product has a bias. The three W stand side by side in one matrix, and so do the three U.
"""

from collections.abc import Mapping

import numpy as np

from minidecode.step import Array

Weights = Mapping[str, Array]
Shapes = dict[str, tuple[int, ...]]


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), written with tanh, which cannot overflow."""
    return 0.5 * np.tanh(0.5 * x) + 0.5


def linear(weights: Weights, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def gru_step(weights: Weights, name: str, x: Array, hidden: Array) -> Array:
    """The next hidden state (B, W), from an input (B, any) and the last hidden state (B, W)."""
    return gru_update(weights, name, linear(weights, f"{name}.input", x), hidden)


def gru_update(weights: Weights, name: str, from_input: Array, hidden: Array) -> Array:
    """`gru_step`, given the input's three products (B, 3W)."""
    width = hidden.shape[-1]
    from_hidden = linear(weights, f"{name}.hidden", hidden)
    gates = sigmoid(from_input[..., : 2 * width] + from_hidden[..., : 2 * width])
    reset, keep = gates[..., :width], gates[..., width:]
    candidate = np.tanh(from_input[..., 2 * width :] + reset * from_hidden[..., 2 * width :])
    return candidate + keep * (hidden - candidate)


def run_gru(weights: Weights, name: str, inputs: Array, carry: Array) -> list[Array]:
    """The state after each of `inputs` (S, B, any). It restarts from zero after a false `carry`.

    Sources are padded on the left, with `carry` (S, B) false there, so the last state is always a
    real one. The inputs' products do not wait on the state: one large product does them all.
    """
    from_inputs = linear(weights, f"{name}.input", inputs)
    steps, rows, gates = from_inputs.shape
    hidden = np.zeros((rows, gates // 3), dtype=np.float32, like=carry)
    states = []
    for t in range(steps):
        states.append(gru_update(weights, name, from_inputs[t], hidden))
        hidden = states[-1] * carry[t, :, None]
    return states


def linear_shapes(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.weight": (inputs, outputs), f"{name}.bias": (outputs,)}


def gru_shapes(name: str, inputs: int, width: int) -> Shapes:
    from_input = linear_shapes(f"{name}.input", inputs, 3 * width)
    return from_input | linear_shapes(f"{name}.hidden", width, 3 * width)
