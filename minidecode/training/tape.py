"""Backpropagation: the gradient of a loss with respect to every weight, in one backward pass.

By the chain rule, a value's gradient is a sum over the results y that were computed from it:

    d loss / d x  =  sum over y of  (d loss / d y) * (d y / d x)

A `Value` wraps an array. Each operation on it computes its result as usual, and records on a tape
how to pass the result's gradient back to the operands. Whatever used a value comes later on the
tape, so when the tape is played backwards, each gradient is complete by the time that it is needed.

Rumelhart et al. 1986, "Learning representations by back-propagating errors".

>>> loss, slopes = value_and_gradients(lambda w: (w["x"] * w["x"]).sum(), {"x": np.array([1., 3.])})
>>> loss, slopes["x"].tolist()
(10.0, [2.0, 6.0])
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from minidecode.step import Array

# For y = operation(a, b), and y's gradient g: the gradient of a, and that of b.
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
    tape = Tape()
    inputs = {name: Value(array, tape) for name, array in weights.items()}
    loss = function(inputs)
    loss.add_gradient(np.ones_like(loss.data))  # d loss / d loss = 1
    while tape.entries:
        result, pass_back = tape.entries.pop()
        pass_back(result.gradient())
    return float(loss.data), {name: value.gradient() for name, value in inputs.items()}


class Tape:
    """Every result so far, in order, each with the function that passes its gradient back."""

    def __init__(self) -> None:
        self.entries: list[tuple[Value, Callable[[Array], None]]] = []

    def record(self, data: Array, pass_back: Callable[[Array], None]) -> Value:
        result = Value(data, self)
        self.entries.append((result, pass_back))
        return result


class Value(NDArrayOperatorsMixin):
    """An array with a gradient. It has only the operations that the models use."""

    def __init__(self, data: Array, tape: Tape) -> None:
        self.data, self.shape, self.tape = data, data.shape, tape
        self.terms: list[Array] = []  # what the results that used this value have passed back
        self.products: list[tuple[Array, Array]] = []  # more terms, each a^T @ g, still to multiply
        self.indexed: Array | None = None  # the sum of those for parts of it, such as value[0]

    def add_gradient(self, term: Array) -> None:
        self.terms.append(term)

    def gradient(self) -> Array:
        """d loss / d this value: the sum of all that has been passed back to it."""
        terms = self.terms if self.indexed is None else [*self.terms, self.indexed]
        if self.products:
            # An RNN uses one matrix at every step. The sum of a^T @ g over the steps is one product
            # of their stacked rows, which is far quicker than many small ones.
            a, g = (np.concatenate(rows, axis=-2) for rows in zip(*self.products))
            terms = [*terms, a.swapaxes(-1, -2) @ g]
        return sum(terms[1:], start=terms[0]) if terms else np.zeros_like(self.data)

    def __add__(self, other: Any) -> Value:
        return elementwise(self.tape, np.add, self, other)

    def __mul__(self, other: Any) -> Value:
        return elementwise(self.tape, np.multiply, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        """NumPy calls this for the other operators, and for `np.exp` and the like."""
        if method != "__call__" or options or not (ufunc in RULES or ufunc is np.matmul):
            return NotImplemented
        if ufunc is np.matmul:
            return matmul(self.tape, *operands)
        return elementwise(self.tape, ufunc, *operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        """NumPy calls this for its other functions."""
        if function is np.concatenate:
            return concatenate(self.tape, *arguments, **options)
        if function is np.stack:
            return stack(self.tape, *arguments, **options)
        if function is np.zeros:  # with `like=`: a constant
            return np.zeros(*arguments, **options)
        return NotImplemented

    def __getitem__(self, index: Any) -> Value:
        def pass_back(g: Array) -> None:
            if self.indexed is None:
                self.indexed = np.zeros_like(self.data)
            if may_repeat(index):
                np.add.at(self.indexed, index, g)  # slower than +=, but it counts each repeat
            else:
                self.indexed[index] += g

        return self.tape.record(self.data[index], pass_back)

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Value]:
        return (self[index] for index in range(len(self)))

    def reshape(self, *shape: int) -> Value:
        y = self.data.reshape(shape)
        return self.tape.record(y, lambda g: self.add_gradient(g.reshape(self.shape)))

    def swapaxes(self, first: int, second: int) -> Value:
        y = self.data.swapaxes(first, second)
        return self.tape.record(y, lambda g: self.add_gradient(g.swapaxes(first, second)))

    @property
    def T(self) -> Value:
        return self.swapaxes(0, 1)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Value:
        y = self.data.sum(axis=axis, keepdims=True)

        def pass_back(g: Array) -> None:  # each term of a sum gets the sum's gradient
            self.add_gradient(np.broadcast_to(g.reshape(y.shape), self.shape))

        return self.tape.record(y if keepdims else y.squeeze(axis), pass_back)

    def max(self, axis: int, keepdims: bool = False) -> Array:
        """A constant, with no gradient. It is subtracted before a softmax, where it cancels."""
        return self.data.max(axis=axis, keepdims=keepdims)


def elementwise(tape: Tape, operation: np.ufunc, *operands: Any) -> Value:
    """Compute y = operation(a, b), and record how a and b get their shares of y's gradient g."""
    arrays = list(map(data_of, operands))
    y = operation(*arrays)

    def pass_back(g: Array) -> None:
        for operand, rule in zip(operands, RULES[operation], strict=True):
            if isinstance(operand, Value):
                operand.add_gradient(unbroadcast(rule(g, y, *arrays), operand.shape))

    return tape.record(y, pass_back)


def matmul(tape: Tape, left: Any, right: Any) -> Value:
    """For y = a @ b, the gradient of a is g @ b^T, and that of b is a^T @ g."""
    a, b = data_of(left), data_of(right)
    if b.ndim == 2:  # one matrix serves all of a's rows, however they are arranged
        a = a.reshape(-1, a.shape[-1])
    y = a @ b

    def pass_back(g: Array) -> None:
        g = g.reshape(y.shape)
        if isinstance(left, Value):
            left.add_gradient((g @ b.swapaxes(-1, -2)).reshape(left.shape))
        if isinstance(right, Value):
            right.products.append((a, g))

    return tape.record(y.reshape(*left.shape[:-1], -1), pass_back)


def concatenate(tape: Tape, parts: Sequence[Any], axis: int = 0) -> Value:
    """Each part gets its own slice of the gradient."""

    def pass_back(g: Array) -> None:
        g, start = g.swapaxes(0, axis), 0
        for part in parts:
            end = start + part.shape[axis]
            if isinstance(part, Value):
                part.add_gradient(g[start:end].swapaxes(0, axis))
            start = end

    return tape.record(np.concatenate([data_of(part) for part in parts], axis), pass_back)


def stack(tape: Tape, parts: Sequence[Any], axis: int = 0) -> Value:
    """As for `concatenate`, along a new axis."""

    def pass_back(g: Array) -> None:
        for part, share in zip(parts, np.moveaxis(g, axis, 0), strict=True):
            if isinstance(part, Value):
                part.add_gradient(share)

    return tape.record(np.stack([data_of(part) for part in parts], axis), pass_back)


def data_of(x: Any) -> Any:
    return x.data if isinstance(x, Value) else x


def may_repeat(index: Any) -> bool:
    """Whether an index can pick an element twice: x[[0, 0]] does, but a slice or a mask cannot."""
    parts = index if isinstance(index, tuple) else (index,)
    return any(np.ndim(part) > 0 and np.asarray(part).dtype != bool for part in parts)


def unbroadcast(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Sum a gradient over the axes along which NumPy repeated an operand of this shape."""
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    repeated = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return gradient.sum(axis=repeated).reshape(shape)
