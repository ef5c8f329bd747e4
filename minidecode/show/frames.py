"""A frame is one step, cut down to a small table. The page and the terminal show the same ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minidecode.decoders.candidates import best_first
from minidecode.decoders.hypothesis import Hypothesis, Record
from minidecode.show.labels import Labels, width
from minidecode.step import Array, log_softmax

MOST_ROWS = 16
NEAR_MISSES = 3


class Word(NamedTuple):
    """A token's place in the running text."""

    sequence: int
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
    """A column named "p ..." holds probabilities. A row's last cell opens with its mark, if any:
    ✓ taken, ■ finished, ✕ left out."""

    heading: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    word: Word | None = None
    landing: Landing | None = None

    def __str__(self) -> str:
        table = [self.columns, *self.rows]
        widths = [max(map(width, column)) for column in zip(*table)]
        padded = ([cell + " " * (w - width(cell)) for cell, w in zip(row, widths)] for row in table)
        lines = ["  ".join(row).rstrip() for row in padded] + list(self.notes)
        return "\n  ".join([self.heading, *lines]) + "\n"


def search_frame(number: int, record: Record, labels: Labels) -> Frame:
    """The hypotheses that a step made, best first, and then the likeliest that it passed over."""

    def row(h: Hypothesis, score: str, fate: str) -> list[str]:
        assert h.parent
        p = probability(math.exp(h.logprob - h.parent.logprob))
        return [labels.tail(h.parent), labels.token(h.token), p, f"{h.logprob:.2f}", score, fate]

    fates = dict.fromkeys(record.live, "✓ kept") | dict.fromkeys(record.finished, "■ finished")
    children = best_first(record.children)
    rows = [row(h, f"{h.score:.2f}", fates.get(h, "✕ dropped")) for h in children[:MOST_ROWS]]
    rows += [row(h, "", "✕ passed over") for h in near_misses(record)]
    columns = ["after", "token", "p", "logprob", "score", ""]
    if all(cells[4] in (cells[3], "") for cells in rows):
        for cells in (columns, *rows):
            del cells[4]
    notes = [f"{name}: {value}" for name, value in record.notes.items()]
    if len(children) > MOST_ROWS:
        notes.append(f"These are the best {MOST_ROWS} of {len(children)} new hypotheses.")
    heading = f"Step {number}: {len(record.live)} live, {len(record.finished)} finished"
    return Frame(heading, columns, rows, notes)


def near_misses(record: Record) -> list[Hypothesis]:
    """The extensions that were not taken, by the model's own total."""
    misses: list[Hypothesis] = []
    for parent, logits in zip(
        record.parents, on_host(record.logits)
    ):  # a row stays in the CPU cache
        logprobs = log_softmax(logits)
        logprobs[[h.token for h in record.children if h.parent is parent]] = -np.inf
        to_beat = misses[-1].logprob if len(misses) == NEAR_MISSES else -np.inf
        for token in largest(logprobs, NEAR_MISSES, to_beat - parent.logprob):
            total = parent.logprob + float(logprobs[token])
            misses.append(Hypothesis(parent.prompt, parent, token, total, total))
        misses = best_first(misses)[:NEAR_MISSES]
    return misses


def answer_frame(answers: Sequence[Hypothesis], greedy: Hypothesis | None, labels: Labels) -> Frame:
    def row(h: Hypothesis, score: str, fate: str) -> list[str]:
        return [labels.output(h), f"{h.logprob:.2f}", score, fate]

    fates = ["✓ result 1" if answers[1:] else "✓ answer"] + [
        f"■ result {rank}" for rank in range(2, MOST_ROWS + 1)
    ]
    rows = [row(h, f"{h.score:.2f}", fate) for h, fate in zip(answers, fates)]
    rows += [row(greedy, "", "greedy")] if greedy else []
    notes = [f"These are the first {MOST_ROWS} of {len(answers)}."] * (len(answers) > MOST_ROWS)
    return Frame("The answer", ["output", "logprob", "score", ""], rows, notes)


def largest(values: Array, count: int, above: float = 0) -> list[int]:
    """The indices of up to `count` values, largest first. Ties go to the lowest index."""
    values, best = values.copy(), list[int]()
    while len(best) < count and values.max() > above:  # for a few, far faster than a sort
        best.append(int(values.argmax()))
        values[best[-1]] = -np.inf
    return best


def probability(p: float) -> str:
    """
    >>> probability(0.25), probability(0.00002), probability(0)
    ('0.250', '2e-05', '0')
    """
    return f"{p:.3f}" if p >= 0.001 else f"{p:.0e}" if p else "0"


def on_host(array: Array) -> Array:
    """NumPy's copy of an array that may be on a GPU."""
    return array.get() if hasattr(array, "get") else np.asarray(array)
