"""Run several decoders on one batch, with no change to the decoders.

A record lists the prefixes that its decoder will send next. So gather those from all the decoders,
call the model once, and answer each decoder from that result. Reading the weights is most of a
step's cost, and this way they are read once for all of them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from minidecode.decoders.hypothesis import Record
from minidecode.step import Array, Step, Tokens


class Limits(NamedTuple):
    """How large a batch may be. A larger one would cost memory and gain little."""

    rows: int  # prefixes in one call of the step
    tokens: int  # in the cache
    samples: int  # in one call of `sample`


class Work(Protocol):
    @property
    def rows(self) -> int: ...
    @property
    def tokens(self) -> int: ...


Job = TypeVar("Job", bound=Work)
Item = TypeVar("Item")


def packed(items: Iterable[Item], size: Callable[[Item], int], limit: int) -> Iterator[list[Item]]:
    """The items in order, in lists whose sizes add up to `limit` at most. A larger one goes alone.

    >>> list(packed(["ab", "c", "defg", "h"], len, limit=3))
    [['ab', 'c'], ['defg'], ['h']]
    """
    batch: list[Item] = []
    total = 0
    for item in items:
        total += size(item)
        if batch and total > limit:
            yield batch
            batch, total = [], size(item)
        batch.append(item)
    if batch:
        yield batch


def batches(jobs: Sequence[Job], limits: Limits) -> Iterator[list[Job]]:
    batch: list[Job] = []
    rows = tokens = 0
    for job in jobs:
        rows, tokens = rows + job.rows, tokens + job.tokens
        if batch and (rows > limits.rows or tokens > limits.tokens):
            yield batch
            batch, rows, tokens = [], job.rows, job.tokens
        batch.append(job)
    yield batch


def together(
    step: Step, decoders: Sequence[Callable[[Step], Iterator[Record]]], prompts: Sequence[Tokens]
) -> Iterator[tuple[int, Record]]:
    """Advance the decoders in turn, round after round. Yields (a decoder's index, its record)."""
    rows: dict[Tokens, int] = {}  # where each prefix is in this round's `logits`, set below

    def look_up(prefixes: Sequence[Tokens]) -> Array:
        if all(tuple(prefix) in rows for prefix in prefixes):
            return logits[[rows[tuple(prefix)] for prefix in prefixes]]
        return step(prefixes)

    running = {index: decoder(look_up) for index, decoder in enumerate(decoders)}
    wanted = {index: [prompt] for index, prompt in enumerate(prompts)}
    while running:
        batch = list(dict.fromkeys(prefix for prefixes in wanted.values() for prefix in prefixes))
        rows = {prefix: row for row, prefix in enumerate(batch)}
        logits = np.empty(0)  # free the last round's before making more
        if batch:
            logits = step(batch)
        for index, records in list(running.items()):
            if record := next(records, None):
                wanted[index] = [h.prefix for h in record.live]
                yield index, record
            else:
                del running[index], wanted[index]
