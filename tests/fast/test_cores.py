"""Threads share a large pass, and leave BLAS as they found it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from minidecode.fast import cores
from minidecode.fast.tiles import Tile

PREFIX = tuple(np.random.default_rng(0).integers(258, size=700).tolist())


@pytest.fixture(autouse=True)
def three_threads():
    with threadpool_limits(3):
        before = threadpool_info(), np.getbufsize()
        yield
        assert (threadpool_info(), np.getbufsize()) == before


def test_a_pass_split_between_threads_gives_the_same_logits(tiny):
    prefixes, workers, attend = [PREFIX, PREFIX[:300] + PREFIX], set(), Tile.attend

    def watched(*arguments):
        workers.add(threading.get_ident())
        return attend(*arguments)

    with mock.patch.object(Tile, "attend", watched):
        logits = tiny.step()(prefixes)
    np.testing.assert_allclose(logits, tiny.step(cache=False)(prefixes), atol=1e-4)
    assert len(workers) == cores.available()


def test_several_threads_can_run_large_passes_at_once(tiny):
    expected = tiny.step(cache=False)([PREFIX])
    with ThreadPoolExecutor(4) as pool:
        for logits in pool.map(lambda _: tiny.step()([PREFIX]), range(16)):
            np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("nth", [1, 2, 5])
def test_an_error_in_any_thread_reaches_the_caller_and_spoils_nothing(tiny, error, nth):
    step, calls, attend = tiny.step(), iter(range(1, 10**6)), Tile.attend

    def failing(*arguments):
        if next(calls) == nth:
            raise error
        return attend(*arguments)

    with mock.patch.object(Tile, "attend", failing), pytest.raises(error):
        step([PREFIX])
    np.testing.assert_allclose(step([PREFIX]), tiny.step(cache=False)([PREFIX]), atol=1e-4)
