"""Put one failure into words: the inputs, what was expected, and what came."""

import textwrap
from typing import Any

import numpy as np

from minidecode.homework.answers import as_array, as_given, close
from minidecode.homework.exercise import Case, Exercise
from minidecode.homework.inputs import MIN_DRAWS, Draws, Toy
from minidecode.homework.observe import Observation
from minidecode.testing import Mismatch, assert_counts_match

MAX_SHOWN = 30  # numbers of one array


def what_went_wrong(exercise: Exercise, case: Case, seen: Observation) -> str:
    right = case.result(exercise.solution)
    if exercise.describe:
        lines = [exercise.describe(*case.inputs)]
    else:
        named = zip(exercise.parameters, case.inputs)
        lines = [
            f"{name} = {_argument(value, [*right.asked, *seen.asked])}" for name, value in named
        ]
    if seen.error:
        lines.append(f"error:\n{seen.error}")
    elif isinstance(case.inputs[-1], Draws):
        lines += miscounts(seen.answer, right.answer, alpha=1e-9)
    else:
        lines += _difference(right.answer, seen.answer, exercise.compare is as_given)
    return "\n".join(filter(None, [*lines, seen.warnings]))


def miscounts(counts: dict[str, int], probabilities: dict[str, float], alpha: float) -> list[str]:
    """A line for each result that came too often or too seldom, the impossible first."""
    if sum(counts.values()) < MIN_DRAWS:
        return [f"result {result[:200]} is impossible" for result in counts.keys() - probabilities]
    try:
        assert_counts_match(counts, probabilities, alpha=alpha)
    except Mismatch as mismatch:
        singles = [event for event in mismatch.report.failures if len(event.outcomes) == 1]
        return [
            f"result {event.outcomes[0][:200]}: expected about {event.expected:,.0f} times, "
            f"observed {event.observed:,}"
            for event in sorted(singles, key=lambda event: event.expected > 0)[:4]
        ] or str(mismatch).splitlines()[:2]  # no result is off by itself, but a group of them is
    return []


def _difference(expected: Any, observed: Any, number_by_number: bool) -> list[str]:
    a, b, where = as_array(expected), as_array(observed), ""
    if a is not None and b is not None and a.shape == b.shape and a.size > MAX_SHOWN // 2:
        if number_by_number:
            index = np.argwhere(~close(b, a))[0].tolist()
            expected, observed = a[*index], b[*index]
            where = f"The result has the right shape, {a.shape}, and first differs at {index}."
        elif a.ndim == 1 and a.size > MAX_SHOWN:  # a filter's logits
            kept = [f"{np.count_nonzero(abs(logits) < 1e4):,}" for logits in (a, b)]
            best = np.argsort(-a)[:4]
            expected, observed = a[best], b[best]
            where = (
                f"The solution keeps {kept[0]} tokens, and yours {kept[1]}. At ids {shown(best)}:"
            )
    elif a is not None and b is not None and a.shape != b.shape and max(a.ndim, b.ndim) > 1:
        where = f"The result has the shape {b.shape}, and should have {a.shape}."
    return [where, f"expected: {shown(expected)}", f"observed: {shown(observed)}"]


def _argument(value: Any, prefixes: list[Any]) -> str:
    """A Toy is shown as its logits after the prefixes."""
    if not isinstance(value, Toy):
        return shown(value)
    asked = list(dict.fromkeys(map(tuple, prefixes)))[: 30 if value.vocab_size < MAX_SHOWN else 1]
    rows = [f"{shown(prefix)} -> {shown(value.logits_after(prefix).round(3))}" for prefix in asked]
    heading = "a model with these logits after each prefix:" if rows else "a model"
    return "\n    ".join([heading, *rows])


def shown(value: Any) -> str:
    if isinstance(value, dict):
        if any(isinstance(item, np.ndarray) for item in value.values()):
            return textwrap.shorten(f"a dictionary of {', '.join(map(str, value))}", 90)
        return textwrap.fill(str(value)[:500], 84, subsequent_indent="    ")
    kind = " in float32" if isinstance(value, np.ndarray) and value.dtype == np.float32 else ""
    if (array := as_array(value)) is not None and array.size > MAX_SHOWN:
        size = " x ".join(f"{length:,}" for length in array.shape)
        return f"{size} numbers{kind}, starting {shown(array.flat[:4].tolist())}"
    if isinstance(value, np.ndarray):
        return shown(value.tolist()) + kind
    if isinstance(value, list):
        return textwrap.shorten(f"[{', '.join(map(shown, value[:200]))}]", 500)
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)[:1500]
