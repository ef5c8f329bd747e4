"""Run a submission in a process of its own, so that it can hang or crash and spoil nothing else.

The child only calls the student's functions and writes down what happened; the parent judges that.
If the child dies, a new one goes on from the next job. This guards against accidents, and is not a
sandbox.
"""

import faulthandler
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from minidecode.homework.compare import pack, unpack
from minidecode.homework.handin import Files
from minidecode.homework.inputs import Arguments, Function
from minidecode.homework.judge import Outcome
from minidecode.homework.observe import PACKAGE, Observation, is_students, observe
from minidecode.homework.program import Program

MAX_MEMORY = 512 * 2**20
MAX_ANSWER = 20_000_000  # characters
OUT_OF_TIME = "it was still running"
STARTS_A_PROCESS = re.compile(
    r"os\.(fork|exec|spawn|posix_spawn|system|startfile)|subprocess\.|_winapi\.CreateProcess"
)


@dataclass(frozen=True)
class Job:
    """One aspect of one exercise. It holds inputs only: no solution, and no answer."""

    exercise: str
    path: str
    call: Function
    cases: Sequence[Arguments]
    is_first: bool  # whether this is the exercise's first aspect, without which no other counts
    seconds: float


def run_jobs(files: Files, jobs: Sequence[Job]) -> Iterator[tuple[Job, Outcome]]:
    while jobs:
        outcomes = _run_child(files, jobs)
        yield from zip(jobs, outcomes)
        last, jobs = jobs[len(outcomes) - 1], jobs[len(outcomes) :]
        if last.is_first and isinstance(outcomes[-1], str):
            jobs = [job for job in jobs if job.exercise != last.exercise]


def _run_child(files: Files, jobs: Sequence[Job]) -> list[Outcome]:
    """The outcome of each job, up to and including one that ends the child."""
    paths = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
    settings = {"PYTHONPATH": paths, "PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        results, work = Path(scratch), Path(scratch, "work")
        work.mkdir()
        try:
            status = subprocess.run(
                [sys.executable, "-BP", "-Xutf8", "-c", f"from {__name__} import main; main()"],
                input=pickle.dumps((files, jobs, results)),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=work,
                env=os.environ | settings | {"TMPDIR": str(work)},
                timeout=sum(job.seconds for job in jobs) + 30,  # the child stops itself sooner
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
        if not (results / "stack").exists():  # no fault of the student's, so it must not cost marks
            raise OSError(f"the grader could not start a Python process (exit status {status})")
        outcomes: list[Outcome] = []
        for number, job in enumerate(jobs):
            if not (results / f"{number}.json").exists():
                stack = (results / "stack").read_text(errors="replace")
                early = f"it ended Python before grading was done (exit status {status})"
                timed_out = stack or status is None
                with suppress(FileNotFoundError):
                    stack += (results / f"{number}.stack").read_text(errors="replace")
                outcomes.append(_out_of_time(job, stack) if timed_out else early)
                break
            outcomes.append(_read(results / f"{number}.json", job))
            if (results / f"{number}.last").exists():
                break
        return outcomes


def _read(file: Path, job: Job) -> Outcome:
    if file.stat().st_size > MAX_ANSWER:
        return "it returned far too much"
    with suppress(ValueError, TypeError, RecursionError):
        seen = json.loads(file.read_bytes(), object_hook=unpack)
        if isinstance(seen, str):
            return seen
        if len(seen) == len(job.cases):
            return [Observation(**each) for each in seen]
    return "its results could not be read"


def _out_of_time(job: Job, stack: str) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)', stack)
    ours = "<string>"
    places = [
        f", at line {n} of {file}" for file, n in frames if is_students(file) and file != ours
    ]
    return f"{OUT_OF_TIME} after {job.seconds:.3g} s{''.join(places[:1])}"


def main() -> None:
    files, jobs, results = pickle.load(sys.stdin.buffer)
    program = cache(partial(Program, files))
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that no `except` can swallow Ctrl-C
    _confine()
    with open(results / "stack", "w") as stack:
        for number, job in enumerate(jobs):
            # This timer is a C thread: it fires even inside NumPy, and even if the parent has died.
            faulthandler.dump_traceback_later(job.seconds, file=stack, exit=True)
            # It reads the stack while that is changing, and so can lose the student's line. A
            # Python thread cannot, so one writes the stack down a little earlier.
            spare = threading.Timer(0.8 * job.seconds, _write_stack, [results / f"{number}.stack"])
            spare.daemon = True
            spare.start()
            text = json.dumps(_run_job(program(job.path), job))
            spare.cancel()
            (results / "unfinished").write_text(text)
            (results / "unfinished").replace(results / f"{number}.json")
            if "MemoryError" in text:  # it may still hold the memory, so a new child must go on
                (results / f"{number}.last").touch()
                break
    os._exit(0)  # without waiting for any thread that the submission started


def _write_stack(path: Path) -> None:
    with path.open("w") as file:
        faulthandler.dump_traceback(file, all_threads=True)


def _run_job(program: Program, job: Job) -> Any:
    try:
        function = program.function(job.exercise)
    except ValueError as error:
        return str(error)
    observations = []
    for seen in observe(function, job.exercise, job.call, job.cases, job.is_first):
        if missing := re.search(r"NameError: name '(\w+)'", seen.error):
            seen = replace(seen, error=seen.error + program.failures_of(missing[1]))
        observations.append({key: pack(value) for key, value in vars(seen).items()})
    return observations


def _confine() -> None:
    """A child that starts no process leaves none behind, on any system."""

    def refuse(event: str, arguments: Any) -> None:
        if STARTS_A_PROCESS.match(event):
            raise PermissionError("homework may not start other processes")

    sys.addaudithook(refuse)
    if sys.platform != "win32":
        import _posixsubprocess

        # multiprocessing starts its processes here, with no audit event.
        _posixsubprocess.fork_exec = lambda *arguments: refuse("os.fork", arguments)  # type: ignore
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # the limit is already lower
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
