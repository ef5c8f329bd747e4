"""Use every core for work that BLAS would not spread by itself.

NumPy runs all but its matrix products on one core, and releases Python's lock while it does. So
threads can share a large pass, provided that BLAS does not start threads of its own inside each.
"""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Share = TypeVar("Share")
Answer = TypeVar("Answer")
Wait = Callable[[], object]  # returns once every thread has called it

ROWS_A_THREAD = 64  # each thread reads all of the weights, so fewer rows would not pay
POOL: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)
_setting_blas = threading.Lock()


@cache
def openblas() -> Any:
    """threadpoolctl's handle on NumPy's BLAS, if that is OpenBLAS with its own threads."""
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    ours = [each for each in found if not _is_another_wheels(Path(each.filepath))]
    if len(ours) == 1 and ours[0].internal_api == "openblas":
        return ours[0] if ours[0].threading_layer == "pthreads" else None
    return None


def _is_another_wheels(library: Path) -> bool:
    """SciPy and PyTorch each bring a BLAS of their own, which NumPy does not use."""
    packages = Path(np.__file__).resolve().parents[1]
    inside = library.is_relative_to(packages)
    return inside and not library.relative_to(packages).parts[0].startswith("numpy")


def cores() -> int:
    return openblas().num_threads if openblas() else 1


def count_for(rows: int) -> int:
    """How many threads should share a pass of this many rows."""
    count = cores()
    return count if rows >= count * ROWS_A_THREAD else 1


def deal(items: Sequence[Share], rows: Sequence[int]) -> list[list[Share]]:
    """A share of the items for each thread, with about as many rows. Each keeps their order."""
    count = min(count_for(sum(rows)), len(items))
    by_size = sorted(range(len(items)), key=rows.__getitem__)
    return [[items[i] for i in sorted(by_size[first::count])] for first in range(count)]


def run(task: Callable[[Share, Wait], Answer], shares: Sequence[Share]) -> list[Answer]:
    """task(share, wait) for each share, all at once. BLAS has one thread in the meantime."""
    if len(shares) == 1:
        return [task(shares[0], lambda: None)]
    answers: dict[int, Answer] = {}

    def require_in_step() -> None:
        if 0 < len(answers) < len(shares):
            raise ValueError(
                "the threads that share this pass ran different layers: try fast=False or --no-fast"
            )

    barrier = threading.Barrier(len(shares), action=require_in_step)

    def work(number: int) -> None:
        try:
            answers[number] = task(shares[number], barrier.wait)
            barrier.wait()
        except BaseException:
            barrier.abort()  # or the others would wait for ever
            raise

    with _setting_blas, _ctrl_c_deferred():
        before = cores()
        pool = ThreadPoolExecutor(len(shares))
        try:
            openblas().set_num_threads(1)
            futures = [pool.submit(work, number) for number in range(len(shares))]
            pool.shutdown()  # which waits for them
        except BaseException:
            barrier.abort()
            raise
        finally:
            openblas().set_num_threads(before)
    for future in futures:
        if (error := future.exception()) and not isinstance(error, threading.BrokenBarrierError):
            raise error
    return [answers[number] for number in range(len(shares))]


@contextmanager
def pool_for_products() -> Iterator[None]:
    """While this lasts, `POOL` has threads that can each take a part of a product."""
    with _ctrl_c_deferred(), ThreadPoolExecutor() as pool:
        token = POOL.set(pool)
        try:
            yield
        finally:
            POOL.reset(token)


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Hold back one Ctrl-C until the end. Raised inside `threading`, it can leave a lock held."""
    handler, pressed = signal.getsignal(signal.SIGINT), False
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    def defer(*_: object) -> None:
        nonlocal pressed
        pressed = True
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(signal.SIGINT, None)
