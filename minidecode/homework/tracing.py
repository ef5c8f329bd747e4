"""Find where a student's computation first departs from the right one.

Their function runs under a tracer, which records the arrays that it computes. An exercise lists
the right intermediate values, and each is looked for among those arrays. The search is by the
numbers, so it works whatever the variables' names and layouts, and however the code is split.
"""

import io
import math
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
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
MIN_NUMBERS = 3  # in a part of a value, for a match not to be chance
MAX_PRINTED = 2000  # characters
UNNAMED = "part of an expression"
NOT_FOUND = "not found"
WRONG_ORDER = f"{NOT_FOUND}: its numbers are in the wrong order"
IMPLIED = "not stored, but a later value that is computed from it is right"
UNCHECKED = "cannot be checked, as your code never stores it in this layout"
LEGEND = """\
These are the right values, in order. Below each name: its shape, its last numbers, and where your
code has it. Start at the first that is not found: your code gets it wrong, or never stores it."""
LEADING_AXES = {2: ["position"], 3: ["head", "position"]}  # by a value's number of axes


class Value(NamedTuple):
    """One intermediate value of the right computation."""

    part: str  # such as "layer 0, step 4". A part is right if its last value is found
    name: str
    array: Array
    cumulative: bool = False  # whether it can be right only if all before it are
    uses: Sequence[Array] = ()  # or else, the earlier values that it is evidence for
    kept: bool = False  # whether it must reach a variable, as the state that later parts use
    rearranged: bool = False  # whether it only puts an earlier value's numbers in another order


class Variable(NamedTuple):
    """The arrays that one line of a student's code gave to one name."""

    place: str
    arrays: list[Array]
    ran_again: bool  # whether that line ran again after the last of them


def record_variables(function: Function, *inputs: Any) -> Any:
    """Call a function. Return what it printed and, for each variable, the arrays that it held."""
    held: dict[tuple[float, str], list[Array]] = defaultdict(list)  # by call depth and place
    latest: dict[tuple[str, str], tuple[Any, ...]] = {}  # each variable's shape and bytes
    stack: list[tuple[str, int]] = []  # each running function, and the line that it has reached
    given: set[int] = set()  # the ids of the arrays among the inputs, which are not recorded
    runs: Counter[tuple[str, int]] = Counter()  # of each line
    last_run: dict[str, tuple[tuple[str, int], int]] = {}  # of each place: its line, and which run

    def record(name: str, value: Any) -> None:
        is_numbers = isinstance(value, np.ndarray | list | float | np.floating)
        if not is_numbers or id(value) in given:
            return
        array, (inside, line) = as_array(value), stack[-1]
        if array is not None and latest.get((inside, name)) != (array.shape, array.tobytes()):
            latest[inside, name] = array.shape, array.tobytes()
            place = f"{name} at line {line}, in {inside}"
            arrays = held[math.inf if name == UNNAMED else len(stack), place]
            if len(arrays) < MAX_ARRAYS:
                arrays.append(array.copy())
                last_run[place] = stack[-1], runs[stack[-1]]

    def trace(frame: FrameType, event: str, result: Any) -> Any:
        code = frame.f_code
        if event == "call":
            if code.co_name.startswith("<") or not is_student_code(code.co_filename):
                return None  # a library, or a comprehension, whose result is recorded anyway
            stack.append((code.co_name, frame.f_lineno))
        for name, value in frame.f_locals.items():
            record(f"`{name}`", value)
        stack[-1] = code.co_name, frame.f_lineno
        if event == "line":
            runs[stack[-1]] += 1
        if event == "return":
            record("the value returned", result)
            stack.pop()
        return trace

    class Traced(np.ndarray):
        """An array that records arithmetic on it: both `x.T` and `x.T @ w` in `x.T @ w + b`."""

        def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
            if stack:
                operands = context[1] if context else ()
                for each in *operands, array:
                    if np.size(each) <= array.size:  # a larger one is a weight, and slow to record
                        record(UNNAMED, each)
            return array[()] if scalar else array.view(Traced)

    def traced(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: traced(item) for key, item in value.items()}
        if isinstance(value, np.ndarray):
            value = value.view(Traced)
            given.add(id(value))
        return value

    arguments = list(map(traced, inputs))
    previous = sys.gettrace()
    # Any error has been reported already, and the values before it still help.
    with redirect_stdout(printed := io.StringIO()), suppress(Exception):
        sys.settrace(trace)
        try:
            function(*arguments)
        finally:
            sys.settrace(previous)
    variables = []
    for depth, place in sorted(held, key=lambda key: key[0]):  # the outermost first
        line, run = last_run[place]
        variables.append(Variable(place, held[depth, place], ran_again=runs[line] > run))
    return printed.getvalue()[:MAX_PRINTED], variables


def first_departure(right: Iterable[Value], recording: Any) -> str:
    """Describe the first part whose result is not in a recording from `record_variables`."""
    printed, recorded = recording
    variables = [Variable(at, list(map(np.asarray, arrays)), ran) for at, arrays, ran in recorded]
    named = [each for each in variables if not each.place.startswith(UNNAMED)]
    text = "Every intermediate value is right, so look at when it stops and what it returns."
    proven: list[Value] = []
    rows: list[tuple[Value, bool, str]] = []  # from the last value that proves all before it right
    for part, values in groupby(right, key=lambda value: value.part):
        for value in values:
            found, place = _find(value, named if value.kept else variables)
            if found and value.cumulative:
                proven += [*(each for each, _, _ in rows[1:]), value]
                rows.clear()
            rows.append((value, found, place))
        if not found:
            details = _early_stop(rows, proven, named) or _table(rows)
            text = f"It first departs in {part}.\n{details}"
            break
    if printed:
        text += f"\nOn this input your code printed:\n{textwrap.indent(printed.rstrip(), '    ')}"
    return text


def _table(rows: list[tuple[Value, bool, str]]) -> str:
    implied = [array for value, found, _ in rows if found for array in value.uses]
    lines = [LEGEND]
    for value, found, place in rows:
        if not found and any(value.array is array for array in implied):
            place = IMPLIED
        ending = ", ".join(f"{number:.5g}" for number in value.array.flat[-3:])
        lines += [f"    {value.name}", f"        {value.array.shape} [..., {ending}]: {place}"]
    return "\n".join(lines)


def _early_stop(
    rows: list[tuple[Value, bool, str]], proven: list[Value], variables: list[Variable]
) -> str:
    """Say so if a part has no new right value, and the line that did it before ran no more."""
    for value, found, _ in rows:
        if found and not any(np.array_equal(value.array, each.array) for each in proven):
            return ""
    result, _, _ = rows[-1]
    before = [value.array for value in proven if value.name == result.name]
    holder = next((each for each in variables if before and _holds(each.arrays, before[-1])), None)
    if not holder or holder.ran_again or not _holds(holder.arrays[-1:], before[-1]):
        return ""
    return (
        "Your code stops early: it never runs this step, and all before it is right.\n"
        f"The step before gave {holder.place}, and that line never ran again.\n"
        "Check the bounds of its loop, and any condition that ends it."
    )


def _find(value: Value, variables: list[Variable]) -> tuple[bool, str]:
    """Whether some variable holds a value, and which. It may do so in pieces, one at a time."""
    right = value.array
    holders = [each for each in variables if _holds(each.arrays, right)]
    if not holders and value.rearranged:
        return False, NOT_FOUND
    if not holders:
        return False, NOT_FOUND + (_right_slices(right, variables) or _multiple(right, variables))
    # Where the shape is the same, the order of all the numbers can be checked.
    alike = [(at, a) for at, arrays, _ in holders for a in arrays if a.shape == right.shape]
    for place, array in alike:
        if _matches(array, right).all():
            return True, place
    for place, array in alike:
        if _holds([array], right):
            return False, f"{WRONG_ORDER} in {place}"
    # Where only the rows have the same length, the order within each row can.
    rows, misordered = right.reshape(-1, right.shape[-1]), ""
    has_repeats = len(np.unique(rows, axis=0)) < len(rows)
    for place, arrays, _ in holders:
        theirs = [a.reshape(-1, a.shape[-1]) for a in arrays if a.shape[-1:] == rows.shape[1:]]
        if theirs and _holds(theirs, right):
            if not all(_matches(np.vstack(theirs), row).all(axis=1).any() for row in rows):
                misordered = misordered or f"{WRONG_ORDER} in {place}"
            elif value.rearranged and has_repeats:
                return False, UNCHECKED
            else:
                return True, f"{place}, in another layout"
    if misordered or value.rearranged:
        return False, misordered or UNCHECKED
    return True, f"{holders[0].place}, in another layout"


def _right_slices(right: Array, variables: list[Variable]) -> str:
    """The heads, or else the positions, at which a wrong value is right, if there are any."""
    for axis, name in enumerate(LEADING_AXES.get(right.ndim, [])):
        indices = [
            str(index)
            for index, piece in enumerate(np.moveaxis(right, axis, 0))
            if len(np.unique(piece)) >= MIN_NUMBERS
            and any(_holds(each.arrays, piece) for each in variables)
        ]
        if indices:
            return f" as a whole, but right for {name} {' and '.join(indices)}"
    return ""


def _multiple(right: Array, variables: list[Variable]) -> str:
    """The last variable whose last row is a constant times the right one, if there is any."""
    row = right.reshape(-1, right.shape[-1])[-1]
    if len(row) < MIN_NUMBERS or not row.all():
        return ""
    # An earlier one may only be waiting for its factor. One with a name is easier to find.
    named_last = sorted(variables, key=lambda each: UNNAMED not in each.place)
    for place, arrays, _ in reversed(named_last):
        for array in arrays:
            if array.shape[-1:] == row.shape and array.size:
                ratios = array.flat[-len(row) :] / row
                factor = float(f"{ratios[0]:.4g}")
                if factor not in (0, 1, np.inf, -np.inf) and np.allclose(ratios, factor, 1e-3, 0):
                    return f": the last row of {place} is {factor:g} times the right one"
    return ""


def _matches(array: Array, right: Array) -> Array:
    """Where an array has the right number. A zero, as from a mask, matches anything."""
    return np.isclose(array, right, TOLERANCE, TOLERANCE) | (right == 0)


def _holds(arrays: list[Array], right: Array) -> bool:
    """Whether each of a value's numbers is in some array. Zeros, as from a mask, need not be."""
    numbers = np.sort(np.concatenate([array.ravel() for array in arrays]))
    wanted = right[right != 0]
    margin = TOLERANCE * (1 + abs(wanted))
    return all(numbers.searchsorted(wanted - margin) < numbers.searchsorted(wanted + margin))
