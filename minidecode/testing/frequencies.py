"""Do these draws come from that distribution? A test that does not flake, and says what is wrong.

Fix M events before looking at the draws: each outcome, runs of outcomes in order of probability,
and ranges of ids. An event of probability p, seen c times in N draws, fails when

    N * KL(c / N || p) > ln(4 M / alpha)          (the KL divergence of two coins)

By Chernoff's bound, a correct sampler strays that far to one side with probability at most
alpha / 4M, so it fails any event with probability at most alpha / 2. The other half of alpha goes
to a test of the mean log-probability. One draw of an impossible outcome always fails.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from minidecode.step import Array
from minidecode.testing.chernoff import count_bands, count_evidence, mean_logprob
from minidecode.testing.inputs import (
    Distribution,
    DrawFunction,
    drawn,
    outcomes_and_values,
    plain,
    possible,
    probabilities,
    require_alpha,
)
from minidecode.testing.reports import Event, Mismatch, Report
from minidecode.testing.ties import merge_ties

LISTED = 64  # every outcome is tested, but a report lists only this many that passed


def assert_samples_from(
    draw: DrawFunction,
    expected: Distribution,
    *,
    draws: int = 20_000,
    alpha: float = 1e-9,
    seed: int = 0,
    ties: Any = None,
) -> Report:
    """Check that draw(rng, n) returns n independent outcomes with the `expected` probabilities.

    >>> print(assert_samples_from(lambda rng, n: rng.integers(2, size=n), [0.5, 0.5]))
    20,000 draws match. These faults would fail at least 9 times in 10:
      an error of 0.032 in the probability of any one outcome or tested group
    """
    probabilities(expected)  # refuse bad input before the draws, which may be slow
    require_alpha(alpha)
    outcomes = drawn(draw, draws, seed)
    if not isinstance(expected, Mapping):  # a column (n, 1) is n indices
        outcomes = [o[0] if isinstance(o, tuple) and len(o) == 1 else o for o in outcomes]
    return assert_counts_match(Counter(outcomes), expected, alpha=alpha, ties=ties)


def assert_counts_match(
    counts: Any, expected: Distribution, *, alpha: float = 1e-9, ties: Any = None
) -> Report:
    """Check counts of independent draws, given as a vector or as a mapping from outcomes.

    `ties` is the logits before any cut. Tokens that tie at the cut then count as one outcome, so a
    sampler may keep any of them.
    """
    require_alpha(alpha)
    outcomes, vector = probabilities(expected)
    tally = _tally(counts, outcomes)
    tied = [] if ties is None else merge_ties(ties, outcomes, vector, tally)
    probs = possible(outcomes, vector)
    advice = _harmless_cause(tally, probs, alpha) if ties is None else ""
    if tied:
        advice = (
            f"Outcome {tied[0]!r} stands for all {len(tied)} that tie at the cut. If the sampler "
            "keeps all of them, compute the expected probabilities with `keep_ties`."
        )
    return verdict(replace(compare(tally, probs, alpha), advice=advice))


def verdict(report: Report) -> Report:
    """Raise if the report is a failure, or if its draws were too few for a pass to mean much."""
    if not report.passed:
        raise Mismatch(report)
    if report.detectable_error > 0.5 and len(report.events) > 1:
        raise ValueError(
            f"too few draws: with {report.draws:,}, even an error of 0.5 in a probability might "
            f"pass at alpha = {report.alpha:g}. Use 200 at the very least, and thousands if you can"
        )
    return report


def compare(tally: Counter[Any], expected: dict[Any, float], alpha: float) -> Report:
    """Test every event, and the mean log-probability. `expected` has only possible outcomes."""
    draws, left_over = tally.total(), dict(tally)
    ranked = sorted(expected, key=expected.__getitem__, reverse=True)
    probs = np.array([expected[outcome] for outcome in ranked])
    observed = np.array([left_over.pop(outcome, 0) for outcome in ranked])
    impossible = [
        Event(f"impossible outcome {outcome!r}", [outcome], 0.0, count, 0, 0)
        for outcome, count in Counter(left_over).most_common(LISTED)
    ]
    singles, groups = _events(ranked, probs, observed, draws, alpha / 2)
    mean = None if impossible else mean_logprob(probs, observed, draws, math.log(4 / alpha))
    return Report(draws, alpha, singles + impossible + groups, mean)


def _harmless_cause(tally: Counter[Any], probs: dict[Any, float], alpha: float) -> str:
    """How a correct sampler may have drawn the impossible outcomes."""
    impossible = {outcome: count for outcome, count in tally.items() if outcome not in probs}
    for x in impossible:
        if isinstance(x, tuple) and any(x[:end] in probs for end in range(1, len(x))):
            return f"{x} runs on past a possible outcome. If that is padding after EOS, cut it off."
    if not impossible or not _are_ids(list(probs)):
        return ""
    # After another tie-break, each impossible outcome has taken the place of a least likely one.
    least = min(probs.values())
    never_drawn = [x for x, p in probs.items() if p <= least * 1.0001 and x not in tally]
    _, [most] = count_bands(np.array([least]), tally.total(), math.log(1 / alpha))
    if len(impossible) <= len(never_drawn) and max(impossible.values()) <= most:
        return "This may be only a tie at the cut. To accept any tie-break, pass `ties=logits`."
    return ""


def _events(
    ranked: Sequence[Any], probs: Array, observed: Array, draws: int, alpha: float
) -> tuple[list[Event], list[Event]]:
    """The single outcomes and the groups that belong in a report."""
    groups = _groups_by_rank(ranked, probs) | _groups_by_id(ranked)
    limit = math.log(2 * (len(ranked) + len(groups)) / alpha)
    evidence = count_evidence(observed, probs, draws)
    failed = np.flatnonzero(evidence > limit)
    worst = failed[np.argsort(-evidence[failed])[:LISTED]].tolist()
    listed = sorted({*range(min(len(ranked), LISTED)), *worst})
    named = [(f"outcome {ranked[i]!r}", np.array([i])) for i in listed] + list(groups.items())

    masses = np.array([probs[members].sum() for _, members in named])
    lows, highs = count_bands(masses, draws, limit)
    outcomes = np.fromiter(ranked, dtype=object)
    events = [
        Event(name, outcomes[members].tolist(), mass * draws, int(observed[members].sum()), *band)
        for (name, members), mass, *band in zip(named, masses.tolist(), lows, highs)
    ]
    return events[: len(listed)], events[len(listed) :]


def _groups_by_rank(ranked: Sequence[Any], probs: Array) -> dict[str, Array]:
    """Runs of ranks, by name. Pooling shows a slight tilt in the probabilities, and a lost tail."""
    size, ranks = len(probs), np.arange(len(probs))
    by_count = np.geomspace(1, size, 24).round().astype(int)
    masses = [*np.arange(1, 32) / 32, *1 - 0.5 ** np.arange(6, 15)]  # ever finer in the tail
    by_mass = np.searchsorted(probs.cumsum(), masses) + 1
    cuts = sorted({*by_count.tolist(), *by_mass.tolist(), size})
    likeliest = {f"the {cut:,} likeliest outcomes": ranks[:cut] for cut in cuts[1:-1]}
    return likeliest | {
        f"outcomes ranked {start + 1:,} to {stop:,} (from {ranked[start]!r})": ranks[start:stop]
        for start, stop in pairwise(cuts)
        if stop - start > 1
    }


def _groups_by_id(ranked: Sequence[Any]) -> dict[str, Array]:
    """Halves, quarters and so on of the ids, and their ends. An overflow may lose such a range."""
    if not _are_ids(ranked):
        return {}
    size, by_id = len(ranked), np.argsort(ranked)
    ranges = [
        (size * i // parts, size * (i + 1) // parts)
        for parts in (2, 4, 8, 16, 32, 64)
        for i in range(parts)
    ]
    ranges += [(size * i // 16, size) for i in range(1, 16)]
    return {
        f"ids {ranked[by_id[start]]:,} to {ranked[by_id[stop - 1]]:,}": by_id[start:stop]
        for start, stop in ranges
        if 1 < stop - start < size - 1
    }


def _are_ids(outcomes: Sequence[Any]) -> bool:
    return all(issubclass(kind, int | np.integer) for kind in set(map(type, outcomes)))


def _tally(counts: Any, outcomes: Sequence[Any]) -> Counter[Any]:
    seen, values = outcomes_and_values(counts, "counts")
    if not (np.isfinite(values) & (values >= 0) & (values == np.round(values))).all():
        raise ValueError("counts must be whole numbers, none of them negative")
    if isinstance(seen, range) and isinstance(outcomes, range) and seen != outcomes:
        raise ValueError(f"there are {len(seen)} counts for {len(outcomes)} probabilities")
    if not values.any():
        raise ValueError("there are no draws to check")
    tally = Counter[Any]()
    for i in np.flatnonzero(values).tolist():
        tally[plain(seen[i])] += int(values[i])  # += because equal tensors are different keys
    return tally
