"""Compare what a solution did with the reference, and if it is wrong, with each known mistake."""

import inspect
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from minidecode.homework.ladder import Exercise, chosen
from minidecode.homework.mistakes import OVERWRITES, Function, Mistake, mutants
from minidecode.homework.observe import Observation, observe, plain
from minidecode.homework.probes import Probe
from minidecode.homework.standins import Draws
from minidecode.step import Array
from minidecode.testing import Mismatch, assert_counts_match

Trial = tuple[Probe, Observation]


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
    inputs = {i: _inputs(exercise, trials[i][0]) for i in failed if i < public}
    smallest = min(inputs, key=lambda i: len(inputs[i]), default=failed[0])
    lines = [f"{inputs[smallest]}\n{faults[smallest]}" if inputs else "It fails on a hidden input."]
    mistakes = [*_diagnosis(exercise, trials, trials[smallest])]
    mistakes += [OVERWRITES] * any(seen.get("changed") for seen in observations)
    hints = {mistake.name: mistake.hint for mistake in mistakes}
    lines += [f"mistake: it {name}\nhint: {hint}" for name, hint in hints.items()]
    return Verdict(exercise.name, False, "\n".join(lines), tuple(hints))


def _fault(exercise: Exercise, probe: Probe, seen: Observation) -> str | None:
    """What is wrong with one observation, if anything."""
    with np.errstate(divide="ignore"):
        expected = exercise.reference(*probe)
    if "error" in seen:
        return f"error:\n{seen['error']}"
    if seen["changed"]:
        return "expected: the arrays above, unchanged\nobserved: one of them was written to"
    if isinstance(probe[-1], Draws):
        probabilities = {str(plain(result)): p for result, p in expected.items()}
        return _mismatch(seen["answer"], probabilities, alpha=1e-9)
    if _alike(exercise, probe, seen, {"answer": plain(expected)}):
        return None
    return f"expected: {_shown(plain(expected))}\nobserved: {_shown(seen['answer'])}"


def _diagnosis(exercise: Exercise, trials: list[Trial], failed: Trial) -> Sequence[Mistake]:
    """The fewest known mistakes that, planted together, behave as it did on every probe."""
    (*arguments, last), seen = failed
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


def _alike(exercise: Exercise, probe: Probe, one: Observation, other: Observation) -> bool:
    if isinstance(probe[-1], Draws) and "answer" in one and "answer" in other:
        # Two samples from one distribution both lie close to their pool.
        pool = Counter(one["answer"]) + Counter(other["answer"])
        shares = {result: count / pool.total() for result, count in pool.items()}
        return not any(_mismatch(seen["answer"], shares, alpha=1e-2) for seen in (one, other))
    if isinstance(probe[-1], Draws):
        return "error" in one and "error" in other
    a, b = _view(exercise, probe, one), _view(exercise, probe, other)
    if a is None or b is None:
        return a is b
    return a.shape == b.shape and np.allclose(a, b, rtol=2e-4, atol=2e-4)


def _view(exercise: Exercise, probe: Probe, seen: Observation) -> Array | None:
    """None stands for an error, and for anything that is not even the right kind of answer."""
    try:
        with np.errstate(all="ignore"):
            view = exercise.view(seen["answer"], probe)
    except (LookupError, TypeError, ValueError, OverflowError):
        return None
    return None if np.isnan(view).any() else view


def _mismatch(counts: Any, probabilities: dict[str, float], alpha: float) -> str | None:
    try:
        assert_counts_match(counts, probabilities, alpha=alpha)
    except Mismatch as mismatch:
        return str(mismatch)[:2000]
    return None


def _inputs(exercise: Exercise, probe: Probe) -> str:
    names = (
        [exercise.legend] if exercise.legend else inspect.signature(exercise.solution).parameters
    )
    return "\n".join(f"{name} = {_shown(value)}" for name, value in zip(names, probe))


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return _shown(value.tolist()) + (" in float32" if value.dtype == np.float32 else "")
    if isinstance(value, list):
        return textwrap.shorten(f"[{', '.join(map(_shown, value[:200]))}]", 1500)
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:1500]
