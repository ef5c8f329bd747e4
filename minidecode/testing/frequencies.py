"""Do these draws come from that distribution? A test that does not flake, and says what is wrong.

Fix M events before looking at the draws: each outcome, runs of outcomes in order of probability,
and "one of the k likeliest". An event of probability p, seen c times in N draws, fails when

    N * KL(c / N || p) > ln(2 M / alpha)          (the KL divergence of two coins)

By Chernoff's bound, a correct sampler strays that far to one side with probability at most
alpha / 2M. So it fails any event with probability at most alpha. Nothing here is an approximation
for large N, as a chi-square test is. One draw of an impossible outcome always fails.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from minidecode.step import Array

# A vector indexed by outcome (a list, an array or a tensor), or a mapping from outcomes.
Distribution = Any
Draw = Callable[[np.random.Generator, int], Any]

LISTED = 64  # every outcome is tested, but a report lists only this many that passed
RELATIVE_SLACK, ABSOLUTE_SLACK = 1e-5, 1e-7  # a float32 sampler may be this far from p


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
class Report:
    draws: int
    alpha: float
    events: Sequence[Event] = field(repr=False)  # single outcomes, likeliest first; then groups

    @property
    def failures(self) -> list[Event]:
        return [event for event in self.events if not event.passed]

    @property
    def resolution(self) -> float:
        """The smallest error in a frequency that fails, whichever event it is in."""
        return max(max(e.high - e.expected, e.expected - e.low) for e in self.events) / self.draws

    def __str__(self) -> str:
        if failures := self.failures:
            failures.sort(key=lambda event: event.expected > 0)
            shown = [event for event in failures if len(event.outcomes) == 1][:6]
            shown += [event for event in failures if len(event.outcomes) > 1][:2]
            head = f"{self.draws:,} draws do not match the distribution (alpha = {self.alpha:g})"
            return "\n  ".join([head, *map(str, shown)])
        off = f"{self.resolution:.2g}"
        return f"{self.draws:,} draws match: a frequency off by over {off} would have failed"


class Mismatch(AssertionError):
    """The draws do not match. `report` holds every event, as it does after a pass."""

    @property
    def report(self) -> Report:
        return self.args[0]


def assert_samples_from(
    draw: Draw, expected: Distribution, *, draws: int = 20_000, alpha: float = 1e-9, seed: int = 0
) -> Report:
    """Check that draw(rng, n) returns n independent outcomes with the `expected` probabilities.

    >>> print(assert_samples_from(lambda rng, n: rng.integers(2, size=n), [0.5, 0.5]))
    20,000 draws match: a frequency off by over 0.024 would have failed
    """
    probabilities(expected)  # refuse bad input before the draws, which may be slow
    _require_alpha(alpha)
    outcomes = drawn(draw, draws, seed)
    if not isinstance(expected, Mapping):  # a column (n, 1) is n indices
        outcomes = [o[0] if isinstance(o, tuple) and len(o) == 1 else o for o in outcomes]
    return assert_counts_match(Counter(outcomes), expected, alpha=alpha)


def assert_counts_match(counts: Any, expected: Distribution, *, alpha: float = 1e-9) -> Report:
    """Check counts of independent draws, given as a vector or as a mapping from outcomes."""
    _require_alpha(alpha)
    outcomes, probs = probabilities(expected)
    seen, tallies = _labelled(counts, "counts")
    if not (np.isfinite(tallies) & (tallies >= 0) & (tallies == np.round(tallies))).all():
        raise ValueError("counts must be whole numbers, none of them negative")
    if isinstance(seen, range) and isinstance(outcomes, range) and seen != outcomes:
        raise ValueError(f"there are {len(seen)} counts for {len(outcomes)} probabilities")
    if not (draws := int(tallies.sum())):
        raise ValueError("there are no draws to check")

    order = np.argsort(-probs, kind="stable")[: np.count_nonzero(probs)]
    ranked = [outcomes[i] for i in order.tolist()]
    unclaimed = Counter[Any]()
    for i in np.flatnonzero(tallies).tolist():
        unclaimed[_plain(seen[i])] += int(tallies[i])  # equal tensors are different keys
    observed = np.array([unclaimed.pop(outcome, 0) for outcome in ranked])
    impossible = [
        Event(f"impossible outcome {outcome!r}", [outcome], 0.0, count, 0, 0)
        for outcome, count in unclaimed.most_common(LISTED)
    ]
    events = _events(ranked, probs[order], observed, draws, alpha)
    report = Report(draws, alpha, sorted(events + impossible, key=lambda e: len(e.outcomes) > 1))
    if report.failures:
        raise Mismatch(report)
    return report


def probabilities(
    distribution: Distribution, normalise: bool = True
) -> tuple[Sequence[Any], Array]:
    """The outcomes and their probabilities, if they are a distribution."""
    outcomes, probs = _labelled(distribution, "probabilities")
    if not (probs >= 0).all():
        raise ValueError("a probability is negative or NaN: were they logits?")
    if not abs(probs.sum() - 1) <= 1e-4:
        raise ValueError(f"the probabilities sum to {probs.sum():g}, not 1")
    return outcomes, probs / probs.sum() if normalise else probs


def drawn(draw: Draw, draws: int, seed: int) -> list[Any]:
    """The outcomes of draw(rng, draws) as plain values, with sequences as tuples."""
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise ValueError(f"draws must be a whole number, at least 1, not {draws!r}")
    outcomes = _plain(draw(np.random.default_rng(seed), draws))
    if not isinstance(outcomes, tuple) or len(outcomes) != draws:
        got = len(outcomes) if isinstance(outcomes, tuple) else f"one {type(outcomes).__name__}"
        raise ValueError(f"draw(rng, {draws}) must return a list of {draws} outcomes, not {got}")
    return list(outcomes)


def _events(
    ranked: Sequence[Any], probs: Array, observed: Array, draws: int, alpha: float
) -> list[Event]:
    """The events that belong in a report. Each is a run `ranked[start:stop]`."""
    size, groups = len(ranked), _groups(probs)
    limit = math.log(2 * (size + len(groups)) / alpha)
    evidence = _evidence(observed, probs, draws)
    failed = np.flatnonzero(evidence > limit)
    worst = failed[np.argsort(-evidence[failed])[:LISTED]].tolist()
    runs = [(i, i + 1) for i in sorted({*range(min(size, LISTED)), *worst})] + groups

    masses = np.array([probs[start:stop].sum() for start, stop in runs])
    lows, highs = (_band_edge(masses, draws, limit, beyond) for beyond in (-1, draws + 1))
    events = []
    for (start, stop), mass, low, high in zip(runs, masses.tolist(), lows, highs):
        name = f"outcomes ranked {start + 1:,} to {stop:,} (from {ranked[start]!r})"
        name = name if start else f"the {stop:,} likeliest outcomes"
        name = name if stop - start > 1 else f"outcome {ranked[start]!r}"
        count = int(observed[start:stop].sum())
        events.append(Event(name, ranked[start:stop], mass * draws, count, low, high))
    return events


def _groups(probs: Array) -> list[tuple[int, int]]:
    """Runs of ranks. Pooling shows a slight tilt, such as a wrong temperature, and a lost tail."""
    size = len(probs)
    by_rank = np.geomspace(1, size, 24).round().astype(int)
    masses = [*np.arange(1, 32) / 32, *1 - 0.5 ** np.arange(6, 15)]  # ever finer in the tail
    by_mass = np.searchsorted(probs.cumsum(), masses) + 1
    cuts = sorted({*by_rank.tolist(), *by_mass.tolist(), size})
    runs = [*pairwise(cuts), *((0, cut) for cut in cuts[:-1])]
    return [(start, stop) for start, stop in runs if stop - start > 1]


def _evidence(counts: Array, probs: Array, draws: int) -> Array:
    """N * KL(count / N || p), where p is moved towards the count as far as the slack allows."""
    seen, slack = counts / draws, probs * RELATIVE_SLACK + ABSOLUTE_SLACK
    p = np.clip(seen, probs - slack, probs + slack)

    def term(a: Array, b: Array) -> Array:
        return a * (np.log(np.maximum(a, 1e-300)) - np.log(np.maximum(b, 1e-300)))

    return draws * (term(seen, p) + term(1 - seen, 1 - p))


def _band_edge(probs: Array, draws: int, limit: float, beyond: int) -> list[int]:
    """For each probability, the count nearest to `beyond` that passes, found by bisection."""
    # Start on the far side of the mean. Of the two counts beside it, either might fail.
    inside = (np.ceil if beyond < 0 else np.floor)(np.minimum(probs, 1) * draws).astype(int)
    outside = np.full_like(inside, beyond)
    while (gap := abs(outside - inside) > 1).any():
        middle = np.where(gap, (inside + outside) // 2, inside)
        passes = _evidence(middle, probs, draws) <= limit
        inside = np.where(passes, middle, inside)
        outside = np.where(passes, outside, middle)
    return inside.tolist()


def _labelled(values: Any, what: str) -> tuple[Sequence[Any], Array]:
    is_mapping = isinstance(values, Mapping)
    try:
        vector = as_floats(list(values.values()) if is_mapping else values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be numbers: {error}") from error
    if vector.ndim != 1:
        raise ValueError(f"{what} must be a vector or a mapping, not of shape {vector.shape}")
    return list(values) if is_mapping else range(len(vector)), vector


def as_floats(values: Any) -> Array:
    """A float64 copy of a list, an array or a tensor."""
    return np.array(values if isinstance(values, np.ndarray) else _listed(values), dtype=float)


def _listed(values: Any) -> Any:
    """Arrays and tensors, of any library and on any device, all have `tolist`."""
    return values.tolist() if hasattr(values, "tolist") else values


def _plain(value: Any) -> Any:
    if type(value) is int:  # by far the commonest
        return value
    value = _listed(value)
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _require_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be above 0 and below 1, not {alpha}")
