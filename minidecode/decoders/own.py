"""A user's own decoder or reward, wrapped so that nonsense from it gets an error that names it."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any

from minidecode.decoders.blame import blamed_on, name_of
from minidecode.decoders.chance import wants_chance
from minidecode.decoders.hypothesis import Adjust, Hypothesis, Record, Stopping, unchanged
from minidecode.decoders.methods import Decoder, DecoderMethod
from minidecode.settings import Function, Setting
from minidecode.step import Array, Step, Tokens


def checked_decoder(decoder: Decoder, results: int) -> Decoder:
    """`results` is how many each run should find, if it does not search."""
    culprit = f"the decoder {name_of(decoder)}"

    @wraps(decoder)  # which keeps its signature, and so what it asks for
    def checked(
        step: Step, prompt: Tokens, stopping: Stopping, adjust: Adjust, **chance: Any
    ) -> Iterator[Record]:
        adjusted = adjust is unchanged  # whether nothing is left for it to apply

        def watched(logits: Array, hypotheses: Sequence[Hypothesis]) -> Array:
            nonlocal adjusted
            adjusted = True
            return adjust(logits, hypotheses)

        with blamed_on(culprit):
            records = decoder(step, prompt, stopping, adjust=watched, **chance)
        if not isinstance(records, Iterator):
            raise ValueError(f"{culprit} must yield records, not return {type(records).__name__}")
        last = None
        for record in _blaming(records, culprit):
            if fault := _fault_in(record, prompt) or _fault_between(last, record):
                raise ValueError(f"{culprit} {fault}")
            last = record
            if not adjusted:
                raise ValueError(f"{culprit} does not call `adjust`, so it would ignore settings")
            yield last
        if not last or last.live or not last.finished:
            raise ValueError(
                f"{culprit} must end with a record that has finished hypotheses, and no live ones"
            )
        if last.final and len(last.finished) < results:
            raise ValueError(
                f"{results} results are wanted, but {culprit} always finds the same one"
            )

    return checked


def _blaming(records: Iterator[Record], culprit: str) -> Iterator[Record]:
    with blamed_on(culprit):
        yield from records


def _fault_in(record: Record, prompt: Tokens) -> str | None:
    if not isinstance(record, Record):
        return f"must yield a Record, not {type(record).__name__}"
    if getattr(record.logits, "ndim", None) != 2 or len(record.logits) != len(record.parents):
        return "must record the logits (B, V), with a row for each parent"
    new = [*record.children, *record.live, *record.finished]
    if not all(isinstance(h, Hypothesis) and h.prompt == prompt for h in [*record.parents, *new]):
        return "must record hypotheses that grew from Hypothesis(prompt)"
    if not all(
        0 <= h.token < record.logits.shape[-1] for h in [*record.children, *record.finished]
    ):
        return "picked a token that is not in the vocabulary"
    if any(math.isnan(h.logprob) or math.isnan(h.score) for h in new):
        return "gave a hypothesis a score of NaN"
    if any(h.logprob > 1e-3 for h in new):
        return "gave a hypothesis a positive logprob: `extend` takes the log of a probability"
    if any(h.finish_reason for h in [*record.parents, *record.live]):
        return "went on with a hypothesis that had finished"
    if not all(h.finish_reason for h in record.finished):
        return "gave an answer that has no finish_reason"
    return None


def _fault_between(last: Record | None, record: Record) -> str | None:
    """A loop that never moves on would never end."""
    if (
        last
        and last.final
        and not {h.prefix for h in last.live} & {h.prefix for h in record.parents}
    ):
        return "did not go on from the child in its last record"
    return None


def scored_by(function: Callable[..., Any], role: str) -> Callable[..., float]:
    """A reward or a utility, which has to return a number."""
    culprit = f"the {role} {name_of(function)}"

    def score(*arguments: Any) -> float:
        with blamed_on(culprit):
            value = function(*arguments)
        if not hasattr(value, "__float__") or math.isnan(value):
            shown = "NaN" if isinstance(value, numbers.Real) else type(value).__name__
            raise ValueError(f"{culprit} must return a number, not {shown}")
        return float(value)

    return score


METHODS = [
    DecoderMethod(
        title="Your decoder",
        settings=[
            Setting(
                "decoder",
                None,
                Function(),
                "Your own decoder (step, prompt, stopping, adjust): see docs/extending.md.",
            )
        ],
        build=lambda settings, rng: checked_decoder(
            settings["decoder"], 1 if wants_chance(settings["decoder"]) else settings.count
        ),
    )
]
