"""What the three models share: the reserved tokens, the layout of a batch, and their interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from minidecode.models.rnn.gru import Shapes, Weights
from minidecode.step import Array, Tokens

PAD, BOM, EOM, REVERSE, NEWLINE = range(5)  # BOM and EOM: begin and end of message

State = dict[str, Array]  # each array is (B, any), or (B, S, any) if it has a row per position
Dropout = Callable[[Array], Array]


def no_dropout(x: Array) -> Array:
    return x


@dataclass(frozen=True)
class Config:
    """The sizes of a model, as `config.json` holds them."""

    architecture: str
    vocab_size: int
    width: int
    latent_size: int = 0
    reversible: bool = False  # also trained on reversed pairs and on empty sources
    context: int = 512


class Prediction(NamedTuple):
    """The next token: a copy of a source position, or else a draw from softmax(logits)."""

    logits: Array  # (B, V)
    copy: Array | None = None  # (B, S): the probability of copying each position


class Architecture(Protocol):
    """Each model is a module with these four functions."""

    def shapes(self, config: Config) -> Shapes:
        """The name and shape of every weight."""

    def encode(self, weights: Weights, source: Array, dropout: Dropout) -> tuple[State, State]:
        """From tokens (S, B): what the decoder may consult throughout, and its first state."""

    def decode(
        self, weights: Weights, memory: State, state: State, tokens: Array, dropout: Dropout
    ) -> list[State]:
        """The decoder's state after each of `tokens` (T, B)."""

    def predict(self, weights: Weights, state: State, dropout: Dropout) -> Prediction:
        """What follows a state."""


def source_batch(sources: Sequence[Tokens]) -> Array:
    """Sources as columns (S, B), padded on the left. Each ends in EOM, so none is empty."""
    longest = max(map(len, sources))
    return np.array([(PAD,) * (longest - len(row)) + row + (EOM,) for row in sources]).T.copy()
