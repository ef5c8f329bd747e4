"""A linear layer's product, x @ weight.T, by the quickest route for the number of rows in x.

For two rows or more, BLAS first copies the weights into a layout of its own, which costs more than
a few rows' arithmetic. Two routes avoid the copy. They are known to pay only with OpenBLAS, so any
other BLAS gets the plain product.
"""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from minidecode.fast import cores
from minidecode.models.layers import Linear
from minidecode.step import Array

SMALL = 160_000  # weights in a matrix; for fewer, the copy is cheap
THREADED = 460_800  # OpenBLAS shares a matrix-vector product between cores from this many weights
TINY = 1_000_000  # the most multiplications that the kernel for tiny products takes on
MOST_THREADS = 4  # strips wait on memory, so more would only take longer to wake


class FastLinear(Linear):
    def __call__(self, x: Array) -> Array:
        y = project(x, self.weight)
        return y if self.bias is None else y + self.bias


def with_linear_layers(part: Any, kind: type[Linear]) -> Any:
    """A copy of a network, or of a part of one, whose linear layers are of another kind."""
    if isinstance(part, Linear):
        return kind(part.weight, part.bias)
    if isinstance(part, list):
        return [with_linear_layers(item, kind) for item in part]
    if is_dataclass(part) and not isinstance(part, type):
        inside = {field.name: getattr(part, field.name) for field in fields(part)}
        return replace(part, **{name: with_linear_layers(v, kind) for name, v in inside.items()})
    return part


def wants_cores(rows: int) -> bool:
    """Whether a pass of this many rows should borrow the cores, to multiply in strips.

    With AVX-512, OpenBLAS has a kernel for tiny products that reads its operands where they lie. On
    a large machine, BLAS's own threads do better.
    """
    has_kernel = cores.blas().kernel in ("SkylakeX", "Cooperlake", "SapphireRapids")
    return has_kernel and 1 < rows <= 64 and cores.available() <= 2 * MOST_THREADS


def project(x: Array, weight: Array) -> Array:
    if len(x) == 1 or len(x) > 96 or weight.size < SMALL or not cores.blas().controller:
        return x @ weight.T
    if wants_cores(len(x)) and x.size < TINY // 6:
        return _in_strips(x, weight, min(cores.borrowed(), MOST_THREADS)).T
    if len(x) <= (6 if weight.size > THREADED else 2):
        return _in_blocks(x, weight)
    return (weight @ x.T).T  # OpenBLAS copies the weights faster when they come first


def _in_blocks(x: Array, weight: Array) -> Array:
    """One matrix-vector product, which needs no copy, for each row of x and block of the weights.

    The first row brings a block of about 2 MB into the processor's cache, and the other rows find
    it there. A block is just large enough for BLAS to share it between the cores.
    """
    count = max(1, len(weight) // (THREADED // weight.shape[1] + 1))
    whole = len(weight) // count * count
    blocks = weight[:whole].reshape(count, 1, -1, weight.shape[1])
    products = blocks @ np.ascontiguousarray(x)[:, :, None]  # (blocks, rows of x, outputs, 1)
    result = products.swapaxes(0, 1).reshape(len(x), -1)
    return np.hstack([result, x @ weight[whole:].T]) if whole < len(weight) else result


def _in_strips(x: Array, weight: Array, threads: int) -> Array:
    """weight @ x.T by the tiny kernel, on a few rows of the weights at a time.

    A strip takes one row from each quarter (or sixth) of the matrix. Memory is then read as a few
    long runs, which the processor fetches ahead, so four beams cost little more than one.
    """
    if len(x) <= 6:  # the kernel fills its registers along the dot products
        height, columns = 4, np.ascontiguousarray(x).T
    else:  # or across the columns, 16 at a time
        height, columns = 6, np.zeros((x.shape[1], -(-len(x) // 16) * 16), x.dtype)
        columns[:, : len(x)] = x.T
    result = np.empty((len(weight), columns.shape[1]), x.dtype)
    whole = len(weight) // height * height
    strips, out = (
        a[:whole].reshape(height, -1, a.shape[1]).transpose(1, 0, 2) for a in (weight, result)
    )
    threads = threads if len(x) > 4 else 1  # for so few, one core keeps up with the memory

    def multiply(number: int) -> None:
        share = cores.part(len(strips), number, threads)
        np.matmul(strips[share], columns, out[share])

    cores.in_parallel(multiply, threads)
    if whole < len(weight):
        result[whole:] = weight[whole:] @ columns
    return result[:, : len(x)]


def in_row_order(x: Array) -> Array:
    """x, with each row in one piece, as the filters like it. Band by band, it stays in cache."""
    if x.flags.c_contiguous:
        return x
    rows = np.empty_like(x, order="C")
    for start in range(0, x.shape[1], 512):
        rows[:, start : start + 512] = x[:, start : start + 512]
    return rows
