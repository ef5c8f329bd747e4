"""Matrix products, which take nearly all of the time. Nothing here changes the maths."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache, singledispatch

import numpy as np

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


@singledispatch
def matmul(a: Array, b: Array) -> Array:
    """a @ b. On a GPU every product of the forward pass comes here, and cuda.py takes over."""
    return a @ b


def project(x: Array, weight: Array) -> Array:
    """x @ weight.T, for x (N, inputs) and weight (outputs, inputs), in the fastest way for N.

    For two rows or more, BLAS first copies the weights into a layout of its own, which costs more
    than a few rows' arithmetic. It copies faster when the weights come first.
    """
    if len(x) > 384 or not isinstance(x, np.ndarray):
        return matmul(x, weight.T)
    threaded = len(x) == 1 and weight.size > 460_800  # BLAS makes no copy, and uses every core
    if _STRIPS_PAY and not threaded and len(x) <= 64 and x.size < TINY // 6 < weight.size:
        return _in_strips(x, weight).T
    return (weight @ x.T).T


def dot_products(queries: Array, keys: Array) -> Array:
    """Each query (G, N, d) times each key (G, S, d). With few queries, the keys are best first."""
    if queries.shape[1] > 48 or not isinstance(keys, np.ndarray):
        return matmul(queries, keys.transpose(0, 2, 1))
    return _in_pieces(keys, queries.transpose(0, 2, 1).copy()).transpose(0, 2, 1).copy()


def softmax_times(scores: Array, values: Array) -> Array:
    """softmax(scores) @ values, in as few passes as it can over the scores, which it overwrites.

    For a long prompt they are by far the largest array. So BLAS adds them up, only the small result
    is divided, and the maximum is not subtracted when exp is safe without that.
    """
    large = isinstance(scores, np.ndarray) and scores.size > 2**15 and scores.shape[-1] > 16
    peak = scores.max(axis=-1, keepdims=True)
    if not (large and abs(peak).max() < 50):
        scores -= peak
    weights = np.exp(scores, out=scores)
    # Never BLAS for short rows: there OpenBLAS reads stray memory, which can raise a false warning.
    totals = weights @ np.ones_like(values[..., :1]) if large else weights.sum(-1, keepdims=True)
    return _in_pieces(weights, values) / totals


def _in_pieces(a: Array, b: Array) -> Array:
    """a @ b for stacks of matrices, in a few pieces that each count as tiny.

    That leaves BLAS's threads asleep. Once woken they spin, on the core that `_in_strips` needs.
    """
    rows, most = a.shape[1], TINY // b[0].size
    if not (_STRIPS_PAY and isinstance(a, np.ndarray) and most < rows <= 12 * most):
        return matmul(a, b)
    return np.concatenate([a[:, i : i + most] @ b for i in range(0, rows, most)], axis=1)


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
