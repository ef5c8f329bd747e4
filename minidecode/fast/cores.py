"""Use every core for work that BLAS would not spread by itself.

NumPy runs all but its matrix products on one core, and lets go of Python's lock while it does. So
threads can share such work, provided that BLAS does not start threads of its own inside each.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController


class Blas(NamedTuple):
    name: str  # such as "openblas" or "mkl"
    kernel: str  # the processor that OpenBLAS has picked its code for, such as "Haswell"
    controller: Any  # sets its number of threads; None unless it is an OpenBLAS that we can steer


@cache
def blas() -> Blas:
    """Ask NumPy's BLAS what it is. The processor's features do not tell: it may run older code."""
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    ours = [each for each in found if not _is_another_wheels(Path(each.filepath))]
    if len(ours) != 1:
        return Blas("unknown", "", None)
    info = ours[0].info()
    can_steer = info["internal_api"] == "openblas" and info["threading_layer"] == "pthreads"
    return Blas(
        info["internal_api"], info.get("architecture") or "", ours[0] if can_steer else None
    )


def _is_another_wheels(library: Path) -> bool:
    """SciPy and PyTorch each bring a BLAS of their own, which NumPy does not use."""
    packages = Path(np.__file__).resolve().parents[1]
    inside = library.is_relative_to(packages)
    return inside and not library.relative_to(packages).parts[0].startswith("numpy")


_in_use = threading.Lock()
_mine = threading.local()


def available() -> int:
    """How many threads `borrowed` would give, if no other thread has them."""
    return blas().controller.num_threads if blas().controller else 1


def borrowed() -> int:
    """How many threads the caller may use: 1, except inside `borrow`."""
    return getattr(_mine, "count", 1)


@contextmanager
def borrow() -> Iterator[int]:
    """Take over BLAS's threads, and give them back at the end. It yields how many there are.

    Only one caller has them at a time, so BLAS is always left as it was found. Any other gets 1.
    """
    controller = blas().controller
    if not controller or not _in_use.acquire(blocking=False):
        yield 1
        return
    count = controller.num_threads
    try:
        controller.set_num_threads(1)
        _mine.count = count
        yield count
    finally:
        _mine.count = 1
        controller.set_num_threads(count)
        _in_use.release()


def in_parallel(task: Callable[[int], object], count: int) -> None:
    """task(0), ..., task(count - 1) at once, the first in this thread. Call it inside `borrow`."""
    results: SimpleQueue[BaseException | None] = SimpleQueue()
    for number in range(1, count):
        _worker(os.getpid(), number).put((task, results))
    errors: list[BaseException | None] = []
    lent, _mine.count = borrowed(), 1
    try:
        task(0)
    finally:  # even after Ctrl-C, nothing may still be writing when the caller goes on
        _mine.count = lent
        errors += [results.get() for _ in range(1, count)]
    for error in filter(None, errors):
        raise error


@cache
def _worker(process: int, number: int) -> SimpleQueue[Any]:
    """A thread's inbox. Each process has its own, because a thread does not survive a fork."""
    inbox: SimpleQueue[Any] = SimpleQueue()

    def serve(task: Callable[[int], object], results: SimpleQueue[BaseException | None]) -> None:
        try:
            task(number)
            results.put(None)
        except BaseException as error:
            results.put(error)

    def loop() -> None:
        while True:
            serve(*inbox.get())

    threading.Thread(target=loop, daemon=True).start()
    return inbox


def part(length: int, number: int, count: int) -> slice:
    """The share of `length` items that falls to one of `count` threads."""
    return slice(length * number // count, length * (number + 1) // count)
