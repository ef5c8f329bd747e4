"""Grade a whole class into one CSV."""

import csv
import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from minidecode.escaping import as_cell
from minidecode.homework.assignment import Assignment
from minidecode.homework.handin import Files

WORKERS = min(4, os.cpu_count() or 1)  # each waits for one student's process


def write_grades(assignment: Assignment, students: Mapping[str, Files], output: Path) -> None:
    with (
        open(output, "w", encoding="utf-8-sig", newline="") as file,  # Excel needs the "-sig"
        ThreadPoolExecutor(WORKERS) as pool,
    ):
        table = csv.writer(file)
        table.writerow(["submission", "total", *(e.name for e in assignment.points), "feedback"])
        graded = zip(students, pool.map(assignment.grade_patiently, students.values()))
        try:
            for name, verdicts in tqdm(graded, total=len(students), leave=False, disable=None):
                marks = assignment.marks(verdicts)
                numbers = [f"{mark:.10g}" for mark in (math.fsum(marks), *marks)]
                feedback = "\n".join(str(verdict) for verdict in verdicts if not verdict)
                table.writerow([as_cell(name), *numbers, as_cell(feedback)])
        finally:
            pool.shutdown(cancel_futures=True)  # after Ctrl-C, start on no more students
