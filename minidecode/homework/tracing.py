"""Find where a student's computation first departs from the right one.

Their function runs under a tracer, which records the arrays that it computes. An exercise lists
the right intermediate values, and each is looked for among those arrays. The search is by the
numbers, so it works whatever the variables' names and layouts, and however the code is split.
"""

import io
import math
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout, suppress
from itertools import groupby
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from minidecode.homework.answers import as_array
from minidecode.homework.inputs import Function
from minidecode.homework.observe import is_student_code
from minidecode.step import Array

TOLERANCE = 2e-5  # tighter than for an answer, because a small error grows in later steps
MAX_ARRAYS = 200  # of one variable, which a loop may change thousands of times
MAX_PRINTED = 2000  # characters
UNNAMED = "part of an expression"
LEGEND = """\
Under each right value are its shape, its last numbers, and where your code has it. "Not found"
means that your code gets it wrong, or works in a way that never computes it."""


class Value(NamedTuple):
    """One intermediate value of the right computation."""

    part: str  # such as "layer 0, step 4". A part is right if its last value is found
    name: str
    array: Array
    cumulative: bool = False  # whether it can be right only if all before it are
    kept: bool = False  # whether it must reach a variable, as the state that later parts use


def record_variables(function: Function, weights: Mapping[str, Array], *others: Any) -> Any:
    """Call a function. Return what it printed and, for each variable, the arrays that it held."""
    held: dict[tuple[float, str], list[Array]] = defaultdict(list)  # by call depth and place
    latest: dict[tuple[str, str], tuple[Any, ...]] = {}  # each variable's shape and bytes
    stack: list[tuple[str, int]] = []  # each running function, and the line that it has reached

    def record(name: str, value: Any) -> None:
        if not isinstance(value, np.ndarray | list) or any(value is w for w in given.values()):
            return
        array, (inside, line) = as_array(value), stack[-1]
        if array is not None and latest.get((inside, name)) != (array.shape, array.tobytes()):
            latest[inside, name] = array.shape, array.tobytes()
            depth = math.inf if name == UNNAMED else len(stack)
            arrays = held[depth, f"{name} at line {line}, in {inside}"]
            if len(arrays) < MAX_ARRAYS:
                arrays.append(array.copy())

    def trace(frame: FrameType, event: str, result: Any) -> Any:
        code = frame.f_code
        if event == "call":
            if code.co_name.startswith("<") or not is_student_code(code.co_filename):
                return None  # a library, or a comprehension, whose result is recorded anyway
            stack.append((code.co_name, frame.f_lineno))
        for name, value in frame.f_locals.items():
            record(f"`{name}`", value)
        stack[-1] = code.co_name, frame.f_lineno
        if event == "return":
            record("the value returned", result)
            stack.pop()
        return trace

    class Traced(np.ndarray):
        """An array that records the results of arithmetic on it, such as `x @ w` in `x @ w + b`."""

        def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
            if stack and not scalar:
                record(UNNAMED, array)
            return array[()] if scalar else array.view(Traced)

    given = {name: array.view(Traced) for name, array in weights.items()}
    previous = sys.gettrace()
    # Any error has been reported already, and the values before it still help.
    with redirect_stdout(printed := io.StringIO()), suppress(Exception):
        sys.settrace(trace)
        try:
            function(given, *others)
        finally:
            sys.settrace(previous)
    outermost_first = sorted(held, key=lambda key: key[0])
    return printed.getvalue()[:MAX_PRINTED], [(key[1], held[key]) for key in outermost_first]


def first_departure(right: Iterable[Value], recording: Any) -> str:
    """Describe the first part whose result is not in a recording from `record_variables`."""
    printed, recorded = recording
    variables = [(place, list(map(np.asarray, arrays))) for place, arrays in recorded]
    named = [each for each in variables if not each[0].startswith(UNNAMED)]
    text = "Every intermediate value is right, so look at when it stops and what it returns."
    rows: list[str] = []  # from the last value that proves all before it right
    for part, values in groupby(right, key=lambda value: value.part):
        for value in values:
            found, place = _find(value.array, named if value.kept else variables)
            if found and value.cumulative:
                rows.clear()
            ending = ", ".join(f"{number:.5g}" for number in value.array.flat[-3:])
            rows.append(f"    {value.name}\n        {value.array.shape} [..., {ending}]: {place}")
        if not found:
            text = "\n".join([f"It first departs in {part}.", LEGEND, *rows])
            break
    if printed:
        text += f"\nOn this input your code printed:\n{textwrap.indent(printed.rstrip(), '    ')}"
    return text


def _find(right: Array, variables: list[tuple[str, list[Array]]]) -> tuple[bool, str]:
    """Whether some variable holds a value, and which. It may do so in pieces, one at a time."""
    holders = [(place, arrays) for place, arrays in variables if _holds(arrays, right)]
    for place, arrays in holders:
        for number, array in enumerate(arrays, 1):
            if array.shape == right.shape and np.allclose(array, right, TOLERANCE, TOLERANCE):
                if len(arrays) > 1 and not place.startswith(UNNAMED):
                    return True, f"{place} (its value {number} of {len(arrays)})"
                return True, place
    for place, arrays in holders:
        if any(array.shape == right.shape and _holds([array], right) for array in arrays):
            return False, f"{place}, but in the wrong order"
    if holders:
        place, arrays = holders[0]
        return True, f"{place}, in shape {arrays[-1].shape}, so the order is not checked"
    return False, "not found"


def _holds(arrays: list[Array], right: Array) -> bool:
    """Whether each of a value's numbers is in some array. Zeros, as from a mask, need not be."""
    numbers = np.sort(np.concatenate([array.ravel() for array in arrays]))
    wanted = right[right != 0]
    margin = TOLERANCE * (1 + abs(wanted))
    return all(numbers.searchsorted(wanted - margin) < numbers.searchsorted(wanted + margin))
