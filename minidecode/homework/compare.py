"""When two answers are the same, and how answers and inputs are stored."""

import base64
import io
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np

from minidecode.homework.inputs import Draws, Toy
from minidecode.step import Array, log_softmax

TOLERANCE = 2e-4  # loose enough for float32
IMPOSSIBLE = -45  # a log-probability this low counts as -inf


def same(observed: Any, expected: Any) -> bool:
    """Whole numbers and text must be equal, and other numbers close. NaN is like nothing."""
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


def pack(value: Any) -> Any:
    """A value in a form that JSON can hold, and that `unpack` can rebuild exactly."""
    if isinstance(value, np.ndarray):
        np.save(saved := io.BytesIO(), value, allow_pickle=False)
        return {"array": base64.b64encode(saved.getvalue()).decode()}
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list):
        return [pack(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": pack(list(value))}
    if isinstance(value, dict):
        return {"dict": [pack(list(item)) for item in value.items()]}
    if isinstance(value, Toy | Draws):
        settings = [getattr(value, field.name) for field in fields(value) if field.init]
        return {type(value).__name__: pack(settings)}
    raise ValueError(
        f"an input cannot be a {type(value).__name__}: use numbers, text, arrays, tuples, lists, "
        "dictionaries, Toy and Draws"
    )


def unpack(packed: dict[str, Any]) -> Any:
    """For json.loads, as its `object_hook`."""
    match packed:
        case {"array": text}:
            return np.load(io.BytesIO(base64.b64decode(text)))
        case {"tuple": items}:
            return tuple(items)
        case {"dict": items}:
            return dict(items)
        case {"Toy": settings}:
            return Toy(*settings)
        case {"Draws": settings}:
            return Draws(*settings)
    return packed
