"""Wrong solutions, made by editing the source of a right one, as mutation testing does."""

import inspect
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any

from minidecode.step import softmax

Function = Callable[..., Any]


@dataclass(frozen=True)
class Mistake:
    name: str
    hint: str
    edit: Sequence[str] = ()  # old, new, old, new...


OVERWRITES = Mistake("overwrites its input", "The caller still needs that array.")
EXPONENTIATES = Mistake("returns probabilities, not logits", "The caller applies softmax itself.")


@cache
def known_mistakes(exercise: str) -> list[Mistake]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return [
        Mistake(name, entry["hint"], edit)
        for exercises, entries in table.items()
        if exercise in exercises.split()
        for name, entry in entries.items()
        for edit in entry["edits"]
    ]


def mutants(solution: Function, at_once: int = 1) -> Iterator[tuple[Sequence[Mistake], Function]]:
    """The solution with each mistake planted in it, then with each two, up to `at_once`."""
    for count in range(1, at_once + 1):
        for mistakes in combinations(known_mistakes(solution.__name__), count):
            if edited := planted(_source(solution), mistakes):
                namespace = {"softmax": softmax} | solution.__globals__
                exec(edited, namespace)
                yield mistakes, namespace[solution.__name__]


def planted(source: str, mistakes: Sequence[Mistake]) -> str | None:
    """The edited source, or None if an edit finds nothing to change."""
    for mistake in mistakes:
        for old, new in zip(mistake.edit[::2], mistake.edit[1::2]):
            if old not in source:
                return None
            source = source.replace(old, new)
    return source


@cache
def _source(solution: Function) -> str:
    """Its code, and that of any exercise beside it that it calls, without the docstrings."""
    head, _, body = inspect.getsource(solution).split('"""')
    called = map(solution.__globals__.get, set(re.findall(r"(\w+)\(", body)))
    beside = [f for f in called if inspect.isfunction(f) and f.__module__ == solution.__module__]
    return "".join([head, body, *map(_source, beside)])
