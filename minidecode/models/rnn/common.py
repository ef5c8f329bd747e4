"""What the three models share: the reserved tokens, the layout of a batch, and their interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from minidecode.models.rnn.layers import Layers, Shapes
from minidecode.step import Array, Tokens

PAD, BOM, EOM, REVERSE, NEWLINE = range(5)  # BOM and EOM: begin and end of message

# Named arrays, each with B rows.
Memory = dict[str, Array]  # what the encoder leaves for the decoder to consult at every step
State = dict[str, Array]  # what the decoder updates at every step


@dataclass(frozen=True)
class RNNConfig:
    """The sizes of a model, as `config.json` holds them."""

    architecture: str
    vocab_size: int
    width: int
    latent_size: int = 0
    reversible: bool = False  # also trained on reversed pairs and on empty sources
    context: int = 512


class Prediction(NamedTuple):
    logits: Array  # (B, V)
    copy_gate: Array | None = None  # (B, 1): the chance of copying from the source instead


class Architecture(Protocol):
    """Each model is a module with these four functions."""

    def shapes(self, config: RNNConfig) -> Shapes:
        """The name and shape of every weight."""

    def encode(self, layers: Layers, source: Array) -> tuple[Memory, State]:
        """Read the source's tokens (S, B), and return the decoder's memory and first state."""

    def decode(self, layers: Layers, memory: Memory, state: State, tokens: Array) -> list[State]:
        """The decoder's state after each of `tokens` (T, B)."""

    def predict(self, layers: Layers, state: State) -> Prediction:
        """Score the token that follows a state."""


def source_batch(sources: Sequence[Tokens]) -> Array:
    """Sources as columns (S, B), padded on the left. Each ends in EOM, so none is empty."""
    longest = max(map(len, sources))
    return np.array([(PAD,) * (longest - len(row)) + row + (EOM,) for row in sources]).T.copy()
