"""Call a function on an exercise's inputs, and record what happened as plain data."""

import itertools
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np

from minidecode.homework.answers import plain
from minidecode.homework.inputs import Arguments, Draws, Function, Toy
from minidecode.step import Tokens
from minidecode.testing import decoder_distribution

PACKAGE = Path(__file__).parents[1]
NOT_STARTED = "not started"
HELPERS = "minidecode.step"  # its softmax and log_softmax may be used, except to write softmax
# In a notebook these may be imported already, so calls to them are refused, and not only imports.
LIBRARIES = "minidecode", "torch", "transformers", "scipy", "jax", "tensorflow", "sklearn", "pandas"


@dataclass(frozen=True)
class Trial:
    """A request to call a student's function on some inputs. It holds no answers."""

    exercise: str
    call: Function  # call(the student's function, *inputs) is the answer
    inputs: Sequence[Arguments]
    seconds: float
    refuse_libraries: bool = False  # whether to check for calls to LIBRARIES, which is slow


@dataclass(frozen=True)
class Observation:
    """What a function did on one set of inputs."""

    answer: Any = None  # for a random function, {a result, as text: how often it came}
    error: str = ""
    asked: Sequence[Any] = ()  # the prefixes that it gave to a Toy, in order
    warnings: str = ""  # NumPy's, about overflow and NaN
    changed: bool = False  # whether it wrote to an array that it was given
    undefined: str = ""  # the name, if the error is a NameError


@dataclass(frozen=True)
class Failure:
    """Why a trial has no observations."""

    message: str
    timed_out: bool = False


Outcome = list[Observation] | Failure
Runner = Callable[[Trial], Outcome]


def observe(function: Function, trial: Trial) -> list[Observation]:
    """Run a trial in this process, with no time limit."""
    calls = itertools.count()

    def checked(*arguments: Any) -> Any:
        if trial.refuse_libraries and next(calls) < 5:
            result = _call_without_libraries(function, trial.exercise, arguments)
        else:
            result = function(*arguments)
        if result is None and not trial.exercise.startswith("test_"):
            raise RuntimeError("it returned None: did you forget `return`?")
        return result

    return [_observe(checked, inputs, trial.call) for inputs in trial.inputs]


def _observe(function: Function, inputs: Arguments, call: Function) -> Observation:
    given, answer, error, undefined = _fresh(inputs), None, "", ""
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn", under="ignore"):
        warnings.simplefilter("default")
        try:
            random = isinstance(inputs[-1], Draws)
            answer = _count(function, *given) if random else plain(call(function, *given))
        except (Exception, SystemExit) as exception:
            error = format_error(exception)
            if isinstance(exception, NameError):
                undefined = exception.name or ""
    warned = [
        f"NumPy warned at line {warning.lineno}: {warning.message}"
        for warning in caught
        if warning.category is RuntimeWarning and is_student_code(warning.filename)
    ]
    changed = _changed(inputs, given)
    return Observation(answer, error, _asked(given), "\n".join(warned[:3]), changed, undefined)


def _asked(inputs: Arguments) -> list[Tokens]:
    return [prefix for value in inputs if isinstance(value, Toy) for prefix in value.asked][:200]


def _count(function: Function, *inputs: Any) -> dict[str, int]:
    """How often a random function gives each result."""
    *given, draws = inputs
    originals = _copied(given)
    function(*given, np.random.default_rng(0))
    overwrites = _changed(originals, given)

    def results(count: int) -> list[str]:
        rng = np.random.default_rng(0)
        arguments = (_copied(originals) if overwrites else given for _ in range(count))
        return [str(plain(function(*each, rng))) for each in arguments]

    drawn, again = results(draws.count), results(min(50, draws.count // 4))
    # Randomness from anywhere else could give the same submission another grade tomorrow.
    if again != drawn[: len(again)]:
        raise RuntimeError("the same rng gave two results: take all randomness from it")
    return dict(Counter(drawn))


def observe_exactly(function: Function, inputs: Arguments, call: Function) -> Observation:
    """What an exercise's own solution, or a known mistake, does.

    A random one draws with rng.choice(n, p=...) only. It is run once for each way that its choices
    can fall, which gives the exact probability of each result.
    """
    given = _fresh(inputs)

    def one_result(choose: Function) -> str:
        rng = SimpleNamespace(choice=lambda n, p: int(choose(np.array([p], dtype=float), [0])[0]))
        return str(plain(function(*_copied(given[:-1]), rng)))

    try:
        with np.errstate(all="ignore"):
            random = isinstance(given[-1], Draws)
            answer = decoder_distribution(one_result) if random else plain(call(function, *given))
        return Observation(answer, asked=_asked(given))
    except Exception as error:
        return Observation(error=format_error(error))


def format_error(error: BaseException) -> str:
    """The student's own lines that led to an error, and the error."""
    if isinstance(error, NotImplementedError):
        return NOT_STARTED
    frames = traceback.extract_tb(error.__traceback__)
    lines = traceback.format_list(
        [frame for frame in frames if is_student_code(frame.filename)][-3:]
    )
    return "".join(lines + traceback.format_exception_only(error))[:2000].rstrip()


def is_student_code(filename: str) -> bool:
    libraries = PACKAGE, Path(np.__file__).parent, Path(traceback.__file__).parent
    built_in = "<frozen" in filename or filename.endswith(".pyx")
    return not built_in and not any(map(Path(filename).is_relative_to, libraries))


def _call_without_libraries(function: Function, name: str, arguments: Arguments) -> Any:
    """Call the function, and raise an error if it calls one of LIBRARIES."""
    borrowed, previous = [], sys.getprofile()

    def on_call(frame: FrameType, event: str, builtin: Any) -> None:
        if event == "call" and frame.f_back:
            caller, module, called = frame.f_back, _module(frame), frame.f_code.co_name
        elif event == "c_call":
            caller, module, called = frame, str(builtin.__module__), builtin.__name__
        else:
            return
        provided = module.startswith("minidecode.homework") and called != name
        allowed = provided or (module == HELPERS and name != "softmax")
        # The grader calls the function from this file, so a call from here is the student's too.
        calling = _module(caller)
        by_student = calling == __name__ or calling.split(".")[0] not in LIBRARIES
        if by_student and not allowed and module.split(".")[0] in LIBRARIES:
            borrowed.append(f"{module.split('.')[0]}'s own code ({called})")

    sys.setprofile(on_call)
    try:
        result = function(*arguments)
    finally:
        sys.setprofile(previous)
    if borrowed:
        raise RuntimeError(f"this calls {borrowed[0]}: write your own, with NumPy")
    return result


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _fresh(inputs: Arguments) -> Arguments:
    """Copies of the inputs, with each Toy's record of prefixes empty."""
    return tuple(replace(value) if isinstance(value, Toy) else _copied(value) for value in inputs)


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_copied, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def _arrays(inputs: Sequence[Any]) -> list[Any]:
    values = [item for v in inputs for item in (v.values() if isinstance(v, dict) else [v])]
    return [value for value in values if isinstance(value, np.ndarray)]


def holds_arrays(inputs: Arguments) -> bool:
    return bool(_arrays(inputs))


def _changed(before: Sequence[Any], after: Sequence[Any]) -> bool:
    return not all(map(np.array_equal, _arrays(before), _arrays(after)))
