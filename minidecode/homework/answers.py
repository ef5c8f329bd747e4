"""When two answers count as the same."""

from contextlib import suppress
from typing import Any

import numpy as np

from minidecode.step import Array, log_softmax

TOLERANCE = 2e-4  # loose enough for float32
IMPOSSIBLE = -45  # a log-probability this low counts as -inf


def same(observed: Any, expected: Any) -> bool:
    """Whole numbers and text must be equal, and other numbers close. NaN equals nothing."""
    a, b = as_array(observed), as_array(expected)
    if a is not None and b is not None:
        return a.shape == b.shape and bool(close(a, b).all())
    if isinstance(observed, list) and isinstance(expected, list):
        return len(observed) == len(expected) and all(map(same, observed, expected))
    return isinstance(observed, str) and isinstance(expected, str) and observed == expected


def close(observed: Array, expected: Array) -> Array:
    tolerance = TOLERANCE if expected.dtype.kind == "f" else 0
    return np.isclose(observed, expected, tolerance, tolerance)


def as_array(value: Any) -> Array | None:
    """None, unless the value is numbers in a regular shape."""
    with suppress(ValueError):
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return array
    return None


def as_given(answer: Any, *inputs: Any) -> Any:
    return answer


def as_distribution(answer: Any, logits: Array, *others: Any) -> Array:
    """For a filter: logits count only as the distribution that they stand for.

    A shift, log-probabilities and -1e9 for -inf then all look the same. So do all ways to break a
    tie, because tokens whose logits were equal in the first argument are sorted.
    """
    answer = np.array(answer, dtype=float)
    if answer.shape != logits.shape:
        raise ValueError("there must be a logit for each token")
    if answer.min() == answer.max() < -1e4:  # no token is left
        return np.full(answer.shape, -np.inf)
    order = np.argsort(logits)  # lexsort is several times faster on what is nearly sorted
    logprobs = np.maximum(log_softmax(answer), IMPOSSIBLE)[order]
    return logprobs[np.lexsort((logprobs, logits[order]))]


def plain(value: Any) -> Any:
    """A value as numbers, text and lists, whichever containers it came in."""
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray) and value.size > 1000 and value.dtype.kind in "biuf":
        return value.copy()  # a list would be slow
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, dict | set):
        return plain(sorted(value.items() if isinstance(value, dict) else value))
    return f"a {type(value).__name__}"
