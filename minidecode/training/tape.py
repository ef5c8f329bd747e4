"""Reverse-mode differentiation of ordinary NumPy code.

A `Value` wraps an array. NumPy hands it every operation that it takes part in; it computes the
result, and notes on a tape how to pass a gradient back to the operands. Playing the tape backwards
is then the chain rule. Only the operations that the models use are here.

>>> loss, slopes = value_and_gradients(lambda w: (w["x"] * w["x"]).sum(), {"x": np.array([1., 3.])})
>>> loss, slopes["x"].tolist()
(10.0, [2.0, 6.0])
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from minidecode.step import Array

# For each operand: its gradient, from the result's gradient g, the result y and the operands.
RULES: dict[np.ufunc, tuple[Callable[..., Array], ...]] = {
    np.add: (lambda g, y, a, b: g, lambda g, y, a, b: g),
    np.subtract: (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    np.multiply: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    np.divide: (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    np.maximum: (lambda g, y, a, b: g * (a >= b), lambda g, y, a, b: g * (a < b)),
    np.negative: (lambda g, y, a: -g,),
    np.exp: (lambda g, y, a: g * y,),
    np.log: (lambda g, y, a: g / a,),
    np.tanh: (lambda g, y, a: g * (1 - y * y),),
}


def value_and_gradients(
    function: Callable[[Mapping[str, Any]], Any], weights: Mapping[str, Array]
) -> tuple[float, dict[str, Array]]:
    """The number `function(weights)`, and its gradient with respect to each weight."""
    tape: list[Value] = []
    leaves = {name: Value(array, tape, lambda _: None) for name, array in weights.items()}
    result = function(leaves)
    result.receive(np.ones_like(result.data))
    while tape:
        value = tape.pop()  # whatever used it came later, so its gradient is complete
        if value.gradient is not None or value.products:
            value.pass_back(value.total())
    return float(result.data), {name: leaf.total() for name, leaf in leaves.items()}


class Value(NDArrayOperatorsMixin):
    """An array that remembers how it was computed."""

    def __init__(self, data: Array, tape: list[Value], pass_back: Callable[[Array], None]) -> None:
        self.data, self.tape, self.pass_back = data, tape, pass_back
        self.shape, self.ndim = data.shape, data.ndim
        self.gradient: Array | None = None
        self.shared = False  # whether another value may hold the same gradient array
        self.products: list[tuple[Array, Array]] = []  # see `matmul`
        tape.append(self)

    def receive(self, gradient: Array) -> None:
        """Add to the gradient."""
        self.shared = self.gradient is None
        self.gradient = gradient if self.gradient is None else self.gradient + gradient

    def receive_at(self, index: Any, gradient: Array) -> None:
        """Add to a part of the gradient, in place: T slices then cost one array, not T."""
        if self.gradient is None:
            self.gradient = np.zeros(self.shape, self.data.dtype)
        elif self.shared:
            self.gradient, self.shared = self.gradient.copy(), False
        self.gradient[index] += gradient

    def total(self) -> Array:
        """The whole gradient, with the products that `matmul` put off."""
        if self.products:
            inputs, gradients = (join_rows(part) for part in zip(*self.products, strict=True))
            self.products = []
            self.receive(inputs.swapaxes(-1, -2) @ gradients)
        return np.zeros_like(self.data) if self.gradient is None else self.gradient

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or not (ufunc in RULES or ufunc is np.matmul):
            return NotImplemented
        if ufunc is np.matmul:
            return matmul(self.tape, *operands)
        arrays = [plain(operand) for operand in operands]
        result = ufunc(*arrays)

        def pass_back(gradient: Array) -> None:
            for operand, rule in zip(operands, RULES[ufunc], strict=True):
                if isinstance(operand, Value):
                    operand.receive(unbroadcast(rule(gradient, result, *arrays), operand.shape))

        return Value(result, self.tape, pass_back)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.concatenate:
            return concatenate(self.tape, *arguments, **options)
        if function is np.stack:
            return stack(self.tape, *arguments, **options)
        return NotImplemented

    def __getitem__(self, index: Any) -> Value:
        """Slices, a mask, or an array of row numbers. Only in the last may an element repeat."""

        def pass_back(gradient: Array) -> None:
            if isinstance(index, np.ndarray) and index.dtype != bool:
                self.receive_at(*sum_by_row(index, gradient))
            else:
                self.receive_at(index, gradient)

        return Value(self.data[index], self.tape, pass_back)

    def reshape(self, *shape: int) -> Value:
        result = self.data.reshape(shape)
        return Value(result, self.tape, lambda g: self.receive(g.reshape(self.shape)))

    def swapaxes(self, first: int, second: int) -> Value:
        result = self.data.swapaxes(first, second)
        return Value(result, self.tape, lambda g: self.receive(g.swapaxes(first, second)))

    @property
    def T(self) -> Value:
        return self.swapaxes(0, 1)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Value:
        kept = self.data.sum(axis=axis, keepdims=True)

        def pass_back(gradient: Array) -> None:
            self.receive(np.broadcast_to(gradient.reshape(kept.shape), self.shape))

        return Value(kept if keepdims else kept.squeeze(axis), self.tape, pass_back)

    def max(self, axis: int, keepdims: bool = False) -> Array:
        """A constant, with no gradient: it is for steadying a softmax, where it cancels."""
        return self.data.max(axis=axis, keepdims=keepdims)


def plain(x: Any) -> Any:
    """The array behind a value; anything else as it is."""
    return x.data if isinstance(x, Value) else x


def matmul(tape: list[Value], left: Any, right: Any) -> Value:
    """`left @ right`, where `right` is one matrix or has the same leading axes as `left`.

    A recurrence multiplies by the same `right` at every step. The gradient of that matrix is
    sum_t left_t^T g_t, which is far cheaper as one product of the stacked rows, so it is put off.
    """
    a, b = plain(left), plain(right)
    rows = a.reshape(-1, a.shape[-1]) if b.ndim == 2 else a
    product = rows @ b

    def pass_back(gradient: Array) -> None:
        gradient = gradient.reshape(product.shape)
        if isinstance(left, Value):
            left.receive((gradient @ b.swapaxes(-1, -2)).reshape(a.shape))
        if isinstance(right, Value):
            right.products.append((rows, gradient))

    return Value(product.reshape(*a.shape[:-1], -1), tape, pass_back)


def concatenate(tape: list[Value], parts: Sequence[Any], axis: int = 0) -> Value:
    def pass_back(gradient: Array) -> None:
        ends = np.cumsum([part.shape[axis] for part in parts])
        for part, share in zip(parts, np.split(gradient, ends[:-1], axis), strict=True):
            if isinstance(part, Value):
                part.receive(share)

    return Value(np.concatenate([plain(part) for part in parts], axis), tape, pass_back)


def stack(tape: list[Value], parts: Sequence[Any], axis: int = 0) -> Value:
    shape = np.expand_dims(plain(parts[0]), axis).shape
    return concatenate(tape, [part.reshape(*shape) for part in parts], axis)


def join_rows(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-2)


def unbroadcast(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Sum a gradient over the axes along which an operand of this shape was repeated."""
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    repeated = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return gradient.sum(axis=repeated).reshape(shape)


def sum_by_row(rows: Array, gradient: Array) -> tuple[Array, Array]:
    """The distinct rows, and each one's summed gradient. Sorting beats `np.add.at` severalfold."""
    order = np.argsort(rows, axis=None)
    distinct, starts = np.unique(rows.ravel()[order], return_index=True)
    flat = gradient.reshape(rows.size, *gradient.shape[rows.ndim :])
    return distinct, np.add.reduceat(flat[order], starts)
