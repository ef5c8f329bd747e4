"""Turn what a user passes, from lists to tensors, into plain values, and validate them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minidecode.step import Array

# A vector indexed by outcome (a list, an array or a tensor), or a mapping from outcomes.
Distribution = Any
DrawFunction = Callable[[np.random.Generator, int], Any]  # draw(rng, n) returns n outcomes


def probabilities(
    distribution: Distribution, normalise: bool = True
) -> tuple[Sequence[Any], Array]:
    """The outcomes and their probabilities, if they are a distribution."""
    outcomes, probs = outcomes_and_values(distribution, "probabilities")
    if not (probs >= 0).all():
        raise ValueError("a probability is negative or NaN: were they logits?")
    if not abs(probs.sum() - 1) <= 1e-4:
        raise ValueError(f"the probabilities sum to {probs.sum():g}, not 1")
    return outcomes, probs / probs.sum() if normalise else probs


def possible(outcomes: Sequence[Any], probs: Array) -> dict[Any, float]:
    """The probability of each outcome that can happen."""
    return {outcome: p for outcome, p in zip(outcomes, probs.tolist()) if p}


def outcomes_and_values(values: Any, what: str) -> tuple[Sequence[Any], Array]:
    """A mapping's keys and values, or a vector's indices and values."""
    is_mapping = isinstance(values, Mapping)
    try:
        vector = as_floats(list(values.values()) if is_mapping else values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be numbers: {error}") from error
    if vector.ndim != 1:
        raise ValueError(f"{what} must be a vector or a mapping, not of shape {vector.shape}")
    return list(values) if is_mapping else range(len(vector)), vector


def drawn(draw: DrawFunction, draws: int, seed: int) -> list[Any]:
    """The outcomes of draw(rng, draws) as plain values, with sequences as tuples."""
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise ValueError(f"draws must be a whole number, at least 1, not {draws!r}")
    outcomes = plain(draw(np.random.default_rng(seed), draws))
    if not isinstance(outcomes, tuple) or len(outcomes) != draws:
        got = len(outcomes) if isinstance(outcomes, tuple) else f"one {type(outcomes).__name__}"
        raise ValueError(f"draw(rng, {draws}) must return a list of {draws} outcomes, not {got}")
    return list(outcomes)


def as_floats(values: Any) -> Array:
    """A float64 copy of a list, an array or a tensor."""
    return np.array(values if isinstance(values, np.ndarray) else _to_list(values), dtype=float)


def plain(value: Any) -> Any:
    """Python's own numbers in place of a library's, and tuples in place of other sequences."""
    if type(value) is int:  # by far the commonest
        return value
    value = _to_list(value)
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def require_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be above 0 and below 1, not {alpha}")


def _to_list(values: Any) -> Any:
    """Arrays and tensors, of any library and on any device, all have `tolist`."""
    return values.tolist() if hasattr(values, "tolist") else values
