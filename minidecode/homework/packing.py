"""Store inputs and answers as JSON which, unlike a pickle, runs no code when it is read."""

import base64
import io
from dataclasses import fields
from typing import Any

import numpy as np

from minidecode.homework.inputs import Draws, Toy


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
