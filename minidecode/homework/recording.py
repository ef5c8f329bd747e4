"""Hand out an instructor's exercise without its code.

A recording holds the inputs, and what the solution and each known mistake made of them. Replayed,
it is an exercise like any other, except that its functions never need to run.
"""

import inspect
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from minidecode.homework.answers import as_distribution, as_given
from minidecode.homework.exercise import Aspect, Case, Exercise, Mistake
from minidecode.homework.inputs import Function
from minidecode.homework.observe import Observation
from minidecode.homework.packing import pack


def record(exercise: Exercise, seed: int) -> dict[str, Any]:
    aspects = exercise.graded_on(seed)
    cases = [case for aspect in aspects for case in aspect.cases]

    def answers(function: Function) -> list[Any]:
        """Of an error, only its last line: the others quote the instructor's code."""
        results = [case.result(function) for case in cases]
        return [pack([r.answer, "".join(r.error.splitlines()[-1:]), r.asked]) for r in results]

    return {
        "task": exercise.task,
        "parameters": exercise.parameters,
        "starter": exercise.starter,
        "is_filter": exercise.compare is as_distribution,
        "aspects": [
            [a.name, a.about, [[pack(case.inputs), case.hidden] for case in a.cases]]
            for a in aspects
        ],
        "solution": answers(exercise.solution),
        "mistakes": [
            [mistake.name, mistake.hint, list(map(answers, mistake.versions))]
            for mistake in exercise.mistakes
            if isinstance(mistake, Mistake)
        ],
    }


@dataclass(frozen=True, eq=False)
class Recorded(Exercise):
    """An exercise whose cases already hold every result, so its functions are never called."""

    recorded: Sequence[Aspect] = ()

    def graded_on(self, seed: int) -> Sequence[Aspect]:
        return self.recorded


def replay(saved: dict[str, Any]) -> Exercise:
    aspects = [
        Aspect(name, about, [Case(inputs, operator.call, hidden) for inputs, hidden in cases])
        for name, about, cases in saved["aspects"]
    ]

    def placeholder(answers: list[Any]) -> Any:
        def function() -> None:
            raise ValueError("a recording holds answers, and no code to run")

        for case, result in zip((case for a in aspects for case in a.cases), answers, strict=True):
            case.results[function] = Observation(*result)
        return function

    solution = placeholder(saved["solution"])
    solution.__name__, solution.__doc__ = saved["name"], saved["task"]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind) for name in saved["parameters"]]
    solution.__signature__ = inspect.Signature(parameters)
    mistakes = [
        Mistake(name, hint, *map(placeholder, versions))
        for name, hint, versions in saved["mistakes"]
    ]
    compare = as_distribution if saved["is_filter"] else as_given
    return Recorded(solution, (), mistakes, compare, saved["starter"], recorded=aspects)
