"""Models that are small enough to enumerate, and need no files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from minidecode.step import Array, Tokens


@dataclass(frozen=True)
class ToyModel:
    """A `Step` with fresh random logits for each whole prefix. Token 0 is EOS.

    A bigram table would hide a decoder that mixes up its histories. Here, any change to the prefix
    changes the answer. The logits are float64, and are not normalised.

    >>> ToyModel()([(1, 2), (3, 2), ()]).shape
    (3, 4)
    """

    vocab_size: int = 4
    seed: int = 0
    spread: float = 1.0  # the standard deviation of the logits
    forbidden: float = 0.0  # the chance that a token other than the best is -inf
    eos = (0,)

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        return np.array([_logits(self, tuple(prefix)) for prefix in prefixes])


@lru_cache(maxsize=4096)
def _logits(toy: ToyModel, prefix: Tokens) -> Array:
    rng = np.random.default_rng([toy.seed, len(prefix), *prefix])
    logits = rng.normal(scale=toy.spread, size=toy.vocab_size)
    logits[(rng.random(toy.vocab_size) < toy.forbidden) & (logits < logits.max())] = -np.inf
    return logits
