"""A student's folder: put the stubs in it, find the solutions in it, and grade them."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from minidecode.homework.child import grade_file
from minidecode.homework.judge import Verdict
from minidecode.homework.ladder import LADDER, Exercise

MOST_FILES = 10_000
WORKERS = min(4, os.cpu_count() or 1)
# What students hand in that is not a .py file.
OTHER_WORK = (".zip", ".ipynb", ".rar", ".7z", ".tar", ".gz", ".tgz", ".pdf", ".docx")
# An exercise's name, with what a browser or a learning platform may have put around it.
FILE_NAME = re.compile(
    rf"(.+_[\d-]+_)?(?P<name>{'|'.join(LADDER).replace('_', '[_ -]')})"
    r"( ?\(\d+\)|-\d+)?(\.\w+)+",
    re.IGNORECASE,
)


def start(folder: Path, exercises: Sequence[Exercise]) -> list[Exercise]:
    """Write the stubs that the folder does not have yet, and return which those were."""
    folder.mkdir(parents=True, exist_ok=True)
    taken = {exercise_of(path) for path in folder.iterdir()}
    new = [exercise for exercise in exercises if exercise.name not in taken]
    for exercise in new:
        with open(folder / f"{exercise.name}.py", "x", encoding="utf-8") as file:
            file.write(exercise.stub())
    return new


def exercise_of(file: Path) -> str | None:
    match = FILE_NAME.fullmatch(file.name)
    return re.sub("[ -]", "_", match["name"].lower()) if match else None


def files_in(folder: Path) -> list[Path]:
    """Every file at any depth, apart from hidden folders, caches and virtual environments."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__")) and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        files += [Path(parent, name) for name in names]
        if len(files) > MOST_FILES:
            raise ValueError(f"{folder} holds more than {MOST_FILES:,} files")
    return sorted(files)


def attempted(folder: Path) -> list[Exercise]:
    names = set(map(exercise_of, files_in(folder)))
    if not names - {None}:
        raise ValueError(f"{folder} has no exercise files: `minidecode homework start` writes them")
    return [exercise for name, exercise in LADDER.items() if name in names]


def solution_file(folder: Path, exercise: Exercise) -> Path:
    """The one file that answers an exercise. Where there are several, it never guesses."""
    name, files = f"{exercise.name}.py", files_in(folder)
    if folder / name in files:
        return folder / name
    named = [file for file in files if exercise_of(file) == exercise.name]
    found = [file for file in named if file.suffix.lower() == ".py"]
    if len({file.read_bytes() for file in found}) == 1:
        return found[0]
    near = found or named or [file for file in files if file.suffix.lower() in OTHER_WORK]
    listed = ", ".join(file.relative_to(folder).as_posix() for file in near[:5])
    if found:
        raise ValueError(f"there is more than one {name}, and they differ: {listed}")
    raise ValueError(f"there is no {name}" + (f", only {listed}" if near else ""))


def grade(
    folder: Path,
    exercises: Sequence[Exercise],
    seed: int,
    time_limit: float,
    workers: int = WORKERS,
) -> Iterator[Verdict]:
    def grade_one(exercise: Exercise) -> Verdict:
        try:
            file = solution_file(folder, exercise)
        except (ValueError, OSError) as error:
            return Verdict(exercise.name, False, str(error))
        return grade_file(exercise, file, seed, time_limit)

    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(grade_one, exercises)
