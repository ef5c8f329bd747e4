"""Run a solution on one probe, and describe what happened as plain data."""

import sys
import traceback
from collections import Counter
from pathlib import Path
from types import FrameType
from typing import Any, TypedDict

import numpy as np

from minidecode.homework import standins
from minidecode.homework.ladder import Exercise
from minidecode.homework.mistakes import Function
from minidecode.homework.probes import Probe

PACKAGE = Path(__file__).parents[1]


class Observation(TypedDict, total=False):
    answer: Any  # for a random exercise, {a result, as text: how often it came}
    error: str
    changed: bool  # did it write to an array that it was given?


def observe(exercise: Exercise, function: Function, probe: Probe, own: bool = True) -> Observation:
    """With `own`, the function is a student's, and has to be their own work."""
    given = _copied(probe)
    watched = _watched(exercise, function) if own else function
    try:
        with np.errstate(all="ignore"):
            if isinstance(draws := given[-1], standins.Draws):
                _require_repeatable(watched, probe[:-1])
                rng = np.random.default_rng(draws.seed)
                function(*given[:-1], rng)  # shows whether it writes to its input
                results = (function(*_copied(probe[:-1]), rng) for _ in range(draws.count))
                answer = Counter(str(plain(result)) for result in results)
            else:
                answer = plain(exercise.drive(watched, *given))
    except (Exception, SystemExit) as error:
        return {"error": described(error)}
    return {"answer": answer, "changed": not all(map(_untouched, probe, given))}


def plain(value: Any) -> Any:
    """Numbers, text and lists only, as JSON can carry."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if isinstance(value, int | float | str | None) else f"a {type(value).__name__}"


def described(error: BaseException) -> str:
    """The student's own lines that led to an error, and the error."""
    if isinstance(error, NotImplementedError):
        return "not started"
    frames = traceback.extract_tb(error.__traceback__)
    lines = traceback.format_list([frame for frame in frames if is_students(frame.filename)][-3:])
    return "".join(lines + traceback.format_exception_only(error))[:2000].rstrip()


def is_students(filename: str) -> bool:
    libraries = PACKAGE, Path(np.__file__).parent, Path(traceback.__file__).parent
    return "<frozen" not in filename and not any(map(Path(filename).is_relative_to, libraries))


def _watched(exercise: Exercise, function: Function) -> Function:
    """The function, but an error if it returns nothing, or calls our code other than a stand-in."""

    def watched(*arguments: Any) -> Any:
        borrowed, start, previous = [], sys._getframe(), sys.getprofile()

        def on_call(frame: FrameType, event: str, argument: object) -> None:
            if event == "call" and _is_ours(frame) and frame.f_globals is not vars(standins):
                caller = frame.f_back
                if caller is start or not _is_ours(caller):
                    borrowed.append(frame.f_code.co_name)

        sys.setprofile(on_call)
        try:
            result = function(*arguments)
        finally:
            sys.setprofile(previous)
        if borrowed:
            raise RuntimeError(f"this calls minidecode's own code ({borrowed[0]}): write your own")
        if result is None and not exercise.name.startswith("test_"):
            raise RuntimeError("it returned None: did you forget `return`?")
        return result

    return watched


def _is_ours(frame: FrameType | None) -> bool:
    return frame is not None and str(frame.f_globals.get("__name__")).startswith("minidecode.")


def _require_repeatable(function: Function, arguments: Probe) -> None:
    """Chance from anywhere but `rng` could give the same submission another grade tomorrow."""
    for seed in range(20):
        results = [function(*_copied(arguments), np.random.default_rng(seed)) for _ in range(2)]
        if str(plain(results[0])) != str(plain(results[1])):
            raise RuntimeError("the same rng gave two results: take all randomness from it")


def _copied(probe: Probe) -> list[Any]:
    return [value.copy() if isinstance(value, np.ndarray) else value for value in probe]


def _untouched(before: Any, after: Any) -> bool:
    return not isinstance(before, np.ndarray) or np.array_equal(before, after)
