"""Compare what a solution did with the reference, and if it is wrong, with each known mistake."""

import inspect
import textwrap
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from minidecode.homework.ladder import Exercise, chosen, distribution, numbers
from minidecode.homework.mistakes import EXPONENTIATES, OVERWRITES, Function, Mistake, mutants
from minidecode.homework.observe import Observation, observe, plain
from minidecode.homework.probes import Probe
from minidecode.homework.standins import Draws
from minidecode.step import Array
from minidecode.testing import Event, Mismatch, assert_counts_match

Trial = tuple[Probe, Observation]
TOLERANCE = 2e-4
MOST_SHOWN = 30  # numbers of one array


@dataclass(frozen=True)
class Verdict:
    exercise: str
    passed: bool
    feedback: str = field(default="", repr=False)
    mistakes: tuple[str, ...] = ()  # the names of those that the solution behaves like

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        head = f"{'pass' if self.passed else 'FAIL'}  {self.exercise}"
        if "\n" in self.feedback:
            return f"{head}\n{textwrap.indent(self.feedback, ' ' * 6)}\n"
        return f"{head}: {self.feedback}" if self.feedback else head


def check(function: Function, exercise: str | None = None) -> Verdict:
    """Grade a function here and now, as in a notebook, and print the verdict.

    The exercise is the one with the function's name, unless you name another.
    """
    [task] = chosen([exercise or str(getattr(function, "__name__", function))])
    verdict = judge(task, [observe(task, function, probe) for probe in probes_for(task)])
    print(verdict)
    return verdict


def probes_for(exercise: Exercise, seed: int = 0) -> list[Probe]:
    """The public probes, then the hidden ones of a private seed."""
    return exercise.probes(0) + (exercise.probes(seed) if seed else [])


def judge(exercise: Exercise, observations: Sequence[Observation], seed: int = 0) -> Verdict:
    trials = list(zip(probes_for(exercise, seed), observations, strict=True))
    faults = [_fault(exercise, *trial) for trial in trials]
    failed = [i for i, fault in enumerate(faults) if fault]
    if not failed:
        return Verdict(exercise.name, passed=True)
    if all(seen.get("error") == "not started" for seen in observations):
        return Verdict(exercise.name, False, "not started")

    public = len(exercise.probes(0))
    shown = [i for i in failed if i < public]
    smallest = min(shown, key=lambda i: len(repr(trials[i][0])), default=failed[0])
    lines = [_inputs(exercise, trials[smallest][0]), faults[smallest]]
    lines = lines if shown else ["It fails on a hidden input."]
    mistakes = [] if exercise.is_bug_hunt else [*_diagnosis(exercise, trials, smallest)]
    if exercise.view is distribution and not mistakes:
        mistakes = _diagnosis_of_logarithms(exercise, trials, failed)
    mistakes += [OVERWRITES] * any(seen.get("changed") for seen in observations)
    hints = {mistake.name: mistake.hint for mistake in mistakes}
    lines += [f"mistake: it {name}\nhint: {hint}" for name, hint in hints.items()]
    return Verdict(exercise.name, False, "\n".join(lines), tuple(hints))


def _fault(exercise: Exercise, probe: Probe, seen: Observation) -> str:
    """What is wrong with one observation, if anything."""
    with np.errstate(divide="ignore"):
        expected = exercise.reference(*probe)
    if "error" in seen:
        return f"error:\n{seen['error']}"
    if seen["changed"]:
        return "expected: the arrays above, unchanged\nobserved: one of them was written to"
    if isinstance(probe[-1], Draws):
        probabilities = {str(plain(result)): p for result, p in expected.items()}
        return _miscounted(_failures(seen["answer"], probabilities, alpha=1e-9))
    if _alike(exercise, probe, seen, {"answer": plain(expected)}):
        return ""
    return _difference(exercise, plain(expected), seen["answer"])


def _diagnosis(exercise: Exercise, trials: list[Trial], first: int) -> Sequence[Mistake]:
    """The fewest known mistakes that, planted together, behave as it did on every probe."""
    (*arguments, last), seen = failed = trials[first]
    if isinstance(last, Draws):  # a few draws rule out most mistakes, and pairs would be slow
        at_once, failed = 1, ((*arguments, replace(last, count=300)), seen)
    elif any(_view(exercise, *trial) is not None for trial in trials):
        at_once = 3
    else:
        return []  # all broken functions are alike
    for mistakes, mutant in mutants(exercise.solution, at_once):
        if all(
            _alike(exercise, probe, seen, observe(exercise, mutant, probe, own=False))
            for probe, seen in [failed, *trials]
        ):
            return mistakes
    return []


def _diagnosis_of_logarithms(
    exercise: Exercise, trials: list[Trial], failed: list[int]
) -> list[Mistake]:
    """If a filter returned weights, however scaled, their logarithms are the logits it meant."""
    meant = list(trials)
    for i in failed:
        probe, seen = trials[i]
        if (weights := _array(seen.get("answer"))).size and (weights >= 0).all():
            with np.errstate(divide="ignore"):
                meant[i] = probe, {"answer": np.log(weights), "changed": False}
    if all(meant[i] is trials[i] for i in failed):
        return []
    left = [i for i in failed if _fault(exercise, *meant[i])]
    others = _diagnosis(exercise, meant, left[0]) if left and not exercise.is_bug_hunt else []
    return [EXPONENTIATES, *others] if others or not left else []


def _alike(exercise: Exercise, probe: Probe, one: Observation, other: Observation) -> bool:
    if isinstance(probe[-1], Draws) and "answer" in one and "answer" in other:
        # Two samples from one distribution both lie close to their pool.
        pool = Counter(one["answer"]) + Counter(other["answer"])
        shares = {result: count / pool.total() for result, count in pool.items()}
        return not any(_failures(seen["answer"], shares, alpha=1e-2) for seen in (one, other))
    if isinstance(probe[-1], Draws):
        return "error" in one and "error" in other
    a, b = _view(exercise, probe, one), _view(exercise, probe, other)
    if a is None or b is None:
        return a is b
    return a.shape == b.shape and np.allclose(a, b, TOLERANCE, TOLERANCE)


def _view(exercise: Exercise, probe: Probe, seen: Observation) -> Array | None:
    """None stands for an error, and for anything that is not even the right kind of answer."""
    try:
        with np.errstate(all="ignore"):
            view = exercise.view(seen["answer"], probe)
    except (LookupError, TypeError, ValueError, OverflowError):
        return None
    return None if np.isnan(view).any() else view


def _failures(counts: Any, probabilities: dict[str, float], alpha: float) -> list[Event]:
    try:
        return assert_counts_match(counts, probabilities, alpha=alpha).failures
    except Mismatch as mismatch:
        return mismatch.report.failures


def _miscounted(failures: list[Event]) -> str:
    """Single results, the impossible first. Only if none is off by itself, a group of them."""
    singles = sorted((e for e in failures if len(e.outcomes) == 1), key=lambda e: e.expected > 0)
    return "\n".join(
        f"result {' or '.join(event.outcomes)[:200]}: expected about {event.expected:,.0f} times, "
        f"observed {event.observed:,}"
        for event in singles[:4] or failures[:1]
    )


def _difference(exercise: Exercise, expected: Any, observed: Any) -> str:
    a, b, where = _array(expected), _array(observed), ""
    if exercise.view is numbers and a.shape == b.shape and a.size > MOST_SHOWN // 2:
        index = np.argwhere(~np.isclose(b, a, TOLERANCE, TOLERANCE))[0].tolist()
        expected, observed = a[*index], b[*index]
        where = f"The result has the right shape, {a.shape}, and first differs at {index}.\n"
    return f"{where}expected: {_shown(expected)}\nobserved: {_shown(observed)}"


def _inputs(exercise: Exercise, probe: Probe) -> str:
    names = inspect.signature(exercise.solution).parameters
    template = exercise.legend or "\n".join(f"{name} = {{}}" for name in names)
    return template.format(*map(_shown, probe))


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return _shown(value.tolist()) + (" in float32" if value.dtype == np.float32 else "")
    if (array := _array(value)).size > MOST_SHOWN and isinstance(value, list):
        return f"an array {array.shape} that starts {_shown(array.flat[:4])}"
    if isinstance(value, list):
        return textwrap.shorten(f"[{', '.join(map(_shown, value[:200]))}]", 500)
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:1500]


def _array(value: Any) -> Array:
    """Empty, unless the value is numbers in a regular shape."""
    with suppress(TypeError, ValueError, OverflowError):
        return np.array(value, dtype=float)
    return np.empty(0)
