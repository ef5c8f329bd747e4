"""A linear layer's product, x @ weight.T, by the quickest route for the number of rows in x.

For two rows or more, BLAS first copies the weights into a layout of its own, which costs more than
a few rows' arithmetic. The routes here avoid the copy, or make it cheaper. They are known to pay
only with OpenBLAS, so any other BLAS gets the plain product.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from minidecode.fast import cores
from minidecode.models.layers import Linear
from minidecode.step import Array

AVX2, AVX512 = ("Haswell", "Zen"), ("SkylakeX", "Cooperlake", "SapphireRapids")  # kernels
SMALL = 160_000  # weights in a matrix; for fewer, the copy is cheap
THREADED = 460_800  # OpenBLAS shares a matrix-vector product between cores from this many weights
TINY = 1_000_000  # the most multiplications that the kernel for tiny products takes on
MAX_ROWS = 96  # with more, the copy is a small part of the work
BAND = 2048  # outputs, few enough that their results stay in the processor's cache
MAX_THREADS = 4  # strips wait on memory, so more would only take longer to wake

Product = Callable[[Array], Array]  # x -> x @ weight.T, for one matrix of weights


@dataclass(frozen=True)
class FastLinear(Linear):
    """It finds the route for each number of rows once: a small pass has no time to spare."""

    routes: dict[int, Product] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __call__(self, x: Array) -> Array:
        if len(x) > MAX_ROWS or x.ndim != 2 or x.dtype != np.float32:
            return super().__call__(x)
        if (product := self.routes.get(len(x))) is None:
            product = self.routes[len(x)] = route(self.weight, len(x))
        return product(x) if self.bias is None else product(x) + self.bias

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts without routes, since they would not follow a change to its weights."""
        return type(self), (self.weight, self.bias)


def with_linear_layers(part: Any, kind: type[Linear]) -> Any:
    """A copy of a network, or of a part of one, whose linear layers are of another kind."""
    if isinstance(part, Linear):
        return kind(part.weight, part.bias)
    if isinstance(part, list):
        return [with_linear_layers(item, kind) for item in part]
    if is_dataclass(part) and not isinstance(part, type):
        inside = {each.name: getattr(part, each.name) for each in fields(part)}
        return replace(part, **{name: with_linear_layers(v, kind) for name, v in inside.items()})
    return part


def wants_cores(rows: int) -> bool:
    """Whether a pass of this many rows should borrow the cores, to multiply in strips.

    With AVX-512, OpenBLAS has a kernel for tiny products that reads its operands where they lie. On
    a large machine, BLAS's own threads do better.
    """
    return cores.blas().kernel in AVX512 and 1 < rows <= 64 and cores.available() <= 2 * MAX_THREADS


def route(weight: Array, rows: int) -> Product:
    """The quickest way to multiply by this matrix, for a float32 x with this many rows."""
    blas, inputs = cores.blas(), weight.shape[1]
    is_usual = weight.dtype == np.float32 and weight.flags.c_contiguous and weight.size >= SMALL
    if is_usual and rows and blas.controller:
        if wants_cores(rows) and rows * inputs < TINY // 6:
            return partial(_in_strips, weight)
        if rows <= 4 and weight.size < THREADED and blas.kernel in AVX2 and inputs % 2 == 0:
            return partial(_as_complex, weight.view(np.complex64))
        if rows > (4 if weight.size > THREADED else 2):
            return partial(_weights_first, weight)
        if rows > 1:
            return partial(_in_blocks, *_blocks(weight))
    return lambda x: x @ weight.T


def _as_complex(weight: Array, x: Array) -> Array:
    """A matrix-vector product for each row, of a matrix that BLAS would leave to one core.

    One core cannot read memory at its full speed, and BLAS does share a complex product. So read
    each two numbers as one: the real part of (a + bi)(c - di) is ac + bd, their dot product.
    """
    pairs = np.ascontiguousarray(x).view(np.complex64).conj()
    return (pairs[:, None] @ weight.T).real[:, 0]


def _blocks(weight: Array) -> tuple[Array, Array]:
    """Blocks just large enough for BLAS to share each between the cores, and any rows left over."""
    count = max(1, len(weight) // (THREADED // weight.shape[1] + 1))
    whole = len(weight) // count * count
    return weight[:whole].reshape(count, 1, -1, weight.shape[1]), weight[whole:]


def _in_blocks(blocks: Array, rest: Array, x: Array) -> Array:
    """One matrix-vector product, which needs no copy, for each row of x and block of the weights.

    The first row brings a block of about 2 MB into the processor's cache, and the other rows find
    it there.
    """
    products = blocks @ np.ascontiguousarray(x)[:, :, None]  # (blocks, rows of x, outputs, 1)
    result = products.swapaxes(0, 1).reshape(len(x), -1)
    return np.hstack([result, x @ rest.T]) if len(rest) else result


def _weights_first(weight: Array, x: Array) -> Array:
    """(weight @ x.T).T, because OpenBLAS copies the weights faster when they come first.

    It takes 8 rows of x at a time, and is slower on a last group of fewer, so pad x with zeros.
    """
    padded = x
    if len(x) % 8:
        padded = np.zeros_like(x, shape=(_round_up(len(x), 8), x.shape[1]))
        padded[: len(x)] = x
    if len(weight) <= 4 * BAND:
        return (weight @ padded.T).T[: len(x)]
    # The logits are turned back into rows band by band, while the processor still holds each.
    result = np.empty((len(x), len(weight)), x.dtype)
    for start in range(0, len(weight), BAND):
        result[:, start : start + BAND] = (weight[start : start + BAND] @ padded.T).T[: len(x)]
    return result


def _in_strips(weight: Array, x: Array) -> Array:
    """(weight @ x.T).T by the tiny kernel, on a few rows of the weights at a time.

    A strip takes one row from each quarter (or sixth) of the matrix. Memory is then read as a few
    long runs, which the processor fetches ahead, so four beams cost little more than one.
    """
    if len(x) <= 6:  # the kernel is quickest with x as it is
        height, columns = 4, np.ascontiguousarray(x).T
    else:  # or with x.T padded to a multiple of 16 columns
        height, columns = 6, np.zeros((x.shape[1], _round_up(len(x), 16)), x.dtype)
        columns[:, : len(x)] = x.T
    result = np.empty((len(weight), columns.shape[1]), x.dtype)
    whole = len(weight) // height * height
    strips, out = (
        a[:whole].reshape(height, -1, a.shape[1]).transpose(1, 0, 2) for a in (weight, result)
    )
    # For 4 rows or fewer, one core keeps up with the memory.
    threads = min(cores.borrowed(), MAX_THREADS) if len(x) > 4 else 1

    def multiply(number: int) -> None:
        share = cores.part(len(strips), number, threads)
        np.matmul(strips[share], columns, out[share])

    cores.in_parallel(multiply, threads)
    if whole < len(weight):
        result[whole:] = weight[whole:] @ columns
    return result[:, : len(x)].T


def _round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple


def in_row_order(x: Array) -> Array:
    """x, with each row in one piece, as the filters like it. It is faster band by band."""
    if x.flags.c_contiguous:
        return x
    rows = np.empty_like(x, order="C")
    for start in range(0, x.shape[1], 512):
        rows[:, start : start + 512] = x[:, start : start + 512]
    return rows
