"""The layers that the encoder-decoders are built from. Each finds its weights by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from minidecode.models.rnn import gru
from minidecode.step import Array

Parameters = Mapping[str, Array]
Shapes = dict[str, tuple[int, ...]]
Dropout = Callable[[Array], Array]
Cell = Callable[[Array, Array, Array, Array, Array, Array], Array]  # called as `gru_step` is


def no_dropout(x: Array) -> Array:
    return x


@dataclass(frozen=True)
class Layers:
    weights: Parameters
    dropout: Dropout = no_dropout  # only training uses any
    gru_step: Cell = gru.gru_step

    def embed(self, tokens: Array) -> Array:
        return self.dropout(self.weights["embedding"][tokens])

    def linear(self, name: str, x: Array) -> Array:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def zeros(self, *shape: int) -> Array:
        return np.zeros(shape, dtype=np.float32, like=self.weights["embedding"])

    def gru_weights(self, name: str, second_input: str = "") -> tuple[Array, Array, Array, Array]:
        """The last four arguments of `gru_step`.

        If its x is two inputs side by side, the rows of w for the second have a name of their own.
        """
        w, w_bias = self.weights[f"{name}.input.weight"], self.weights[f"{name}.input.bias"]
        u, u_bias = self.weights[f"{name}.hidden.weight"], self.weights[f"{name}.hidden.bias"]
        if second_input:
            w = np.concatenate([w, self.weights[f"{second_input}.weight"]])
            w_bias = w_bias + self.weights[f"{second_input}.bias"]
        return w, u, w_bias, u_bias

    def run_gru(self, name: str, inputs: Array, carry: Array) -> Array:
        """The state (S, B, W) after each input. It restarts from 0 after a false `carry` (S, B)."""
        w, u, w_bias, u_bias = self.gru_weights(name)
        h, states = self.zeros(carry.shape[1], len(u)), []
        for x, carried in zip(inputs, carry.astype(np.float32), strict=True):
            states.append(self.gru_step(x, h, w, u, w_bias, u_bias))
            h = states[-1] * carried[:, None]
        return np.stack(states)


def linear_shapes(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.weight": (inputs, outputs), f"{name}.bias": (outputs,)}


def gru_shapes(name: str, width: int) -> Shapes:
    from_input = linear_shapes(f"{name}.input", width, 3 * width)
    return from_input | linear_shapes(f"{name}.hidden", width, 3 * width)
