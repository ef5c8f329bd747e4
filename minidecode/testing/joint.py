"""Draws that are each right can still be wrong together. These tests count tuples of draws.

A vocabulary has too many pairs to count one by one. So outcomes are also put into a few groups, by
rank and by id, and the pairs of groups are counted. Each table of counts gets an equal share of
alpha.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from minidecode.testing.frequencies import compare, verdict
from minidecode.testing.inputs import (
    Distribution,
    DrawFunction,
    drawn,
    possible,
    probabilities,
    require_alpha,
)
from minidecode.testing.reports import Event, Mismatch, Report

MAX_TUPLES = 30_000  # whole tuples are counted one by one while there are no more than this
GROUPS = 12
Sample = tuple[Any, ...]
Table = tuple[str, Counter[Any], dict[Any, float]]  # a title, counts, and their probabilities


def assert_independent(
    draw: DrawFunction,
    *expected: Distribution,
    draws: int = 20_000,
    alpha: float = 1e-9,
    seed: int = 0,
) -> Report:
    """Check that draw(rng, n) returns n tuples whose item i follows expected[i], independently.

    The items might be the rows of a batch, or successive steps: one uniform used twice fails here.
    """
    if len(expected) < 2:
        raise ValueError("independence needs a distribution for each of two or more items")
    require_alpha(alpha)
    marginals = [possible(*probabilities(each)) for each in expected]
    samples = _tuples(draw, draws, seed)
    # A tuple of the wrong length, or with an impossible item, fails before anything is grouped.
    for sample in samples:
        if len(sample) != len(marginals) or not all(map(dict.__contains__, marginals, sample)):
            raise _impossible(sample, samples, alpha)
    return _check(list(_independent_tables(marginals, samples)), alpha)


def _independent_tables(
    marginals: Sequence[dict[Any, float]], samples: Sequence[Sample]
) -> Iterator[Table]:
    items, columns = range(len(marginals)), list(zip(*samples))

    def table(title: str, chosen: Sequence[int], groups: Sequence[dict[Any, Any]]) -> Table:
        """Independence means that the probability of a tuple of groups is the product of theirs."""
        masses = [_masses(marginals[i], groups[i]) for i in chosen]
        joint = {
            names: math.prod(map(dict.__getitem__, masses, names)) for names in product(*masses)
        }
        return title, Counter(zip(*(map(groups[i].get, columns[i]) for i in chosen))), joint

    if math.prod(map(len, marginals)) <= MAX_TUPLES:
        yield table("", items, [{outcome: outcome for outcome in each} for each in marginals])
    elif (count := min(GROUPS, int(MAX_TUPLES ** (1 / len(items))))) > 1 and len(items) > 2:
        yield table("all items", items, [_grouped(each, "rank", count) for each in marginals])
    for i in items:
        yield f"item {i + 1}", Counter(columns[i]), marginals[i]
    groupings = [[_grouped(each, by, GROUPS) for each in marginals] for by in ("rank", "index")]
    for i, j in combinations(items, 2):
        title = f"items {i + 1} and {j + 1}"
        equal = min(1.0, math.fsum(p * marginals[j].get(x, 0) for x, p in marginals[i].items()))
        tally = Counter("equal" if a == b else "unequal" for a, b in zip(columns[i], columns[j]))
        yield title, tally, {"equal": equal, "unequal": max(1 - equal, 1e-300)}
        for groups in groupings:
            yield table(title, (i, j), groups)


def assert_without_replacement(
    draw: DrawFunction,
    expected: Distribution,
    *,
    draws: int = 20_000,
    alpha: float = 1e-9,
    seed: int = 0,
) -> Report:
    """Check that draw(rng, n) returns n tuples, each drawn in order without replacement.

    The pair (i, j) has probability p_i * p_j / (1 - p_i), and so on. The first two items are always
    counted, and more while their orderings can be listed. The rest must be possible and distinct.
    """
    require_alpha(alpha)
    probs, samples = possible(*probabilities(expected)), _tuples(draw, draws, seed)
    if (length := max(map(len, samples))) < 2:
        raise ValueError("each outcome must hold two items or more")
    for sample in samples:
        if len(sample) < length:
            raise AssertionError(f"{sample} has fewer items than the others, which have {length}")
        if len(probs.keys() & sample) < length:
            raise _impossible(sample, samples, alpha)

    depth = 0
    joint: dict[Sample, float] = {(): 1.0}
    while depth < length and math.perm(len(probs), depth + 1) <= MAX_TUPLES:
        joint = {
            (*taken, outcome): mass * p
            for taken, mass in joint.items()
            for outcome, p in _without(probs, taken).items()
        }
        depth += 1
    if depth >= 2:
        return _check([("", Counter(sample[:depth] for sample in samples), joint)], alpha)
    return _check(list(_tables_of_first_two(probs, samples)), alpha)


def _tables_of_first_two(probs: dict[Any, float], samples: Sequence[Sample]) -> Iterator[Table]:
    yield "item 1", Counter(sample[0] for sample in samples), probs
    p = np.array(list(probs.values()))
    for by in ("rank", "index"):
        groups = _grouped(probs, by, GROUPS)
        names, group = np.unique([groups[outcome] for outcome in probs], return_inverse=True)
        member = group[:, None] == np.arange(len(names))  # (outcomes, groups)
        left = p @ member - p[:, None] * member  # each group's mass, once outcome i is taken
        best = p.argmax()  # if it is all but certain, that subtraction loses the tiny remainder
        left[best] = np.delete(p, best) @ np.delete(member, best, axis=0)
        joint = (p[:, None] * member).T @ (left / left.sum(axis=1, keepdims=True))
        tally = Counter((groups[sample[0]], groups[sample[1]]) for sample in samples)
        yield "items 1 and 2", tally, dict(zip(product(names.tolist(), repeat=2), joint.flat))


def _without(probs: dict[Any, float], taken: Sample) -> dict[Any, float]:
    left = {outcome: p for outcome, p in probs.items() if outcome not in taken}
    total = math.fsum(left.values())  # 1 - p would lose a tiny remainder
    return {outcome: p / total for outcome, p in left.items()}


def _grouped(probs: dict[Any, float], by: str, count: int) -> dict[Any, str]:
    """The name of each outcome's group: a run, by "rank" or "index", of about 1 / count in mass."""
    outcomes = sorted(probs, key=probs.__getitem__, reverse=True) if by == "rank" else list(probs)
    p = np.array([probs[outcome] for outcome in outcomes])
    group = np.minimum((p.cumsum() - p) * count, count - 1).astype(int)
    starts = np.unique(group, return_index=True)[1].tolist()
    names: dict[Any, str] = {}
    for start, stop in zip(starts, [*starts[1:], len(outcomes)]):
        first, last = (start + 1, stop) if by == "rank" else (outcomes[start], outcomes[stop - 1])
        name = f"{'ranks ' if by == 'rank' else ''}{first!r} to {last!r}"
        names |= dict.fromkeys(outcomes[start:stop], name)
    return names


def _masses(probs: dict[Any, float], groups: dict[Any, Any]) -> dict[Any, float]:
    masses = dict.fromkeys(groups.values(), 0.0)
    for outcome, p in probs.items():
        masses[groups[outcome]] += p
    return masses


def _check(tables: Sequence[Table], alpha: float) -> Report:
    reports, events = [], []
    for title, tally, probs in tables:
        report = compare(tally, {x: p for x, p in probs.items() if p}, alpha / len(tables))
        events += [replace(e, name=f"{title}, {e.name}") if title else e for e in report.events]
        reports.append(report)
    means = [report.mean_logprob for report in reports]
    failed_mean = next((mean for mean in means if mean and not mean.passed), None)
    return verdict(Report(reports[0].draws, alpha, events, failed_mean))


def _impossible(sample: Sample, samples: list[Sample], alpha: float) -> Mismatch:
    event = Event(f"impossible outcome {sample!r}", [sample], 0.0, samples.count(sample), 0, 0)
    return Mismatch(Report(len(samples), alpha, [event]))


def _tuples(draw: DrawFunction, draws: int, seed: int) -> list[Sample]:
    samples = drawn(draw, draws, seed)
    if not all(isinstance(sample, tuple) for sample in samples):
        raise ValueError("each outcome must be a sequence of items, such as a row of an array")
    return samples
