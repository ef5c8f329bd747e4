"""Which exercises count and for how much, and the grading of one submission against them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from minidecode.homework import handin, ladder, recording
from minidecode.homework.child import OUT_OF_TIME, Job, run_jobs
from minidecode.homework.compare import unpack
from minidecode.homework.exercise import Exercise
from minidecode.homework.exercises import LADDER
from minidecode.homework.inputs import Function
from minidecode.homework.judge import Outcome, Verdict, judge
from minidecode.homework.observe import observe

FILE_NAME = "assignment.json"
TIME_LIMIT = 20.0  # seconds for each exercise


@dataclass(frozen=True)
class Assignment:
    points: dict[Exercise, float]
    seed: int = 0  # picks the hidden inputs; 0 means that there are none
    time_limit: float = TIME_LIMIT

    @staticmethod
    def parse(choices: Sequence[str], seed: int = 0, time_limit: float | None = None) -> Assignment:
        """Each choice is EXERCISE or EXERCISE=POINTS. No choices means the whole ladder."""
        points: dict[Exercise, float] = {}
        for choice in choices or LADDER:
            name, equals, worth = choice.partition("=")
            exercise = ladder.find(name)
            if equals and not re.fullmatch(r"\d{1,6}(\.\d+)?|\.\d+", worth):
                raise ValueError(f"{choice}: points must be a number such as 2 or 0.5")
            if any(exercise.name == other.name for other in points):
                raise ValueError(f"{exercise.name} is listed twice")
            if not ladder.is_built_in(exercise) and (flaw := ladder.unsolved(exercise, seed)):
                raise ValueError(f"{name} is not a usable exercise: {flaw}")
            points[exercise] = float(worth or 1)
        points = {exercise: points[exercise] for exercise in ladder.in_order(points)}
        return Assignment(points, seed, time_limit or TIME_LIMIT)

    def only(self, names: Sequence[str]) -> Assignment:
        """These exercises, at the points that they have here, or else at 1."""
        own = {exercise.name: exercise for exercise in self.points}
        chosen = ladder.in_order({ladder.find(name, own): None for name in names})
        return replace(self, points={exercise: self.points.get(exercise, 1) for exercise in chosen})

    def to_json(self) -> str:
        """All that is needed to grade, and no solution: an instructor's exercise is recorded."""
        exercises = [
            {"name": exercise.name, "points": points}
            | ({} if ladder.is_built_in(exercise) else recording.record(exercise, self.seed))
            for exercise, points in self.points.items()
        ]
        settings = {"format": 1, "seed": self.seed, "time_limit": self.time_limit}
        return json.dumps(settings | {"exercises": exercises})

    @staticmethod
    def beside(work: Path) -> Assignment:
        """The assignment that came with a handout. Without a handout, it has no exercises."""
        file = (work if work.is_dir() else work.parent) / FILE_NAME
        return Assignment.load(file) if file.is_file() else Assignment({})

    @staticmethod
    def load(file: Path) -> Assignment:
        try:
            saved = json.loads(file.read_bytes(), object_hook=unpack)
            points = {
                recording.replay(e) if "task" in e else ladder.find(e["name"]): float(e["points"])
                for e in saved["exercises"]
            }
            return Assignment(points, int(saved["seed"]), float(saved["time_limit"]))
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{file} cannot be read ({error}): copy it from the handout") from None

    def grade(self, files: handin.Files) -> list[Verdict]:
        """The verdicts of `check`, `grade` and Gradescope all come from here."""
        claims = handin.locate(files, self.points)
        outcomes: dict[str, list[Outcome]] = {exercise.name: [] for exercise in self.points}
        jobs: list[Job] = []
        for exercise in self.points:
            try:
                jobs += self.jobs(exercise, handin.answer_file(files, exercise.name, claims))
            except ValueError as error:
                outcomes[exercise.name].append(str(error))
        for job, outcome in run_jobs(files, jobs):
            outcomes[job.exercise].append(outcome)
        return [judge(exercise, outcomes[exercise.name], self.seed) for exercise in self.points]

    def jobs(self, exercise: Exercise, path: str) -> Iterator[Job]:
        """Half of the time is for the ordinary inputs, and the other aspects share the rest."""
        first, *others = aspects = exercise.graded_on(self.seed)
        for aspect in aspects:
            parts = 1 if not others else 2 if aspect is first else 2 * len(others)
            cases, seconds = [case.inputs for case in aspect.cases], self.time_limit / parts
            yield Job(exercise.name, path, exercise.call, cases, aspect is first, seconds)

    def grade_patiently(self, files: handin.Files) -> list[Verdict]:
        """A computer that was busy or asleep makes right answers late too, so they get a retry."""
        verdicts = dict(zip(self.points, self.grade(files)))
        if late := [e for e, verdict in verdicts.items() if OUT_OF_TIME in verdict.feedback]:
            verdicts |= zip(late, replace(self, points=dict.fromkeys(late, 0)).grade(files))
        return list(verdicts.values())

    def marks(self, verdicts: Sequence[Verdict]) -> list[float]:
        return [round(points * v.credit, 6) for points, v in zip(self.points.values(), verdicts)]

    def summary(self, verdicts: Sequence[Verdict]) -> str:
        earned, most = math.fsum(self.marks(verdicts)), math.fsum(self.points.values())
        return f"{earned:.10g} of {most:.10g} points"


def check(function: Function, exercise: str | None = None, handout: str | Path = ".") -> Verdict:
    """Grade a function here and now, as in a notebook, and print the verdict.

    The exercise is the one with the function's name, unless you name another. An instructor's own
    exercises are looked for in the folder `handout`.
    """
    name = exercise or str(getattr(function, "__name__", function))
    [task] = Assignment.beside(Path(handout)).only([name]).points
    outcomes = [
        observe(function, task.name, task.call, [case.inputs for case in aspect.cases], not number)
        for number, aspect in enumerate(task.graded_on(0))
    ]
    print(verdict := judge(task, outcomes))
    return verdict
