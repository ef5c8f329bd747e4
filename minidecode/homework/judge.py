"""Compare what a function did with the solution, give the marks, and name known mistakes."""

import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from minidecode.escaping import printable
from minidecode.homework.answers import same
from minidecode.homework.exercise import UNCHANGED, Case, Exercise, Mistake, Symptom
from minidecode.homework.feedback import miscounts, what_went_wrong
from minidecode.homework.inputs import Draws, Function
from minidecode.homework.observe import NOT_STARTED, Failure, Observation, Runner, Trial
from minidecode.homework.tracing import first_departure, record_variables
from minidecode.testing import total_variation

TIME_LIMIT = 20.0  # seconds for each exercise
TRACE_SECONDS = 5.0
Observations = dict[Case, Observation]
# The errors from reading an answer of the wrong type or shape.
WRONG_KIND = LookupError, TypeError, ValueError, OverflowError
OVERWRITES = Mistake("overwrites its input", "The caller still needs that array.")


@dataclass(frozen=True)
class Verdict:
    exercise: str
    credit: float  # the share of the exercise's points that was earned, from 0 to 1
    feedback: str = field(default="", repr=False)
    mistakes: tuple[str, ...] = ()  # the names of the known mistakes that it shows
    timed_out: bool = field(default=False, repr=False)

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


def judge(
    exercise: Exercise, run: Runner, seed: int = 0, time_limit: float = TIME_LIMIT
) -> Verdict:
    """Grade one exercise. Every grade, in a notebook, a terminal or Gradescope, comes from here."""
    aspects, shares = exercise.graded_on(seed), exercise.shares(seed)
    lost, paragraphs, named = 0.0, list[str](), list[str]()
    changed = timed_out = False
    passed: Observations = {}
    for aspect in aspects:
        # Half of the time is for the ordinary inputs, and the other aspects share the rest.
        is_ordinary, others = aspect is aspects[0], len(aspects) - 1
        seconds = time_limit / (min(len(aspects), 2) if is_ordinary else 2 * others)
        inputs = [case.inputs for case in aspect.cases]
        outcome = run(Trial(exercise.name, exercise.call, inputs, seconds, is_ordinary))
        if isinstance(outcome, Failure):
            problem = outcome.message
            timed_out |= outcome.timed_out
        else:
            problem, mistakes = _problem(exercise, run, dict(zip(aspect.cases, outcome)), passed)
            named += [mistake.name for mistake in mistakes if mistake.name not in named]
            changed |= any(seen.changed for seen in outcome)
        if problem and is_ordinary:  # nothing else counts: a constant is right on some edge cases
            return Verdict(exercise.name, 0, problem, tuple(named), timed_out)
        if problem:
            lost += shares[aspect.name]
            heading = f"{shares[aspect.name]:.0%} is lost on {aspect.name}. {aspect.about}"
            paragraphs.append(f"{textwrap.fill(heading, 94)}\n{problem}")
    if changed:
        lost += shares[UNCHANGED]
        named.append(OVERWRITES.name)
        paragraphs.append(f"{shares[UNCHANGED]:.0%} is lost on {UNCHANGED}.{_hints([OVERWRITES])}")
    credit = round(1 - lost, 6)
    return Verdict(exercise.name, credit, "\n\n".join(paragraphs), tuple(named), timed_out)


def _problem(
    exercise: Exercise, run: Runner, observed: Observations, passed: Observations
) -> tuple[str, list[Mistake | Symptom]]:
    """What is wrong in one aspect, if anything, and the known mistakes behind it.

    `passed` gathers the cases that went right, which rule out any mistake that would fail them.
    """
    if all(seen.error == NOT_STARTED for seen in observed.values()):
        return NOT_STARTED, []
    public = {case: seen for case, seen in observed.items() if not case.hidden}
    failed = {case: seen for case, seen in public.items() if not is_right(exercise, case, seen)}
    passed |= {case: seen for case, seen in public.items() if case not in failed}
    if not failed:
        right = all(is_right(exercise, case, observed[case]) for case in observed if case.hidden)
        return "" if right else "It fails on a hidden input.", []
    mistakes = _mistakes(exercise, passed | failed, failed)
    case, seen = next(iter(failed.items()))
    parts = what_went_wrong(exercise, case, seen), _diagnosis(exercise, run, case, seen)
    return "\n".join(filter(None, parts)) + _hints(mistakes), mistakes


def _diagnosis(exercise: Exercise, run: Runner, case: Case, seen: Observation) -> str:
    """Where a failure first departs from the solution, if the exercise can tell."""
    with suppress(*WRONG_KIND):
        if exercise.diagnose:
            return exercise.diagnose(seen, case.result(exercise.solution).answer, *case.inputs)
        if exercise.values:
            outcome = run(Trial(exercise.name, record_variables, [case.inputs], TRACE_SECONDS))
            if not isinstance(outcome, Failure):
                return first_departure(exercise.values(*case.inputs), outcome[0].answer)
    return ""


def _hints(mistakes: Sequence[Mistake | Symptom]) -> str:
    return "".join(f"\nmistake: it {each.name}\nhint: {each.hint}" for each in mistakes)


def is_right(exercise: Exercise, case: Case, seen: Observation) -> bool:
    return not seen.error and _alike(exercise, case, seen, case.result(exercise.solution), 1e-9)


def _alike(
    exercise: Exercise, case: Case, seen: Observation, known: Observation, alpha: float
) -> bool:
    """Whether two results match. For counts, `alpha` is the chance of a false mismatch."""
    if seen.error or known.error:  # two failures are alike only if their messages are
        return seen.error.splitlines()[-1:] == known.error.splitlines()[-1:]
    if isinstance(case.inputs[-1], Draws):
        return not miscounts(seen.answer, known.answer, alpha)
    try:
        with np.errstate(all="ignore"):
            return same(*(exercise.compare(each.answer, *case.inputs) for each in (seen, known)))
    except WRONG_KIND:
        return False


def _mistakes(
    exercise: Exercise, observed: Observations, failed: Observations
) -> list[Mistake | Symptom]:
    """The known mistakes for which there is evidence.

    A symptom is evidence by itself. A wrong solution is evidence if the student's gives the very
    same answer wherever it goes wrong, and if no other failure is left unexplained.
    """
    symptoms: list[Mistake | Symptom] = []
    unexplained = set(failed)
    for symptom in exercise.mistakes:
        if isinstance(symptom, Symptom):
            shown = {c for c, seen in failed.items() if re.search(symptom.warning, seen.warnings)}
            symptoms += [symptom] if shown else []
            unexplained -= shown
    observed = {c: seen for c, seen in observed.items() if c in unexplained or c not in failed}

    matches = [
        (mistake, _explained(exercise, version, observed, unexplained))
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


def _explained(
    exercise: Exercise, wrong: Function, observed: Observations, failed: set[Case]
) -> set[Case]:
    """The failures that a wrong solution explains: none, if it fails in any way of its own."""
    explained = set()
    for case in sorted(observed, key=lambda case: case not in failed):
        known = case.result(wrong)
        if _alike(exercise, case, observed[case], known, alpha=1e-3):
            explained.add(case)
        elif not _is_right_too(exercise, case, known):
            return set()
    return explained & failed


def _is_right_too(exercise: Exercise, case: Case, known: Observation) -> bool:
    if isinstance(case.inputs[-1], Draws) and not known.error:
        return total_variation(known.answer, case.result(exercise.solution).answer) < 0.01
    return is_right(exercise, case, known)
