from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import Exercise
from minidecode.homework.inputs import Function, Inputs, some_tokens
from minidecode.models.cache import shared_length
from minidecode.step import Array, Tokens

Forward = Callable[[int, int, list[Any]], tuple[Array, Any]]


def kv_cache(forward: Forward, prefix: Tokens, cache: Any) -> tuple[Array, Any]:
    """Get the logits that follow `prefix`, reusing the last call's work. Return (logits, cache).

    The model runs one token at a time:

        logits, entry = forward(token, position, past)

    Positions count from 0. `entry` holds that token's keys and values: keep it, and do not look
    inside. `past` is a list of the entries of all the tokens before this one, in order.

    `cache` is None on the first call, and afterwards whatever you returned the last time. Its form
    is up to you, and you may change it in place. `prefix` is a tuple of one or more token ids. It
    often extends the last prefix, but may equal it, be shorter, or branch off anywhere. An entry
    holds good only while its token and all those before it are the same.

    Do not run a token whose entry holds good from the last prefix. The one exception is the last
    token of `prefix`, which you may always run to get its logits.

    >>> def forward(token, position, past):
    ...     print("ran", token, "at", position, "after", past)
    ...     return np.zeros(2), f"entry of {token}"
    >>> logits, cache = kv_cache(forward, (7, 8), None)
    ran 7 at 0 after []
    ran 8 at 1 after ['entry of 7']
    >>> logits, cache = kv_cache(forward, (7, 9), cache)
    ran 9 at 1 after ['entry of 7']
    """
    tokens, entries = cache or ((), [])
    entries = entries[: shared_length(tokens, prefix[:-1])]
    for position in range(len(entries), len(prefix)):
        logits, entry = forward(prefix[position], position, entries)
        entries = [*entries, entry]
    return logits, (prefix, entries)


def ordinary_inputs(rng: Generator) -> Inputs:
    yield from [([(7, 8)],), ([(7, 8), (7, 8, 9)],), ([(7, 8), (7, 8, 9, 6)],)]
    text = some_tokens(rng, 10, 9)
    yield ([text[:length] for length in (1, 2, 3, 6, 9)],)


def edge_cases(rng: Generator) -> Inputs:
    """A prefix that equals the last one, is shorter, or branches off."""
    yield from [([(7, 8), then],) for then in [(7, 8), (7,), (7, 9, 6), (9, 8, 7)]]
    yield ([(7, 8, 9), (7, 8, 6, 5)],)
    yield from [([some_tokens(rng, 2, n) for n in rng.integers(1, 7, size=6)],) for _ in range(6)]


@dataclass(frozen=True)
class Entry:
    """Stands for a token's keys and values, and remembers all that went into them."""

    token: int
    position: int
    past: tuple["Entry", ...] = field(repr=False)


def in_turn(function: Function, prefixes: Sequence[Tokens]) -> str:
    """Ask one cache for each prefix in turn, and say what first goes wrong."""
    cache, ran = None, list[Entry]()

    def forward(token: int, position: int, past: Iterable[Entry]) -> tuple[Array, Entry]:
        ran.append(Entry(int(token), int(position), tuple(past)))
        return np.array([len(ran) - 1.0]), ran[-1]  # logits that say which call made them

    for last, prefix in zip([(), *prefixes], prefixes):
        before = len(ran)
        logits, cache = function(forward, prefix, cache)
        count, needed = len(ran) - before, len(prefix) - shared_length(last, prefix[:-1])
        if fault := fault_in(ran[int(logits[0])], prefix):
            return f"for {prefix}, {fault}"
        if count > needed:
            return f"for {prefix}, {count} tokens were run, where {needed} would do"
    return "the right logits for each prefix, with no work repeated"


def fault_in(last: Entry, prefix: Tokens) -> str:
    entries = [*last.past, last]
    if not all(isinstance(entry, Entry) for entry in entries):
        return "`past` held something other than the entries that `forward` returned"
    if (tokens := tokens_of(entries)) != prefix:
        return f"the logits came from the tokens {tokens}"
    for i, entry in enumerate(entries):
        if (history := tokens_of(entry.past)) != prefix[:i]:
            return f"the entry of token {entry.token} is stale: it was computed after {history}"
        if entry.position != i:
            return f"token {entry.token} was run at position {entry.position}, not {i}"
    return ""


def tokens_of(entries: Iterable[Entry]) -> Tokens:
    return tuple(entry.token for entry in entries)


EXERCISE = Exercise(
    kv_cache,
    aspects=[ordinary_inputs, edge_cases],
    call=in_turn,
    describe=lambda prefixes: f"prefixes = {prefixes}, one call each",
)
