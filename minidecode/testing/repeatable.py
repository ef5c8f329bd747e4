"""Detect a random filter. The other checks assume that the same logits give the same result."""

from collections.abc import Callable

import numpy as np

from minidecode.step import Array

RANDOM_FILTER = "the filter is random, or keeps state: the same logits gave two different results"


def is_repeatable(call: Callable[[], Array], repeats: int) -> bool:
    first = call().copy()
    return all(np.allclose(call(), first, rtol=1e-5, equal_nan=True) for _ in range(repeats))
