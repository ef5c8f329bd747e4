"""Grade one file in a process of its own, so that it can hang or crash and spoil nothing else.

The child only runs the file and writes down what happened; the parent judges that. This guards
against accidents. It is not a sandbox.
"""

import faulthandler
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from minidecode.homework.judge import Verdict, judge, probes_for
from minidecode.homework.ladder import LADDER, Exercise
from minidecode.homework.mistakes import Function
from minidecode.homework.observe import PACKAGE, described, is_students, observe

MOST_MEMORY = 512 * 2**20
MOST_ANSWER = 2_000_000  # characters
OUT_OF_TIME = "it was still running"
STARTS_A_PROCESS = re.compile(
    r"os\.(fork|exec|spawn|posix_spawn|system|startfile)|subprocess\.|_winapi\.CreateProcess"
)


def grade_file(exercise: Exercise, file: Path, seed: int, time_limit: float) -> Verdict:
    failure = partial(Verdict, exercise.name, False)
    command = [sys.executable, "-B", "-m", __name__, exercise.name, str(file.absolute())]
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(PACKAGE.parent)]))
    settings = {"PYTHONPATH": paths, "PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        answer, stack = Path(folder, "answer.json"), Path(folder, "stack.txt")
        try:
            status = subprocess.run(
                command,
                input=json.dumps([seed, time_limit, str(answer), str(stack)]).encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                env=os.environ | settings | {"OPENBLAS_NUM_THREADS": "1"},
                timeout=time_limit + 10,  # the child stops itself sooner, and says where it was
            ).returncode
        except subprocess.TimeoutExpired:
            return failure(_out_of_time(time_limit, ""))
        if not answer.exists():
            where = stack.read_text(errors="replace") if stack.exists() else ""
            early = f"it ended Python before grading was done (exit status {status})"
            return failure(_out_of_time(time_limit, where) if where else early)
        if answer.stat().st_size > MOST_ANSWER:
            return failure("it returned far too much")
        with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
            seen = json.loads(answer.read_bytes())
            return failure(seen) if isinstance(seen, str) else judge(exercise, seen, seed)
        return failure("its results could not be read")


def _out_of_time(limit: float, stack: str) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)', stack)
    places = [
        f", at line {line} of {Path(file).name}" for file, line in frames if is_students(file)
    ]
    return f"{OUT_OF_TIME} after {limit:g} s{''.join(places[:1])}"


def load_function(name: str, file: Path) -> Function:
    try:
        file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{file.name} is not UTF-8 text: save it as UTF-8") from None
    sys.path.append(str(file.parent))  # last, so that a student's random.py hides nothing
    function: Function = runpy.run_path(str(file), run_name=name).get(name)  # type: ignore[assignment]
    if not callable(function):
        raise ValueError(f"{file.name} has no function named {name}")
    return function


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
            resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))


def _main(name: str, file: Path) -> None:
    seed, time_limit, answer, stack = json.load(sys.stdin)
    exercise = LADDER[name]
    probes = probes_for(exercise, seed)
    with open(stack, "w") as where:
        # This timer is a C thread: it fires even inside NumPy, and even if the parent has died.
        faulthandler.dump_traceback_later(time_limit, file=where, exit=True)
        _confine()
        try:
            function = load_function(name, file)
            text = json.dumps([observe(exercise, function, probe) for probe in probes])
        except BaseException as error:
            text = json.dumps(described(error))
        folder = json.dumps(f"{file.parent}{os.sep}")[1:-1]
        Path(answer).write_text(text.replace(folder, ""))
        os._exit(0)  # without waiting for any thread that the solution started


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))
