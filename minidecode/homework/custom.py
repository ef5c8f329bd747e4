"""Load an instructor's own exercise, and check that it can be graded fairly from a handout."""

import operator
import runpy
from pathlib import Path

from minidecode.homework.answers import as_distribution, as_given, same
from minidecode.homework.exercise import Exercise
from minidecode.homework.inputs import MIN_DRAWS, Draws
from minidecode.homework.observe import format_error
from minidecode.homework.packing import pack


def is_exercise_file(file: Path) -> bool:
    """False for a student's own top_p.py, whose name stands for the built-in exercise."""
    return file.suffix.lower() == ".py" and file.is_file() and b"Exercise(" in file.read_bytes()


def load_exercise(file: Path, seed: int) -> Exercise:
    try:
        exercise = runpy.run_path(str(file)).get("EXERCISE")
        if not isinstance(exercise, Exercise):
            problem = "it does not set EXERCISE"
        elif not (problem := _flaw(exercise, seed)):
            return exercise
    except (Exception, SystemExit) as error:
        problem = format_error(error)
    raise ValueError(f"{file} is not a usable exercise: {problem}")


def _flaw(exercise: Exercise, seed: int) -> str:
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
        if any(isinstance(x, Draws) and x.count < MIN_DRAWS for each in inputs for x in each):
            return f"{aspect.name} needs {MIN_DRAWS} draws at least, and thousands are better"
        pack(inputs)
    for aspect in exercise.graded_on(seed):
        for case in aspect.cases:
            result, random = case.result(exercise.solution), isinstance(case.inputs[-1], Draws)
            if result.error:
                advice = "\nIt may draw only with rng.choice(n, p=...)." if random else ""
                return f"its solution fails on {aspect.name}:\n{result.error}{advice}"
            if not (random or same(result.answer, result.answer)):
                return f"its solution gives NaN or None on {aspect.name}"
    first, *others = [case.result(exercise.solution).answer for case in aspects[0].cases]
    if not isinstance(first, dict) and all(same(other, first) for other in others):
        return f"{aspects[0].name} all have one answer, so code that ignores its input would pass"
    return ""
