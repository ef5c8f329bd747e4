"""What the inputs of an exercise are made from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator

from minidecode.step import Array, Tokens
from minidecode.testing import ToyModel

Function = Callable[..., Any]
Arguments = tuple[Any, ...]
Inputs = Iterator[Arguments]

SIZES = [2, 3, 3, 4, 4, 5, 5, 6, 8, 8, 12, 12, 30]  # of small vocabularies
REAL_SIZE = 50_257  # GPT-2's vocabulary
REAL_OFFSETS = 100.0, -110.0  # in float32, exp gives inf at the first and 0 at the second
MIN_DRAWS = 300  # with fewer, counts say too little, and each result need only be possible


def small_logits(rng: Generator, size: int) -> Array:
    """Up to 60 logits that are short to print, and all different."""
    return rng.choice(np.arange(-30, 30), size, replace=False) / 10


def real_logits() -> list[Array]:
    """Two rows like a real model's: float32, far from 0, a few likely tokens and a long tail."""
    ranks = np.random.default_rng(0).permutation(REAL_SIZE) + 1
    return [(offset - 1.5 * np.log(ranks)).astype(np.float32) for offset in REAL_OFFSETS]


REAL_BEST = tuple(np.argsort(-real_logits()[0])[:9].tolist())  # the likeliest tokens in both rows


def normal(rng: Generator, *shape: int) -> Array:
    return rng.normal(size=shape).round(2)


def some_tokens(rng: Generator, vocab_size: int, length: int) -> Tokens:
    return tuple(rng.integers(vocab_size, size=length).tolist())


def clear_of_rounding(keep: Function, inputs: Iterable[Arguments], margin: float = 1e-3) -> Inputs:
    """Those (logits, p) where moving p a little changes nothing, so right answers cannot differ."""
    for logits, p in inputs:
        if np.array_equal(keep(logits, p - margin), keep(logits, p + margin)):
            yield logits, p


def logits_and_shares(rng: Generator) -> Inputs:
    """Small rows of logits, each with a number between 0 and 1."""
    return ((small_logits(rng, size), round(rng.uniform(0.05, 0.95), 2)) for size in SIZES)


@dataclass(frozen=True)
class Draws:
    """Stands for the argument `rng`: the function is called this often, and its results counted."""

    count: int

    def __repr__(self) -> str:
        return f"a Generator, for {self.count:,} calls"


@dataclass(frozen=True)
class Toy:
    """Stands for the argument `step`: a model with random logits after each prefix."""

    vocab_size: int = 4
    seed: int = 0
    spread: float = 1.0  # the standard deviation of the logits
    forbidden: float = 0.0  # the chance that a token other than the best is -inf
    offset: float = 0.0  # if not 0, it is added to every logit, and they come in float32
    context: int = 40  # a longer prefix is an error, which ends a decoder that does not stop
    asked: dict[Tokens, Array] = field(default_factory=dict, init=False, compare=False)

    def __call__(self, prefixes: Iterable[Tokens]) -> Array:
        try:
            prefixes = [tuple(map(int, prefix)) for prefix in prefixes]
        except TypeError:
            raise TypeError("step takes a list of prefixes, such as [(1, 2)]") from None
        for prefix in prefixes:
            if prefix not in self.asked:
                self.asked[prefix] = self.logits_after(prefix)
        return np.array([self.asked[prefix] for prefix in prefixes])

    def logits_after(self, prefix: Tokens) -> Array:
        if len(prefix) > self.context:
            raise RuntimeError(f"step was given {len(prefix)} tokens: you should have stopped")
        [logits] = ToyModel(self.vocab_size, self.seed, self.spread, self.forbidden)([prefix])
        return (logits + self.offset).astype(np.float32) if self.offset else logits


def some_toy(rng: Generator, vocab_size: int = 4, **settings: Any) -> Toy:
    return Toy(vocab_size, int(rng.integers(10**6)), **settings)
