"""An audit's report, and its text."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from minidecode.step import Array
from minidecode.testing.audit.rivals import OFF, Sampler

WORDS = {name: name.replace("_", "-") for name in OFF}
WORDS["repetition_penalty"] = "repetition penalty"


@dataclass(frozen=True)
class AuditReport:
    passed: bool
    tokens: int  # how many the verdict took: for a pass, all of them
    alpha: float
    claim: str  # in words
    # Keywords for `generate`: after a pass, the claim's. None if the fault is not one of settings.
    best_fit: Mapping[str, Any] | None
    order: Sequence[str] | None  # the best fit's filters, if their order is not `generate`'s
    finding: str  # after a failure, what the engine seems to do instead
    would_catch: Sequence[str]  # after a pass, faults that would probably have failed
    log_evidence: Array = field(repr=False, compare=False)  # after each token that was read

    def __str__(self) -> str:
        count = "1 token" if self.tokens == 1 else f"{self.tokens:,} tokens"
        if not self.passed:
            return (
                f"Failed: the outputs do not fit the claim of {self.claim}.\n"
                f"That was certain after {count} (alpha = {self.alpha:g}).\n"
                f"Instead, {self.finding}."
            )
        head = f"Passed: the outputs ({count}) fit the claim of {self.claim}.\n"
        if not self.would_catch:
            return head + "That is too few to catch the usual faults: give it more."
        return "\n  ".join([head + "It would probably have caught:", *self.would_catch])


class AuditFailed(AssertionError):
    """The outputs do not fit the claim. `report` holds the details, as it does after a pass."""

    @property
    def report(self) -> AuditReport:
        return self.args[0]


def describe(sampler: Sampler, extras: Sequence[str]) -> str:
    """Such as "temperature 0.8 with top-k 50". `extras` names the claim's other settings."""
    parts = [
        "greedy decoding" if (name, value) == ("temperature", 0) else f"{WORDS[name]} {value:g}"
        for name, value in sampler.settings.items()
    ]
    text = " with ".join(parts[:2]) + "".join(f" and {part}" for part in parts[2:])
    if sampler.reordered:
        last = "the temperature comes last" if sampler.active[-1] == "temperature" else "in order"
        text = f"{', then '.join(parts)} ({last})"
    text = text or "plain sampling"
    if extras:
        text += f" {'plus' if sampler.extras else 'without'} `{'`, `'.join(extras)}`"
    return text


def faults_caught(claim: Sampler, caught: Sequence[Sampler]) -> Iterator[str]:
    """For each setting, the nearest wrong value on each side, among the `caught` rivals."""
    for name, off in OFF.items():
        right = getattr(claim, name)
        wrong = [getattr(each, name) for each in caught if each._replace(**{name: right}) == claim]
        values = sorted([right, *wrong], key=lambda x: math.inf if (name, x) == ("top_k", 0) else x)
        place = values.index(right)
        for value in values[:place][-1:] + values[place + 1 :][:1]:
            side = "less" if values.index(value) < place else "more"
            if value == off and name != "temperature":
                yield f"no {WORDS[name]}"
            else:
                yield f"{WORDS[name]} {value:g} or {side}" if value else "greedy decoding"
