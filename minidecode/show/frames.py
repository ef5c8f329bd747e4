"""A frame is one step, cut down to a small table. The page and the terminal show the same ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from minidecode.decoders.hypothesis import Hypothesis
from minidecode.show.labels import width
from minidecode.step import Array, softmax

MOVES = 3  # how many of the tokens that an adjustment or a filter moved are named in a note


class Word(NamedTuple):
    """A token's place in the running text."""

    sample: int
    label: str
    bits: float  # its surprise, -log2 p
    accepted: bool  # it was a draft's guess
    rejected: Sequence[str]  # the guesses that it replaced


class Landing(NamedTuple):
    """Where a uniform number fell among the tokens, laid end to end along [0, 1)."""

    uniform: float
    spans: Sequence[tuple[str, float, float, bool]]  # label, start, length, whether it was hit


@dataclass(frozen=True)
class Frame:
    """A row's last cell says what became of it, and may open with a mark: ✓ taken, ■ finished,
    ✕ left out. The fields after `notes` are for the page alone."""

    heading: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    parents: Sequence[Hypothesis] = ()  # those that the model was run on for this step
    links: Sequence[Hypothesis | None] = ()  # for each row, where a click on it leads
    captions: Mapping[Hypothesis, str] = field(default_factory=dict)  # for nodes, if not scores
    word: Word | None = None
    landing: Landing | None = None

    def __str__(self) -> str:
        table = [self.columns, *self.rows]
        widths = [max(map(width, column)) for column in zip(*table)]
        padded = ([cell + " " * (w - width(cell)) for cell, w in zip(row, widths)] for row in table)
        lines = ["  ".join(row).rstrip() for row in padded] + list(self.notes)
        return "\n  ".join([self.heading, *lines]) + "\n"


def effect(name: str, old: Array, new: Array, label: Callable[[int], str], noun: str) -> str:
    """A note on what one adjustment or filter did to a row of scores, one for each `noun`."""
    before, after = softmax(old), softmax(new)
    removed, left = (old > -np.inf) & (new == -np.inf), (new > -np.inf).sum()
    if count := removed.sum():
        what = f"{count:,} {noun}s" if count > 1 else f"1 {noun}"
        mass = f"{before[removed].sum():.1%}".replace("100.0%", "over 99.9%")
        note = f"{name} removed {what} ({mass} of the mass) and left {left:,}."
    else:
        note = f"{name} removed nothing."
    moves = [
        f"{label(i)} from {probability(before[i])} to {probability(after[i])}"
        for i in largest(abs(after - before), MOVES, above=0.001)
    ]
    if not moves:
        return f"{note} It moved no probability by more than 0.001"
    return f"{note} It moved most: {', '.join(moves)}"


def largest(values: Array, count: int, above: float = 0) -> list[int]:
    """The indices of up to `count` values, largest first. Ties go to the lowest index."""
    values, best = values.copy(), list[int]()
    while len(best) < count and values.max() > above:  # for a few, far faster than a sort
        best.append(int(values.argmax()))
        values[best[-1]] = -np.inf
    return best


def probability(p: float) -> str:
    """A probability as text, which is "0" only if it is exactly 0.

    >>> probability(0.25), probability(0.00002), probability(0)
    ('0.250', '2e-05', '0')
    """
    return f"{p:.3f}" if p >= 0.001 else f"{p:.0e}" if p else "0"


def on_host(array: Array) -> Array:
    """NumPy's copy of an array that may be on a GPU."""
    return array.get() if hasattr(array, "get") else np.asarray(array)
