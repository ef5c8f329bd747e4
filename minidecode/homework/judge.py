"""Compare what a function did with the solution, give the marks, and name known mistakes."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minidecode.escaping import printable
from minidecode.homework.compare import same
from minidecode.homework.exercise import UNCHANGED, Aspect, Case, Exercise, Mistake, Symptom
from minidecode.homework.feedback import miscounts, what_went_wrong
from minidecode.homework.inputs import Draws, Function
from minidecode.homework.observe import NOT_STARTED, Observation
from minidecode.testing import total_variation

# What came of one aspect: an observation for each of its cases, or why there are none.
Outcome = Sequence[Observation] | str
Trials = dict[Case, Observation]
# What comes of reading an answer that is not even the right kind of thing.
WRONG_KIND = LookupError, TypeError, ValueError, OverflowError
OVERWRITES = Mistake("overwrites its input", "The caller still needs that array.")


@dataclass(frozen=True)
class Verdict:
    exercise: str
    credit: float  # the share of the exercise's points that was earned, from 0 to 1
    feedback: str = field(default="", repr=False)
    mistakes: tuple[str, ...] = ()  # the names of the known mistakes that it shows

    def __post_init__(self) -> None:
        object.__setattr__(self, "feedback", printable(self.feedback))

    @property
    def passed(self) -> bool:
        return self.credit == 1

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        head = f"{'pass' if self.passed else 'FAIL'}  {self.exercise}"
        if 0 < self.credit < 1:
            head = f"PART  {self.exercise} ({self.credit:.0%})"
        if "\n" in self.feedback:
            return f"{head}\n{textwrap.indent(self.feedback, ' ' * 6)}\n"
        return f"{head}: {self.feedback}" if self.feedback else head


def judge(exercise: Exercise, outcomes: Sequence[Outcome], seed: int = 0) -> Verdict:
    """Nothing counts until the ordinary inputs pass: a constant is right on some edge cases."""
    aspects, shares = exercise.graded_on(seed), exercise.shares(seed)
    lost, paragraphs, named = 0.0, [], list[Mistake | Symptom]()
    passed: Trials = {}
    for aspect, outcome in zip(aspects, outcomes):
        problem, mistakes = _problem(exercise, aspect, outcome, passed)
        if problem and aspect is aspects[0]:
            return Verdict(exercise.name, 0, problem, tuple(each.name for each in mistakes))
        if problem:
            lost, named = lost + shares[aspect.name], named + mistakes
            heading = f"{shares[aspect.name]:.0%} is lost on {aspect.name}. {aspect.about}"
            paragraphs.append(f"{textwrap.fill(heading, 94)}\n{problem}")
    if any(seen.changed for each in outcomes if not isinstance(each, str) for seen in each):
        lost, named = lost + shares[UNCHANGED], [*named, OVERWRITES]
        paragraphs.append(f"{shares[UNCHANGED]:.0%} is lost on {UNCHANGED}.{_hints([OVERWRITES])}")
    names = tuple(dict.fromkeys(each.name for each in named))
    return Verdict(exercise.name, round(1 - lost, 6), "\n\n".join(paragraphs), names)


def _problem(
    exercise: Exercise, aspect: Aspect, outcome: Outcome, passed: Trials
) -> tuple[str, list[Mistake | Symptom]]:
    """What is wrong in one aspect, if anything, and the known mistakes behind it.

    `passed` gathers the cases that went right, which rule out any mistake that would fail them.
    """
    if isinstance(outcome, str):
        return outcome, []
    if all(seen.error == NOT_STARTED for seen in outcome):
        return NOT_STARTED, []
    trials = dict(zip(aspect.cases, outcome, strict=True))
    public = {case: seen for case, seen in trials.items() if not case.hidden}
    failed = {case: seen for case, seen in public.items() if not is_right(exercise, case, seen)}
    passed |= {case: seen for case, seen in public.items() if case not in failed}
    if not failed:
        right = all(is_right(exercise, case, trials[case]) for case in trials if case.hidden)
        return "" if right else "It fails on a hidden input.", []
    mistakes = _mistakes(exercise, passed | failed, failed)
    return what_went_wrong(exercise, *next(iter(failed.items()))) + _hints(mistakes), mistakes


def _hints(mistakes: Sequence[Mistake | Symptom]) -> str:
    return "".join(f"\nmistake: it {each.name}\nhint: {each.hint}" for each in mistakes)


def is_right(exercise: Exercise, case: Case, seen: Observation) -> bool:
    return not seen.error and _alike(exercise, case, seen, case.result(exercise.solution), 1e-9)


def _alike(
    exercise: Exercise, case: Case, seen: Observation, known: Observation, alpha: float
) -> bool:
    """Did it do as a known function does? A random one that does is missed with chance `alpha`."""
    if seen.error or known.error:  # two failures are alike only if their messages are
        return seen.error.splitlines()[-1:] == known.error.splitlines()[-1:]
    if isinstance(case.inputs[-1], Draws):
        return not miscounts(seen.answer, known.answer, alpha)
    try:
        with np.errstate(all="ignore"):
            return same(*(exercise.compare(each.answer, *case.inputs) for each in (seen, known)))
    except WRONG_KIND:
        return False


def _mistakes(exercise: Exercise, trials: Trials, failed: Trials) -> list[Mistake | Symptom]:
    """The known mistakes for which there is evidence.

    A symptom is evidence by itself. A wrong solution is evidence if the student's gives the very
    same answer wherever it goes wrong, and if no other failure is left unexplained.
    """
    symptoms: list[Mistake | Symptom] = []
    unexplained = set(failed)
    for symptom in exercise.mistakes:
        if isinstance(symptom, Symptom):
            shown = {c for c, seen in failed.items() if _shows(exercise, symptom, c, seen)}
            symptoms += [symptom] if shown else []
            unexplained -= shown
    trials = {c: seen for c, seen in trials.items() if c in unexplained or c not in failed}

    matches = [
        (mistake, _explained(exercise, version, trials, unexplained))
        for mistake in exercise.mistakes
        if isinstance(mistake, Mistake)
        for version in mistake.versions
    ]
    mistakes: list[Mistake | Symptom] = []
    for mistake, cases in sorted(matches, key=lambda match: -len(match[1])):
        if cases & unexplained and mistake not in mistakes:
            mistakes.append(mistake)
        unexplained -= cases
    return symptoms if unexplained else mistakes + symptoms


def _shows(exercise: Exercise, symptom: Symptom, case: Case, seen: Observation) -> Any:
    try:
        with np.errstate(all="ignore"):
            return bool(symptom.shows(seen, case.result(exercise.solution).answer, *case.inputs))
    except WRONG_KIND:
        return False


def _explained(exercise: Exercise, wrong: Function, trials: Trials, failed: set[Case]) -> set[Case]:
    """The failures that a wrong solution explains: none, if it fails in any way of its own."""
    explained = set()
    for case in sorted(trials, key=lambda case: case not in failed):
        known = case.result(wrong)
        if _alike(exercise, case, trials[case], known, alpha=1e-3):
            explained.add(case)
        elif not _is_right_too(exercise, case, known):
            return set()
    return explained & failed


def _is_right_too(exercise: Exercise, case: Case, known: Observation) -> bool:
    if isinstance(case.inputs[-1], Draws) and not known.error:
        return total_variation(known.answer, case.result(exercise.solution).answer) < 0.01
    return is_right(exercise, case, known)
