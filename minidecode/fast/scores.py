"""Stand-ins with which `attention`, as it is written, makes fewer passes over its scores.

A long prompt has far more scores than queries or results, so divide the queries and the results:

    q @ k.mT / sqrt(d)        is worked out as        (q / sqrt(d)) @ k.mT
    (weights / sum) @ v                               (weights @ v) / sum

The steps between overwrite one array. If the formula has been edited to do anything else, a
stand-in raises a TypeError or an AttributeError, and tiles.py tries again with real arrays.
"""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from minidecode.step import Array


class StandIn:
    def refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("a stand-in is not an array")

    __array__ = __eq__ = __ne__ = __bool__ = refuse  # Python or NumPy would make up an answer


@dataclass(frozen=True, eq=False)
class LastColumns(StandIn):
    """Stands in for a mask that is 0 except in its last columns, as a long prompt's is."""

    columns: Array

    def whole(self, width: int) -> Array:
        return np.pad(self.columns, [(0, 0), (width - self.columns.shape[1], 0)])


@dataclass(frozen=True, eq=False)
class Queries(StandIn):
    q: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.q.shape

    def __matmul__(self, keys: Array) -> "Product":
        return Product(self.q, keys)


@dataclass(frozen=True, eq=False)
class Product(StandIn):
    """Stands in for left @ right, which is put off until the mask is added."""

    left: Array
    right: Array

    def __truediv__(self, divisor: float) -> "Product":
        return Product(self.left / float(divisor), self.right)

    def __add__(self, mask: LastColumns) -> "Scores":
        scores = self.left @ self.right
        scores[..., scores.shape[-1] - mask.columns.shape[-1] :] += mask.columns
        return Scores(scores)


class Scores(StandIn, NDArrayOperatorsMixin):
    """Subtraction and exp overwrite the array, so each `Scores` can be used only once."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def max(self, axis: int, keepdims: bool) -> Array:
        return self.array.max(axis, keepdims=keepdims)

    def sum(self, axis: int, keepdims: bool) -> Array:
        if axis != -1 or not keepdims:
            raise TypeError("only a column of sums is offered")
        return self.array @ np.ones((self.array.shape[-1], 1), self.array.dtype)  # BLAS adds faster

    def __array_ufunc__(self, ufunc: Any, method: str, first: Any, *others: Any) -> Any:
        """NumPy calls this for `scores - x`, `np.exp(scores)` and `scores / x`."""
        array = self.array
        del self.array
        if first is self and method == "__call__":
            if ufunc in (np.subtract, np.exp):
                return Scores(ufunc(array, *others, out=array))
            if ufunc is np.divide and others[0].shape[-1:] == (1,):
                return Quotient(array, others[0])
        return NotImplemented


@dataclass(frozen=True, eq=False)
class Quotient(StandIn):
    """Stands in for weights / sums, which is put off until the values have been mixed."""

    weights: Array
    sums: Array

    def __matmul__(self, values: Array) -> Array:
        return self.weights @ values / self.sums
