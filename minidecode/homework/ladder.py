"""Find an exercise: a built-in one by its name, or an instructor's own by its file."""

import importlib
import operator
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path

from minidecode.homework.compare import as_distribution, as_given, pack, same
from minidecode.homework.exercise import Exercise
from minidecode.homework.exercises import LADDER
from minidecode.homework.inputs import FEWEST_DRAWS, Draws
from minidecode.homework.observe import described


def built_in(name: str) -> Exercise:
    return importlib.import_module(f"minidecode.homework.exercises.{name}").EXERCISE


def is_built_in(exercise: Exercise) -> bool:
    return exercise.name in LADDER and exercise is built_in(exercise.name)


def in_order(exercises: Iterable[Exercise]) -> list[Exercise]:
    """The ladder's exercises in its order, and then any others."""
    return sorted(exercises, key=lambda e: (*LADDER, e.name).index(e.name))


def _is_exercise_file(choice: str) -> bool:
    """A student's own top_p.py is not one: there, the name stands for the built-in exercise."""
    file = Path(choice)
    return file.suffix == ".py" and file.is_file() and b"Exercise(" in file.read_bytes()


def find(choice: str, handout: Mapping[str, Exercise] | None = None) -> Exercise:
    """The exercise in a file, or the one with a name. top-p and Top_P.py mean top_p."""
    if _is_exercise_file(choice):
        return from_file(Path(choice))
    name = choice.lower().replace("-", "_").removesuffix(".py")
    for exercise in (handout or {}).values():
        if exercise.name.lower() == name:
            return exercise
    if name not in LADDER:
        raise ValueError(
            f"there is no exercise {choice!r}. Give a .py file that sets EXERCISE, or choose from: "
            + ", ".join(dict.fromkeys([*(handout or {}), *LADDER]))
        )
    return built_in(name)


def from_file(file: Path) -> Exercise:
    try:
        exercise = runpy.run_path(str(file)).get("EXERCISE")
        problem = _flaw(exercise) if isinstance(exercise, Exercise) else "it does not set EXERCISE"
    except Exception as error:
        problem = described(error)
    if problem:
        raise ValueError(f"{file} is not a usable exercise: {problem}")
    return exercise  # type: ignore[return-value]


def _flaw(exercise: Exercise) -> str:
    """What would stop an instructor's exercise from being graded fairly, or from a handout."""
    if not (exercise.task and exercise.name.isidentifier() and exercise.aspects):
        return "it needs a solution with a name and a docstring, and at least one aspect"
    if exercise.compare not in (as_given, as_distribution) or exercise.call is not operator.call:
        return "a handout holds no code, so `compare` can only be as_distribution, and `call` unset"
    aspects = exercise.graded_on(0)
    if len({aspect.name for aspect in aspects}) < len(aspects):
        return "each aspect needs a name of its own"
    for aspect in aspects:
        inputs = [case.inputs for case in aspect.cases]
        count = len(exercise.parameters)
        if not inputs or any(type(each) is not tuple or len(each) != count for each in inputs):
            return f"{aspect.name} must yield tuples of ({', '.join(exercise.parameters)},)"
        if any(isinstance(x, Draws) and x.count < FEWEST_DRAWS for each in inputs for x in each):
            return f"{aspect.name} needs {FEWEST_DRAWS} draws at least, and thousands are better"
        pack(inputs)
    if flaw := unsolved(exercise, seed=0):
        return flaw
    first, *others = [case.result(exercise.solution).answer for case in aspects[0].cases]
    if not isinstance(first, dict) and all(same(other, first) for other in others):
        return f"{aspects[0].name} all have one answer, so code that ignores its input would pass"
    return ""


def unsolved(exercise: Exercise, seed: int) -> str:
    """Why the exercise's own solution has no usable answer to some input, if it has not."""
    for aspect in exercise.graded_on(seed):
        for case in aspect.cases:
            result, random = case.result(exercise.solution), isinstance(case.inputs[-1], Draws)
            if result.error:
                advice = "\nA random solution may draw only with rng.choice(n, p=...)." * random
                return f"its solution fails on {aspect.name}:\n{result.error}{advice}"
            if not (random or same(result.answer, result.answer)):
                return f"its solution gives NaN or None on {aspect.name}"
    return ""
