"""x @ weight.T, by the quickest route for the number of rows in x.

For two rows or more, BLAS first copies the weights into a layout of its own, which costs more than
a few rows' arithmetic. The routes here avoid the copy, or make it cheaper. They are known to pay
only with OpenBLAS, so any other BLAS gets the plain product.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from minidecode.fast import threads
from minidecode.step import Array

AVX512 = ("SkylakeX", "Cooperlake", "SapphireRapids")  # OpenBLAS's names for its kernels
SMALL = 160_000  # weights in a matrix; for fewer, the copy is cheap
THREADED = 460_800  # OpenBLAS shares a matrix-vector product between cores from this many weights
TINY = 1_000_000  # the most multiplications that the kernel for tiny products takes on
BAND = 2048  # outputs, few enough that their results stay in the processor's cache
HEAD_START = 200_000  # the weights that this thread gets through while the others wake
MAX_THREADS = 4  # strips wait on memory, so more would only take longer to wake


def matmul(x: Array, transposed: Array) -> Array:
    """x @ transposed, where that is a linear layer's weight.T."""
    weight, rows = transposed.T, len(x)
    if 1 < rows <= 96 and weight.size >= SMALL and _is_usual(weight, x):
        if threads.POOL.get() and x.size < TINY // 6:
            return in_strips(weight, x)
        if rows <= 6:
            return in_blocks(weight, x)
        return weights_first(weight, x)
    return x @ transposed


def _is_usual(weight: Array, x: Array) -> bool:
    is_float32 = x.dtype == weight.dtype == np.float32
    return is_float32 and x.ndim == 2 and weight.flags.c_contiguous and bool(threads.openblas())


def strips_for(rows: int) -> AbstractContextManager[None]:
    """Inside this, products go in strips if that pays. On many cores, BLAS's threads do better."""
    blas = threads.openblas()
    if 4 < rows <= 64 and blas and blas.architecture in AVX512 and blas.num_threads <= 8:
        return threads.pool_for_products()
    return nullcontext()


def in_blocks(weight: Array, x: Array) -> Array:
    """One matrix-vector product, which needs no copy, for each row of x and block of the weights.

    A block is about 2 MB: just large enough for BLAS to share it between the cores. The first row
    brings it into the processor's cache, and the other rows find it there.
    """
    count = max(1, len(weight) // (THREADED // weight.shape[1] + 1))
    whole = len(weight) // count * count
    blocks = weight[:whole].reshape(count, 1, -1, weight.shape[1])
    products = blocks @ np.ascontiguousarray(x)[:, :, None]  # (blocks, rows of x, outputs, 1)
    result = products.swapaxes(0, 1).reshape(len(x), -1)
    return np.hstack([result, x @ weight[whole:].T]) if whole < len(weight) else result


def weights_first(weight: Array, x: Array) -> Array:
    """(weight @ x.T).T, because OpenBLAS copies the weights faster when they come first.

    It takes 8 rows of x at a time, and is slower on a last group of fewer, so pad x with zeros.
    """
    columns = _padded(x, 8).T
    if len(weight) <= 4 * BAND:
        return (weight @ columns).T[: len(x)]
    return _in_rows(lambda band: weight[band] @ columns, len(x), len(weight))


def in_strips(weight: Array, x: Array) -> Array:
    """(weight @ x.T).T, a few rows of the weights at a time.

    With AVX-512, OpenBLAS has a kernel for tiny products that copies nothing. A strip takes one row
    from each quarter or sixth of the matrix, so memory is read as a few long runs, and prefetched.
    """
    if len(x) <= 12:  # the kernel is quickest with x as it is
        height, columns = 4, np.ascontiguousarray(x).T
    else:  # or with x.T padded to a multiple of 16 columns
        height, columns = 6, np.ascontiguousarray(_padded(x, 16).T)
    result = np.empty((len(weight), columns.shape[1]), x.dtype)
    whole = len(weight) // height * height
    strips = weight[:whole].reshape(height, -1, weight.shape[1]).swapaxes(0, 1)
    out = result[:whole].reshape(height, -1, result.shape[1]).swapaxes(0, 1)

    def multiply(part: slice) -> None:
        np.matmul(strips[part], columns, out=out[part])

    pool, count = threads.POOL.get(), min(threads.cores(), MAX_THREADS)
    assert pool
    size = int(len(out) * max(0, 1 - HEAD_START / weight.size) / count)  # for each other thread
    futures = [pool.submit(multiply, slice(i * size, (i + 1) * size)) for i in range(count - 1)]
    multiply(slice((count - 1) * size, None))
    result[whole:] = weight[whole:] @ columns
    for future in futures:
        future.result()
    if len(weight) <= 4 * BAND:
        return result.T[: len(x)]
    return _in_rows(lambda band: result[band], len(x), len(weight))


def _in_rows(columns_of: Callable[[slice], Array], rows: int, outputs: int) -> Array:
    """Logits are wanted in rows. Transpose them band by band, inside the processor's cache."""
    result = np.empty((rows, outputs), np.float32)
    for start in range(0, outputs, BAND):
        band = slice(start, start + BAND)
        result[:, band] = columns_of(band).T[:rows]
    return result


def _padded(x: Array, multiple: int) -> Array:
    """x, with rows of zeros up to a multiple of this many."""
    if len(x) % multiple == 0:
        return x
    padded = np.zeros_like(x, shape=(math.ceil(len(x) / multiple) * multiple, x.shape[1]))
    padded[: len(x)] = x
    return padded
