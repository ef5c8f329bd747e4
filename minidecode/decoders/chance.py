"""Randomness that follows the seed, for any method with a parameter named `rng` or `choose`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from minidecode.decoders.sampling import Choose, random_streams, seeded
from minidecode.step import Array


class Chance:
    """A random stream for each sample. What a decoder calls sample 0 is sample `first`."""

    def __init__(self, seed: Sequence[int], first: int = 0, choose: Choose | None = None) -> None:
        self.first, self.streams = first, random_streams(seed)
        self.choose = choose or seeded((*seed, 1))

    def keywords(self, wanted: Sequence[str], sequence: int = 0) -> dict[str, Any]:
        """The `wanted` arguments, for a method that is working on one sample."""
        number = self.first + sequence

        def choose(probs: Array, sequences: Sequence[int]) -> Sequence[int]:
            return self.choose(probs, [number + each for each in sequences])

        return {name: self.streams(number) if name == "rng" else choose for name in wanted}


def wants_chance(function: Callable[..., Any]) -> list[str]:
    """Which of `rng` and `choose` the function has as a parameter, and has no value for."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in functions do not say
        return []
    unfilled = [p.name for p in parameters if p.default is p.empty or p.default is None]
    return [name for name in unfilled if name in ("rng", "choose")]
