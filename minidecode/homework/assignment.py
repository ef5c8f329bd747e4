"""For the instructor: which exercises count, for how much, and the marks of a whole class."""

from __future__ import annotations

import csv
import math
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from minidecode.homework import folders
from minidecode.homework.child import OUT_OF_TIME
from minidecode.homework.judge import Verdict
from minidecode.homework.ladder import LADDER, chosen

MOST_UNPACKED = 2**28  # bytes
# In a flat export, each name starts with its owner, up to a number or a date. A long second number
# is the file's own, as in lee_31_900417_top_p.py.
OWNER = re.compile(r"(.+_\d+)_\d{5,}_|(.+_[\d-]+)_")


@dataclass(frozen=True)
class Assignment:
    points: dict[str, float]
    seed: int  # picks the hidden inputs; 0 means that there are none
    time_limit: float

    @staticmethod
    def parse(choices: Sequence[str], seed: int, time_limit: float) -> Assignment:
        """Each choice is EXERCISE or EXERCISE=POINTS. No choices means every exercise."""
        points = {}
        for choice in choices or LADDER:
            name, equals, worth = choice.partition("=")
            [exercise] = chosen([name])
            if equals and not re.fullmatch(r"\d{1,6}(\.\d+)?|\.\d+", worth):
                raise ValueError(f"{choice}: points must be a number such as 2 or 0.5")
            if exercise.name in points:
                raise ValueError(f"{exercise.name} is listed twice")
            points[exercise.name] = float(worth or 1)
        return Assignment({e.name: points[e.name] for e in chosen(points)}, seed, time_limit)

    def grade(self, folder: Path) -> Iterator[Verdict]:
        """One exercise at a time: a container has a small share of the cores that it can see."""
        return folders.grade(folder, chosen(self.points), self.seed, self.time_limit, workers=1)

    def earned(self, verdict: Verdict) -> float:
        return self.points[verdict.exercise] * verdict.passed


def grade_class(assignment: Assignment, export: Path, output: Path) -> int:
    """Write a row for each submission in a folder or a zip, and return how many there were."""
    with tempfile.TemporaryDirectory() as scratch:
        if export.is_file():
            export = _unpack(export, Path(scratch))
        submissions = _submissions(export)
        # Excel needs the byte-order mark to read UTF-8.
        with (
            open(output, "x", 1, encoding="utf-8-sig", errors="replace", newline="") as file,
            ThreadPoolExecutor(folders.WORKERS) as pool,  # an endless loop holds up one worker only
        ):
            table = csv.writer(file)
            table.writerow(["submission", "total", *assignment.points, "feedback"])
            graded = pool.map(partial(_grade_submission, assignment), submissions.values())
            names = tqdm(submissions, unit="student", leave=False, disable=None)
            for name, verdicts in zip(names, graded):
                marks = [assignment.earned(verdict) for verdict in verdicts]
                numbers = [f"{mark:.10g}" for mark in (math.fsum(marks), *marks)]
                feedback = "\n".join(str(verdict) for verdict in verdicts if not verdict)
                table.writerow([_as_text(name), *numbers, _as_text(feedback)])
    return len(submissions)


def _submissions(export: Path) -> dict[str, list[Path]]:
    """Each student's folder, zip or loose files."""
    entries = _visible(export)
    if len(entries) == 1 and entries[0].is_dir():  # one student, or a folder around them all?
        inside = _visible(entries[0])
        if len(inside) > 1 and not any(map(_is_ownerless, inside)):
            entries = inside
    submissions = defaultdict(list)
    for entry in entries:
        if _is_ownerless(entry):
            raise ValueError(f"cannot tell whose {entry} is: give each student a folder or a zip")
        if entry.is_file() and (owner := OWNER.match(entry.name)):
            submissions[owner[1] or owner[2]].append(entry)
        elif entry.is_dir() or entry.suffix.lower() in folders.OTHER_WORK:
            submissions[entry.name if entry.is_dir() else entry.stem].append(entry)
    if not submissions:
        raise ValueError(f"{export} has no submissions: give each student a folder or a zip")
    return submissions


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))


def _is_ownerless(path: Path) -> bool:
    return path.suffix.lower() == ".py" and not OWNER.match(path.name)


def _grade_submission(assignment: Assignment, paths: Sequence[Path]) -> list[Verdict]:
    """Grade a copy, with its zips unpacked and the platform's prefixes taken off its names."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            for path in paths:
                for file in folders.files_in(path) if path.is_dir() else [path]:
                    name = file.relative_to(path) if path.is_dir() else OWNER.sub("", file.name)
                    copy = Path(scratch, name)
                    if copy.exists():
                        raise ValueError(f"there is more than one {name}")
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    if file.suffix.lower() == ".zip":
                        _unpack(file, copy)
                    else:
                        shutil.copyfile(file, copy)
        except (ValueError, OSError) as error:
            return [Verdict(name, False, str(error)) for name in assignment.points]
        verdicts = {verdict.exercise: verdict for verdict in assignment.grade(Path(scratch))}
        # A computer that was busy or asleep makes right answers late too, so they get another try.
        late = {name: 0.0 for name, v in verdicts.items() if v.feedback.startswith(OUT_OF_TIME)}
        verdicts |= {v.exercise: v for v in replace(assignment, points=late).grade(Path(scratch))}
        return list(verdicts.values())


def _unpack(archive: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(archive) as zipped:
            if sum(member.file_size for member in zipped.infolist()) > MOST_UNPACKED:
                raise ValueError(f"{archive.name} unpacks to more than {MOST_UNPACKED >> 20} MB")
            for member in zipped.infolist():
                member.filename = member.filename.replace("\\", "/")  # as PowerShell writes them
                zipped.extract(member, folder)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise ValueError(f"{archive.name} cannot be unzipped: {error}") from error
    return folder


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and holds 32,767 characters."""
    return ("'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell)[:32_000]
