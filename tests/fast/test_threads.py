"""Threads share a large pass, leave BLAS as they found it, and survive Ctrl-C."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from minidecode.fast import threads
from minidecode.fast.storage import Storage

PREFIX = tuple(np.random.default_rng(0).integers(258, size=700).tolist())


@pytest.fixture(autouse=True)
def three_threads():
    with threadpool_limits(3):
        before = threadpool_info()
        yield
        assert threadpool_info() == before


def test_a_pass_split_between_threads_gives_the_same_logits(tiny):
    prefixes, workers, write = [PREFIX[:300], PREFIX[:100] + PREFIX[:500]], set(), Storage.write

    def watched(*arguments):
        workers.add(threading.get_ident())
        return write(*arguments)

    with mock.patch.object(Storage, "write", watched):
        logits = tiny.step()(prefixes)
    np.testing.assert_allclose(logits, tiny.step(cache=False)(prefixes), atol=1e-4)
    assert len(workers) == threads.cores()


def test_many_rows_of_logits_keep_their_order(tiny):
    prefixes = [PREFIX[:length] for length in range(250, 0, -1)]
    expected = tiny.trace(PREFIX[:250]).logits[::-1]
    np.testing.assert_allclose(tiny.step()(prefixes), expected, atol=1e-4)


def test_several_threads_can_run_large_passes_at_once(tiny):
    expected = tiny.step(cache=False)([PREFIX])
    with ThreadPoolExecutor(4) as pool:
        for logits in pool.map(lambda _: tiny.step()([PREFIX]), range(16)):
            np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("nth", [1, 2, 5])
def test_an_error_in_any_thread_reaches_the_caller_and_spoils_nothing(tiny, error, nth):
    step, calls, write = tiny.step(), iter(range(1, 10**6)), Storage.write

    def failing(*arguments):
        if next(calls) == nth:
            raise error
        return write(*arguments)

    with mock.patch.object(Storage, "write", failing), pytest.raises(error):
        step([PREFIX])
    np.testing.assert_allclose(step([PREFIX]), tiny.step(cache=False)([PREFIX]), atol=1e-4)


CTRL_C_AT_EVERY_LINE = """
import itertools, signal, sys
from threadpoolctl import threadpool_limits
from minidecode.fast import threads
from minidecode.testing import tiny_model

threadpool_limits(2)
model, prompt, cores = tiny_model(50, context=512), (1, 2) * 100, threads.cores()
step, expected = model.step(), model.generate(prompt, 1)[0].tokens
for moment in itertools.count():
    lines = itertools.count()

    def press(frame, event, argument):
        if not frame.f_code.co_filename.endswith(("threads.py", "threading.py", "thread.py")):
            return None
        if event == "line" and next(lines) == moment:
            signal.raise_signal(signal.SIGINT)
        return press

    try:
        sys.settrace(press)
        model.generate(prompt, 1)
    except KeyboardInterrupt:
        pass
    else:
        if next(lines) <= moment:
            break
    finally:
        sys.settrace(None)
    assert model.generate(prompt, 1)[0].tokens == expected and threads.cores() == cores
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
print(moment)
"""


@pytest.mark.slow
def test_ctrl_c_at_any_line_of_the_threading_leaves_later_calls_working():
    command = [sys.executable, "-c", CTRL_C_AT_EVERY_LINE]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and int(done.stdout) > 5, done.stderr
