"""A cheaper way to add up a gradient, for `minidecode.training.tape`. The sums are the same."""

from typing import Any

import numpy as np

from minidecode.step import Array


class LazySum:
    """Stands in for the tape's `PlainSum`, and puts off or skips what work it can."""

    def __init__(self, like: Array) -> None:
        self.like = like
        self.sum: Array | None = None  # most values get just one term, so start with no zeros
        self.borrowed = False  # whether `sum` is that one term, which others may hold too
        self.products: list[tuple[Array, Array]] = []

    def add(self, term: Array) -> None:
        if self.sum is None:
            self.sum, self.borrowed = term, True
        elif self.borrowed:
            self.sum, self.borrowed = self.sum + term, False
        else:
            self.sum += term

    def add_at(self, index: Any, term: Array) -> None:
        if self.sum is None:
            self.sum = np.zeros(self.like.shape, self.like.dtype)
        elif self.borrowed:
            self.sum, self.borrowed = self.sum.copy(), False
        if isinstance(index, np.ndarray) and index.dtype != bool:
            index, term = sum_by_row(index, term)
        self.sum[index] += term  # on the tape, only an array of row numbers repeats an element

    def add_product(self, inputs: Array, gradient: Array) -> None:
        """An RNN uses one matrix at every step. One product of the joined rows does all of them."""
        self.products.append((inputs, gradient))

    def total(self) -> Array:
        if self.products:
            inputs, gradients = (
                np.concatenate(parts, axis=-2) if len(parts) > 1 else parts[0]
                for parts in zip(*self.products, strict=True)
            )
            self.products = []
            self.add(inputs.swapaxes(-1, -2) @ gradients)
        return np.zeros_like(self.like) if self.sum is None else self.sum


def sum_by_row(rows: Array, terms: Array) -> tuple[Array, Array]:
    """The distinct rows, and the sum of each one's terms. Sorting beats `np.add.at` severalfold."""
    order = np.argsort(rows, axis=None)
    distinct, starts = np.unique(rows.ravel()[order], return_index=True)
    flat = terms.reshape(rows.size, *terms.shape[rows.ndim :])
    return distinct, np.add.reduceat(flat[order], starts)
