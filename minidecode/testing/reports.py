"""A frequency test's report, and its text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Event:
    """A set of outcomes. It passes when `observed` lies from `low` to `high`, both included."""

    name: str
    outcomes: Sequence[Any] = field(repr=False)
    expected: float  # a count, like the rest
    observed: int
    low: int
    high: int

    @property
    def passed(self) -> bool:
        return self.low <= self.observed <= self.high

    def __str__(self) -> str:
        return (
            f"{self.name}: expected {self.expected:,.1f}, observed {self.observed:,}, "
            f"allowed {self.low:,} to {self.high:,}"
        )


@dataclass(frozen=True)
class MeanLogprob:
    """The mean log-probability of the draws. It passes when it lies from `low` to `high`."""

    expected: float
    observed: float
    low: float
    high: float
    temperature_error: float | None  # the smallest that fails 9 times in 10; 0.05 means 5%

    @property
    def passed(self) -> bool:
        return self.low <= self.observed <= self.high

    def __str__(self) -> str:
        text = (
            f"the mean log-probability: expected {self.expected:.3f}, "
            f"observed {self.observed:.3f}, allowed {self.low:.3f} to {self.high:.3f}"
        )
        direction = "high" if self.observed < self.low else "low"
        return text if self.passed else f"{text}, as if the temperature were too {direction}"


@dataclass(frozen=True)
class Report:
    draws: int
    alpha: float
    events: Sequence[Event] = field(repr=False)  # single outcomes, likeliest first; then groups
    mean_logprob: MeanLogprob | None = None
    advice: str = ""

    @property
    def failures(self) -> list[Event]:
        return [event for event in self.events if not event.passed]

    @property
    def passed(self) -> bool:
        return not self.failures and (not self.mean_logprob or self.mean_logprob.passed)

    @property
    def resolution(self) -> float:
        """An event fails if its observed frequency is further than this from the expected one."""
        return max(max(e.high - e.expected, e.expected - e.low) for e in self.events) / self.draws

    @property
    def detectable_error(self) -> float:
        """If a sampler has any event's probability wrong by this much, it fails 9 times in 10.

        The second term allows for a lucky run. It is Hoeffding's bound: exp(-2 N t^2) = 1 / 10.
        """
        return self.resolution + math.sqrt(math.log(10) / (2 * self.draws))

    def __str__(self) -> str:
        return "\n  ".join(self._pass_lines() if self.passed else self._failure_lines())

    def _pass_lines(self) -> list[str]:
        lines = [f"{self.draws:,} draws match. These faults would fail at least 9 times in 10:"]
        error = math.ceil(self.detectable_error * 1000) / 1000
        lines.append(f"an error of {error:g} in the probability of any one outcome or tested group")
        if self.mean_logprob and self.mean_logprob.temperature_error:
            lines.append(f"a temperature off by {self.mean_logprob.temperature_error:.0%}")
        return lines

    def _failure_lines(self) -> list[str]:
        failures = sorted(self.failures, key=lambda event: event.expected > 0)  # impossible first
        singles = [event for event in failures if len(event.outcomes) == 1]
        groups = [event for event in failures if len(event.outcomes) > 1]
        groups.sort(key=_distance_outside, reverse=True)
        shown: list[object] = [*singles[:6], *groups[:2]]
        if self.mean_logprob and not self.mean_logprob.passed:
            shown.append(self.mean_logprob)
        if self.advice:
            shown.append(self.advice)
        head = f"{self.draws:,} draws do not match the distribution (alpha = {self.alpha:g})"
        return [head, *map(str, shown)]


def _distance_outside(event: Event) -> float:
    """How far the count is from the expected one, in widths of the allowed band."""
    return abs(event.observed - event.expected) / (event.high - event.low + 1)


class Mismatch(AssertionError):
    """The draws do not match. `report` holds every event, as it does after a pass."""

    @property
    def report(self) -> Report:
        return self.args[0]
