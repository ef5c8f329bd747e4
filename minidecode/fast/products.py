"""Matrix products, which take nearly all of the time. Nothing here changes the maths."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from minidecode.models.layers import Linear
from minidecode.step import Array

# With AVX-512, OpenBLAS has a kernel for tiny products that reads its operands where they lie.
# `_in_strips` runs it on two cores at most, so on a large machine BLAS's own threads do better.
_BUILD = np.show_config(mode="dicts")
_STRIPS_PAY = (
    "openblas" in _BUILD["Build Dependencies"]["blas"]["name"]
    and not {"AVX512_SKX", "X86_V4"}.isdisjoint(_BUILD["SIMD Extensions"].get("found", ()))
    and (os.cpu_count() or 1) <= 8
)
TINY = 1_000_000  # the most multiplications that the kernel takes on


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


def project(x: Array, weight: Array) -> Array:
    """x @ weight.T, for x (N, inputs) and weight (outputs, inputs), in the fastest way for N.

    For two rows or more, BLAS first copies the weights into a layout of its own, which costs more
    than a few rows' arithmetic. It copies faster when the weights come first.
    """
    if len(x) > 384:
        return x @ weight.T
    threaded = len(x) == 1 and weight.size > 460_800  # BLAS makes no copy, and uses every core
    if _STRIPS_PAY and not threaded and len(x) <= 64 and x.size < TINY // 6 < weight.size:
        return _in_strips(x, weight).T
    return (weight @ x.T).T


def _in_strips(x: Array, weight: Array) -> Array:
    """weight @ x.T without BLAS's copy, by multiplying a few rows of the weights at a time.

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
    if len(x) <= 4:  # one core keeps up with the memory
        np.matmul(strips, columns, out)
    else:
        half = len(strips) * 9 // 20  # a little less, since the other core takes time to wake
        other = _second_core(os.getpid()).submit(np.matmul, strips[:half], columns, out[:half])
        np.matmul(strips[half:], columns, out[half:])
        other.result()
    if whole < len(weight):
        result[whole:] = weight[whole:] @ columns
    return result[:, : len(x)]


@cache
def _second_core(process: int) -> ThreadPoolExecutor:
    """One for each process, because a thread does not survive a fork."""
    return ThreadPoolExecutor(1)


def in_row_order(x: Array) -> Array:
    """x, with each row in one piece, as the filters like it. Band by band, it stays in cache."""
    if x.flags.c_contiguous:
        return x
    rows = np.empty_like(x, order="C")
    for start in range(0, x.shape[1], 512):
        rows[:, start : start + 512] = x[:, start : start + 512]
    return rows
