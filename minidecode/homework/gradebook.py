"""Grade a whole class into one CSV."""

import csv
import io
import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from minidecode import saving
from minidecode.escaping import as_cell
from minidecode.homework.assignment import Assignment
from minidecode.homework.judge import Verdict
from minidecode.homework.submission import Files

THREADS = min(4, os.cpu_count() or 1)  # each waits for one student's process


def write_grades(assignment: Assignment, students: Mapping[str, Files], output: Path) -> None:
    saving.require_new(output)  # fail now, and not after the grading
    output.parent.mkdir(parents=True, exist_ok=True)
    saving.writable(output)
    table = csv.writer(text := io.StringIO())
    table.writerow(["submission", "total", *(e.name for e in assignment.points), "feedback"])
    pool = ThreadPoolExecutor(THREADS)
    try:
        graded = zip(students, pool.map(partial(_grade, assignment), students.values()))
        for name, verdicts in tqdm(graded, total=len(students), leave=False, disable=None):
            marks = assignment.marks(verdicts)
            numbers = [f"{mark:.10g}" for mark in (math.fsum(marks), *marks)]
            feedback = "\n".join(str(verdict) for verdict in verdicts if not verdict)
            table.writerow([as_cell(name), *numbers, as_cell(feedback)])
    finally:
        pool.shutdown(cancel_futures=True)  # after Ctrl-C, start on no more students
    content = text.getvalue().encode("utf-8-sig")  # Excel needs the "-sig"
    saving.write_new(output.parent, {output.name: content})


def _grade(assignment: Assignment, files: Files) -> list[Verdict]:
    """An exercise that times out gets a second try, in case the computer was busy or asleep."""
    verdicts = dict(zip(assignment.points, assignment.grade(files)))
    late = {exercise: 0.0 for exercise, verdict in verdicts.items() if verdict.timed_out}
    verdicts |= zip(late, replace(assignment, points=late).grade(files))
    return list(verdicts.values())
