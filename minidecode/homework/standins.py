"""What the grader passes to a solution in place of a model, and how it drives the odd ones."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minidecode.homework.mistakes import Function
from minidecode.step import Array, Tokens
from minidecode.testing import ToyModel

LONGEST = 40  # no right solution asks about a longer prefix


class Toy:
    """A step that takes lists for tuples, explains misuse, and prints what it was asked."""

    def __init__(self, model: ToyModel) -> None:
        self.model = model
        self.rows: dict[Tokens, Array] = {}

    def __call__(self, prefixes: Iterable[Tokens]) -> Array:
        try:
            asked = [tuple(map(int, prefix)) for prefix in prefixes]
        except TypeError:
            raise TypeError("step takes a list of prefixes, such as [(1, 2)]") from None
        for prefix in asked:
            if len(prefix) >= LONGEST:
                raise RuntimeError(f"step was given {len(prefix)} tokens: you should have stopped")
            if prefix not in self.rows:
                self.rows[prefix] = self.model([prefix])[0]
        return np.array([self.rows[prefix] for prefix in asked])

    def __repr__(self) -> str:
        rows = [f"{prefix} -> {row.round(3).tolist()}" for prefix, row in self.rows.items()]
        return "\n    ".join(["a model with these logits after each prefix:", *rows[:12]])


@dataclass(frozen=True, repr=False)
class Draws:
    """Stands for `rng`: the solution is called this often, and its results are counted."""

    count: int
    seed: int

    def __repr__(self) -> str:
        return f"a Generator, for {self.count:,} calls"


SWEEP = "each of 0.0005, 0.0015, ..., 0.9995, counting how often each token comes"


def sweep(inverse_cdf: Function, probs: Array, u: Any) -> Any:
    if u is not SWEEP:
        return inverse_cdf(probs, u)
    counts = Counter(int(inverse_cdf(probs, (i + 0.5) / 1000)) for i in range(1000))
    return [counts[token] for token in range(len(probs))]


def forward(token: int, position: int, past: Iterable[Any]) -> tuple[Array, Any]:
    """A model whose logits show what it was given, and whose entry depends on all of that."""
    past = list(past)
    given = [int(token), int(position), len(past), zlib.crc32(repr(past).encode()) % 997]
    return np.array(given, dtype=float), str(given)


def replay(kv_cache: Function, prefixes: Sequence[Tokens]) -> list[Any]:
    """The logits after each prefix in turn, from one cache."""
    cache, results, ran = None, [], []

    def counted(token: int, position: int, past: Iterable[Any]) -> tuple[Array, Any]:
        ran.append(token)
        return forward(token, position, past)

    for last, prefix in zip([(), *prefixes], prefixes):
        ran.clear()
        logits, cache = kv_cache(counted, prefix, cache)
        results.append(logits)
        needed = max(1, sum(prefix[: i + 1] != last[: i + 1] for i in range(len(prefix))))
        if len(ran) > needed:
            raise RuntimeError(f"for {prefix} you ran {len(ran)} tokens, where {needed} would do")
    return results


@dataclass(frozen=True, repr=False)
class Suspect:
    """A filter for a student's test to try."""

    function: Function
    mistake: str = ""

    def __repr__(self) -> str:
        return f"a filter that {self.mistake or 'is right'}"


def try_suspect(test: Function, suspect: Suspect) -> str:
    try:
        test(lambda logits, p: suspect.function(np.asarray(logits), p))
    except Exception as error:
        if not suspect.mistake or isinstance(error, NotImplementedError):
            raise  # so that the student sees their own line
        return "fails"
    return "passes"
