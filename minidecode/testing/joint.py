"""Draws that are each right can still be wrong together. These tests count whole tuples."""

import math
from collections import Counter
from itertools import product
from typing import Any

from minidecode.testing.frequencies import (
    Distribution,
    Draw,
    Report,
    assert_counts_match,
    drawn,
    probabilities,
)

MOST_TUPLES = 300_000


def assert_independent(
    draw: Draw, *expected: Distribution, draws: int = 20_000, alpha: float = 1e-9, seed: int = 0
) -> Report:
    """Check that draw(rng, n) returns n tuples whose item i follows expected[i], independently.

    The items might be the rows of a batch, or successive steps: one uniform used twice fails here.
    """
    if len(expected) < 2:
        raise ValueError("independence needs a distribution for each of two or more items")
    marginals = [_possible(each) for each in expected]
    _require_room(math.prod(map(len, marginals)))
    joint = {
        outcomes: math.prod(each[outcome] for each, outcome in zip(marginals, outcomes))
        for outcomes in product(*marginals)
    }
    return assert_counts_match(Counter(_tuples(draw, draws, seed)), joint, alpha=alpha)


def assert_without_replacement(
    draw: Draw, expected: Distribution, *, draws: int = 20_000, alpha: float = 1e-9, seed: int = 0
) -> Report:
    """Check that draw(rng, n) returns n tuples, each drawn in order without replacement.

    The pair (i, j) has probability p_i * p_j / (1 - p_i), and so on. Items are counted as far as
    their orderings can be listed. Later ones need only be possible and distinct.
    """
    probs, samples = _possible(expected), _tuples(draw, draws, seed)
    if (length := max(map(len, samples))) < 2:
        raise ValueError("each outcome must hold two items or more")
    depth = min(length, len(probs))
    while depth > 2 and math.perm(len(probs), depth) > MOST_TUPLES // 10:
        depth -= 1
    _require_room(math.perm(len(probs), depth))

    joint: dict[tuple[Any, ...], float] = {(): 1.0}
    for _ in range(depth):
        joint = {
            (*taken, outcome): mass * p
            for taken, mass in joint.items()
            for outcome, p in _without(probs, taken).items()
        }
    # A faulty tuple is counted whole, and so is reported as an impossible outcome.
    counts = Counter(s[:depth] if len(probs.keys() & s) == length else s for s in samples)
    if short := [s for s in samples if len(s) < length]:
        raise AssertionError(f"{short[0]} has fewer items than the others, which have {length}")
    return assert_counts_match(counts, joint, alpha=alpha)


def _without(probs: dict[Any, float], taken: tuple[Any, ...]) -> dict[Any, float]:
    left = {outcome: p for outcome, p in probs.items() if outcome not in taken}
    total = math.fsum(left.values())  # 1 - p would lose a tiny remainder
    return {outcome: p / total for outcome, p in left.items()}


def _possible(distribution: Distribution) -> dict[Any, float]:
    outcomes, probs = probabilities(distribution)
    return {outcome: p for outcome, p in zip(outcomes, probs.tolist()) if p}


def _tuples(draw: Draw, draws: int, seed: int) -> list[tuple[Any, ...]]:
    samples = drawn(draw, draws, seed)
    if not all(isinstance(sample, tuple) for sample in samples):
        raise ValueError("each outcome must be a sequence of items, such as a row of an array")
    return samples


def _require_room(tuples: int) -> None:
    if tuples > MOST_TUPLES:
        raise ValueError(
            f"{tuples:,} tuples are possible, and the limit is {MOST_TUPLES:,}: "
            "use fewer items or a smaller vocabulary"
        )
