"""Which exercises count and for how much, and the grading of one submission against them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from minidecode.homework import custom, recording, submission
from minidecode.homework.exercise import Exercise
from minidecode.homework.exercises import NAMES, built_in
from minidecode.homework.inputs import Function
from minidecode.homework.judge import TIME_LIMIT, Verdict, judge
from minidecode.homework.observe import observe
from minidecode.homework.packing import unpack
from minidecode.homework.worker import Worker

FILE_NAME = "assignment.json"


@dataclass(frozen=True)
class Assignment:
    points: dict[Exercise, float]
    seed: int = 0  # picks the hidden inputs; 0 means that there are none
    time_limit: float = TIME_LIMIT

    @staticmethod
    def parse(choices: Sequence[str], seed: int = 0, time_limit: float | None = None) -> Assignment:
        """Each choice is EXERCISE or EXERCISE=POINTS. No choices means every built-in exercise."""
        points: dict[Exercise, float] = {}
        for choice in choices or NAMES:
            name, equals, worth = choice.partition("=")
            exercise = _find(name, (), seed)
            if equals and not re.fullmatch(r"\d{1,6}(\.\d+)?|\.\d+", worth):
                raise ValueError(f"{choice}: points must be a number such as 2 or 0.5")
            if any(exercise.name == other.name for other in points):
                raise ValueError(f"{exercise.name} is listed twice")
            points[exercise] = float(worth or 1)
        return Assignment(_in_order(points), seed, time_limit or TIME_LIMIT)

    def only(self, names: Sequence[str]) -> Assignment:
        """These exercises, at the points that they have here, or else at 1."""
        chosen = [_find(name, self.points, self.seed) for name in names]
        return replace(self, points=_in_order({e: self.points.get(e, 1) for e in chosen}))

    def to_json(self) -> str:
        """All that is needed to grade, and no solution: an instructor's exercise is recorded."""
        exercises = [
            {"name": exercise.name, "points": points}
            | ({} if _is_built_in(exercise) else recording.record(exercise, self.seed))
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
            points = {}
            for each in saved["exercises"]:
                exercise = recording.replay(each) if "task" in each else _find(each["name"], (), 0)
                points[exercise] = float(each["points"])
            return Assignment(points, int(saved["seed"]), float(saved["time_limit"]))
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{file} cannot be read ({error}): copy it from the handout") from None

    def grade(self, files: submission.Files) -> list[Verdict]:
        claims, verdicts = submission.locate(files, self.points), []
        with closing(Worker(files)) as worker:
            for exercise in self.points:
                try:
                    path = submission.answer_file(files, exercise.name, claims)
                except ValueError as error:
                    verdicts.append(Verdict(exercise.name, 0, str(error)))
                    continue
                run = partial(worker.run, path)
                verdicts.append(judge(exercise, run, self.seed, self.time_limit))
        return verdicts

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
    print(verdict := judge(task, partial(observe, function)))
    return verdict


def open_work(
    work: Path, names: Sequence[str], time_limit: float | None
) -> tuple[Assignment, submission.Files]:
    """A student's files, and what to grade: `names`, or else the handout, or else what is there."""
    files, assignment = submission.read_path(work), Assignment.beside(work)
    if names or not assignment.points:
        assignment = assignment.only(names or submission.attempted(files))
    if not assignment.points:
        raise ValueError(f"{work} has no exercise files: `minidecode homework start` writes them")
    return replace(assignment, time_limit=time_limit or assignment.time_limit), files


def _find(choice: str, handout: Collection[Exercise], seed: int) -> Exercise:
    """The exercise in a file, or the one with a name. top-p and Top_P.py mean top_p."""
    if custom.is_exercise_file(Path(choice)):
        return custom.load_exercise(Path(choice), seed)
    name = choice.lower().replace("-", "_").removesuffix(".py")
    for exercise in handout:
        if exercise.name.lower() == name:
            return exercise
    if name not in NAMES:
        known = dict.fromkeys([*(exercise.name for exercise in handout), *NAMES])
        raise ValueError(
            f"there is no exercise {choice!r}. Give a .py file that sets EXERCISE, or choose from: "
            + ", ".join(known)
        )
    return built_in(name)


def _is_built_in(exercise: Exercise) -> bool:
    return exercise.name in NAMES and exercise is built_in(exercise.name)


def _in_order(points: dict[Exercise, float]) -> dict[Exercise, float]:
    """The built-in exercises in the order to do them, and then any others."""
    ranks = {name: rank for rank, name in enumerate(NAMES)}
    return dict(sorted(points.items(), key=lambda item: ranks.get(item[0].name, len(ranks))))
