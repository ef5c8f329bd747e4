"""Find where a student's computation first departs from the right one.

Their function runs under a tracer, which records every array that a variable holds. An exercise
lists the right intermediate values, and each is looked for among those arrays. The search is by
the numbers, so it works whatever the variables' names and layouts, and however the code is split.
"""

import io
import sys
import textwrap
import traceback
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
MAX_PRINTED = 2000  # characters
LEGEND = """\
Under each right value are its shape, its last numbers, and where your code holds it. "Not found"
means that yours is wrong, or that it is never kept in a variable."""


class Value(NamedTuple):
    """One intermediate value of the right computation."""

    part: str  # such as "layer 0, attention". A part ends in a value that any solution must keep
    name: str
    array: Array
    cumulative: bool = False  # whether it can be right only if all before it in its part are


def record_variables(function: Function, weights: Mapping[str, Array], *others: Any) -> Any:
    """Call a function. Return what it printed and, for each variable, the arrays that it held."""
    held: dict[tuple[int, str], list[Array]] = defaultdict(list)  # by call depth and place
    latest: dict[tuple[str, str], tuple[Any, ...]] = {}  # each variable's shape and bytes
    lines: dict[FrameType, int] = {}  # the line that each frame has just run

    def record(name: str, value: Any, frame: FrameType) -> None:
        if not isinstance(value, np.ndarray | list) or any(value is w for w in weights.values()):
            return
        array, inside = as_array(value), frame.f_code.co_name
        if array is not None and latest.get((inside, name)) != (array.shape, array.tobytes()):
            latest[inside, name] = array.shape, array.tobytes()
            depth = len(list(traceback.walk_stack(frame)))
            held[depth, f"{name} at line {lines[frame]}, in {inside}"].append(array.copy())

    def trace(frame: FrameType, event: str, result: Any) -> Any:
        if frame.f_code.co_name.startswith("<"):  # a comprehension, whose result is kept anyway
            return None
        if event == "call" and not is_student_code(frame.f_code.co_filename):
            if frame.f_back in lines:  # a call such as np.argmax(h @ E.T + bias)
                for value in frame.f_locals.values():
                    record("an argument", value, frame.f_back)
            return None
        lines.setdefault(frame, frame.f_lineno)
        for name, value in frame.f_locals.items():
            record(f"`{name}`", value, frame)
        if event == "return":
            record("the value returned", result, frame)
        lines[frame] = frame.f_lineno
        return trace

    previous = sys.gettrace()
    # Any error has been reported already, and the values before it still help.
    with redirect_stdout(printed := io.StringIO()), suppress(Exception):
        sys.settrace(trace)
        try:
            function(weights, *others)
        finally:
            sys.settrace(previous)
    outermost_first = sorted(held, key=lambda key: key[0])
    return printed.getvalue()[:MAX_PRINTED], [(key[1], held[key]) for key in outermost_first]


def first_departure(right: Iterable[Value], recording: Any) -> str:
    """Describe the first part whose result is not in a recording from `record_variables`."""
    printed, recorded = recording
    variables = [(place, list(map(np.asarray, arrays))) for place, arrays in recorded]
    text = "Every intermediate value is right, so look at when it stops and what it returns."
    rows: list[str] = []  # from the last value that proves all before it right
    for part, values in groupby(right, key=lambda value: value.part):
        for value in values:
            found, place = _find(value.array, variables)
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
    alike = [
        (f"{place} (its value {number} of {len(arrays)})" if len(arrays) > 1 else place, array)
        for place, arrays in holders
        for number, array in enumerate(arrays, 1)
        if array.shape == right.shape
    ]
    for place, array in alike:
        if np.allclose(array, right, TOLERANCE, TOLERANCE):
            return True, place
    for place, array in alike:
        if _holds([array], right):
            return False, f"{place}, but in the wrong order"
    if holders:
        return True, f"{holders[0][0]}, though in another shape"
    return False, "not found"


def _holds(arrays: list[Array], right: Array) -> bool:
    """Whether each of a value's numbers is in some array. Zeros, as from a mask, need not be."""
    numbers = np.sort(np.concatenate([array.ravel() for array in arrays]))
    wanted = right[right != 0]
    margin = TOLERANCE * (1 + abs(wanted))
    return all(numbers.searchsorted(wanted - margin) < numbers.searchsorted(wanted + margin))
