"""Run a submission in a process of its own, so that it can hang or crash and spoil nothing else.

The grader sends the process one pickled trial at a time, and gets back one line of JSON. If the
process dies, the next trial starts a new one. This guards against accidents, and is not a sandbox.
"""

import faulthandler
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from minidecode.homework.observe import (
    PACKAGE,
    Failure,
    Observation,
    Outcome,
    Trial,
    is_student_code,
    observe,
)
from minidecode.homework.packing import pack, unpack
from minidecode.homework.program import Program
from minidecode.homework.submission import Files

MAX_MEMORY = 512 * 2**20
MAX_REPLY = 20_000_000  # bytes
READY = b"ready\n"
# The starts of the names of the audit events that Python raises as it starts a process.
NEW_PROCESS = "os.fork", "os.exec", "os.spawn", "os.posix_spawn", "os.system", "subprocess."


class Worker:
    """The grader's end of the process that runs one submission."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.process: subprocess.Popen[bytes] | None = None

    def run(self, path: str, trial: Trial) -> Outcome:
        """Run a trial on the function in one of the files."""
        process = self.process or self._start()
        assert process.stdin and process.stdout
        start = time.monotonic()
        with suppress(OSError):  # the process has died, which the empty reply will show
            pickle.dump((path, trial), process.stdin)
            process.stdin.flush()
        reply = process.stdout.readline(MAX_REPLY)
        outcome: Outcome
        if reply.endswith(b"\n"):
            saved = json.loads(reply, object_hook=unpack)
            is_failure = isinstance(saved, dict)
            outcome = Failure(**saved) if is_failure else [Observation(**each) for each in saved]
        elif len(reply) == MAX_REPLY:
            outcome = Failure("it returned far too much")
        elif time.monotonic() - start > trial.seconds:
            outcome = _timed_out(trial, "")
        else:
            status = process.wait()
            outcome = Failure(f"it ended Python before grading was done (exit status {status})")
        # After a failure it may still be running, and after a MemoryError still hold the memory.
        if isinstance(outcome, Failure) or b"MemoryError" in reply:
            self.close()
        return outcome

    def _start(self) -> subprocess.Popen[bytes]:
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        paths = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
        settings = {"PYTHONPATH": paths, "PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}
        self.process = process = subprocess.Popen(
            [sys.executable, "-BP", "-Xutf8", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self.folder.name,
            env=os.environ | settings | {"TMPDIR": self.folder.name},
        )
        assert process.stdin and process.stdout
        if not process.stdout.readline().endswith(READY):  # this must not cost a student marks
            raise OSError(f"the grader could not start Python (exit status {process.poll()})")
        pickle.dump(self.files, process.stdin)
        return process

    def close(self) -> None:
        if self.process:
            with suppress(OSError), self.process:  # closes the pipes, and waits
                self.process.kill()
            self.folder.cleanup()
        self.process = None


def serve() -> None:
    """The main function of the worker process."""
    # Keep the pipes private: the student's code prints to nowhere, and reads nothing.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for descriptor in 0, 1:
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    _set_limits()
    replies.write(READY)
    replies.flush()
    load = cache(partial(Program, pickle.load(requests)))
    thread = ThreadPoolExecutor(1)
    while requests.peek():
        path, trial = pickle.load(requests)
        # A last resort, which works even if C code holds the interpreter or the grader has died.
        faulthandler.dump_traceback_later(trial.seconds + 1, file=2, exit=True)
        try:
            reply = thread.submit(_run_trial, load, path, trial).result(trial.seconds)
        except TimeoutError:
            reply = vars(_timed_out(trial, _current_line()))
        else:
            faulthandler.cancel_dump_traceback_later()
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()
    os._exit(0)  # without waiting for any thread that the submission started


def _run_trial(load: Callable[[str], Program], path: str, trial: Trial) -> Any:
    program = load(path)
    try:
        function = program.function(trial.exercise)
    except ValueError as error:
        return vars(Failure(str(error)))
    reply = []
    for seen in observe(function, trial):
        if seen.undefined:
            seen = replace(seen, error=seen.error + program.why_undefined(seen.undefined))
        reply.append({key: pack(value) for key, value in vars(seen).items()})
    return reply


def _timed_out(trial: Trial, where: str) -> Failure:
    return Failure(f"it was still running after {trial.seconds:.3g} s{where}", timed_out=True)


def _current_line() -> str:
    for innermost in sys._current_frames().values():
        for frame, line in traceback.walk_stack(innermost):
            if is_student_code(file := frame.f_code.co_filename) and file != "<string>":
                return f", at line {line} of {file}"
    return ""


def _set_limits() -> None:
    def refuse_processes(event: str, arguments: Any) -> None:
        if event.startswith(NEW_PROCESS):  # one could outlive the worker
            raise PermissionError("homework may not start other processes")

    sys.addaudithook(refuse_processes)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C ends this process at once
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # the limit is already lower
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
