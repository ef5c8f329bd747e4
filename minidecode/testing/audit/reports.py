"""An audit's report, and its text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from minidecode.step import Array
from minidecode.testing.audit.rivals import CUTS, OFF, Sampler

WORDS = {
    "repetition_penalty": "repetition penalty",
    "temperature": "temperature",
    "top_k": "top-k",
    "top_p": "top-p",
    "min_p": "min-p",
}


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
    """A sampler in words. `extras` names the claim's other settings.

    >>> describe(Sampler(temperature=0.8, top_k=50), [])
    'temperature 0.8 with top-k 50'
    """
    parts = [
        "greedy decoding" if (name, value) == ("temperature", 0) else f"{WORDS[name]} {value:g}"
        for name, value in sampler.settings.items()
    ]
    if sampler.reordered:
        last = "the temperature comes last" if sampler.active[-1] == "temperature" else "in order"
        text = f"{', then '.join(parts)} ({last})"
    else:
        text = (
            " with ".join(filter(None, [*parts[:1], " and ".join(parts[1:])])) or "plain sampling"
        )
    if extras:
        text += f" {'plus' if sampler.extras else 'without'} `{'`, `'.join(extras)}`"
    return text


def faults_caught(claim: Sampler, caught: Mapping[Sampler, bool]) -> list[str]:
    """For each setting, the nearest wrong value from which all further ones would be caught."""

    def nearest(name: str, sign: int) -> float | None:
        claimed = getattr(claim, name)
        if name == "top_k" and not claimed:
            claimed = float("inf")  # 0 means no limit
        values = {
            getattr(rival, name): is_caught
            for rival, is_caught in caught.items()
            if rival.replace(**{name: getattr(claim, name)}) == claim
            and (name != "top_k" or rival.top_k)
            and sign * (getattr(rival, name) - claimed) > 0
        }
        found = None
        for value in sorted(values, reverse=sign > 0):
            if not values[value]:
                break
            found = value
        return found

    faults, lower, higher = [], nearest("temperature", -1), nearest("temperature", 1)
    if higher and lower and higher < 1.5 * claim.temperature:
        error = max(higher / claim.temperature - 1, 1 - lower / claim.temperature)
        faults.append(f"a temperature off by {error:.0%}")
    else:
        if lower is not None:
            faults.append(f"temperature {lower:g} or less" if lower else "greedy decoding")
        if higher:
            faults.append(f"temperature {higher:g} or more")
    for name in ("repetition_penalty", *CUTS):
        for sign, side in ((-1, "less"), (1, "more")):
            if (value := nearest(name, sign)) is not None:
                fault = f"{WORDS[name]} {value:g} or {side}"
                faults.append(f"no {WORDS[name]}" if value == OFF[name] else fault)
    return faults
