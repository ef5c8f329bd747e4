"""Calling a user's own functions: seeded random numbers, and checks for silent mistakes.

An error that such a function raises is left alone, so that its traceback shows the line.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from minidecode.decoders.hypothesis import Adjust, Hypothesis, Record, unchanged
from minidecode.decoders.sampling import Choose, random_streams, seeded
from minidecode.step import Array


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def random_parameters(function: Callable[..., Any]) -> list[str]:
    """Which of `rng` and `choose` the function has as a parameter, and has no value for."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in functions have no signature
        return []
    unfilled = [p.name for p in parameters if p.default is p.empty or p.default is None]
    return [name for name in unfilled if name in ("rng", "choose")]


class RandomStreams:
    """An `rng` and a `choose` for each sample. The caller's sample 0 is sample `first`."""

    def __init__(self, seed: Sequence[int], first: int = 0, choose: Choose | None = None) -> None:
        self._rngs, self._first = random_streams(seed), first
        self._choose = choose or seeded((*seed, 1))

    def choose(self, probs: Array, sequences: Sequence[int], offset: int = 0) -> Sequence[int]:
        return self._choose(probs, [self._first + offset + number for number in sequences])

    def arguments(self, names: Sequence[str], sequence: int = 0) -> dict[str, Any]:
        """The values for a function's `random_parameters`, while it works on one sample."""
        rng, choose = self._rngs(self._first + sequence), partial(self.choose, offset=sequence)
        return {name: rng if name == "rng" else choose for name in names}


def checked_scores(
    function: Callable[..., Any], random: RandomStreams | None
) -> Callable[..., Array]:
    """Wrap a filter or an adjustment, as call(the sample's number, scores, any other arguments)."""
    name, wanted = name_of(function), random_parameters(function)
    if wanted and not random:
        raise ValueError(f"{name} is random: it needs a value for `{wanted[0]}`")

    def call(sequence: int, scores: Array, *others: Any) -> Array:
        if scores.max() == -np.inf:  # a beam with no way to go on
            return scores
        keywords = random.arguments(wanted, sequence) if random and wanted else {}
        result = function(scores.copy(), *others, **keywords)
        if result is None:
            raise ValueError(f"{name} must return an array of scores, not None")
        new = np.asarray(result, like=scores)
        if new.dtype.kind not in "fiu":
            raise ValueError(f"{name} must return an array of scores, not of {new.dtype}")
        if new.shape != scores.shape:
            raise ValueError(f"{name} was given shape {scores.shape}, but returned {new.shape}")
        if not new.max() < np.inf:
            raise ValueError(f"{name} returned NaN or +inf")
        return new.astype(np.promote_types(new.dtype, scores.dtype), copy=False)

    return call


def checked_records(
    decoder: Callable[..., Iterator[Record]], adjust: Adjust, results: int
) -> Iterator[Record]:
    """The records of decoder(adjust=adjust), which has to find this many `results`."""
    name, last = f"the decoder {name_of(decoder)}", None
    adjusted = adjust is unchanged  # whether nothing is left to apply

    def watched(logits: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        nonlocal adjusted
        adjusted = True
        return adjust(logits, hypotheses)

    for record in decoder(adjust=watched):
        if mistake := _mistake_in(record, last):
            raise ValueError(f"{name} {mistake}")
        if not adjusted:
            raise ValueError(f"{name} does not call `adjust`, so it would ignore settings")
        last = record
        yield record
    if not last or last.live or not last.finished:
        raise ValueError(
            f"{name} must end with a record that has finished hypotheses, and no live ones"
        )
    if last.final and len(last.finished) < results:
        raise ValueError(f"{results} results are wanted, but {name} always finds the same one")


def _mistake_in(record: Record, last: Record | None) -> str | None:
    """Any of these would give a wrong result, or a loop that never ends."""
    if not isinstance(record, Record):
        return f"must yield a Record, not {type(record).__name__}"
    new = [*record.children, *record.finished]
    if not all(0 <= h.token < record.logits.shape[-1] for h in new):
        return "picked a token that is not in the vocabulary"
    if any(math.isnan(h.score) or not h.logprob <= 1e-3 for h in new):
        return "gave NaN or a positive logprob: `extend` takes the log of a probability"
    if any(h.finish_reason for h in [*record.parents, *record.live]):
        return "went on with a hypothesis that had finished"
    if not all(h.finish_reason for h in record.finished):
        return "gave an answer that has no finish_reason"
    parents = {h.prefix for h in record.parents}
    if last and last.final and not any(h.prefix in parents for h in last.live):
        return "did not go on from the child in its last record"
    return None
