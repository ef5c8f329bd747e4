"""Time `homework grade` on a class in which everyone hands in every exercise.

    python scripts/benchmark_class.py 300

One student in four has the slow solutions in plain Python, and the others those in NumPy.
"""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from minidecode.homework.exercises import NAMES

SOLUTIONS = Path(__file__).parents[1] / "tests" / "homework"

if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 300
    with tempfile.TemporaryDirectory() as scratch:
        for student in range(count):
            source = SOLUTIONS / ("right_loops.py" if student % 4 == 3 else "right_arrays.py")
            (folder := Path(scratch, "class", f"student{student}")).mkdir(parents=True)
            (folder / "homework.py").write_bytes(source.read_bytes())
        start = time.perf_counter()
        command = [sys.executable, "-m", "minidecode", "homework", "grade", "class"]
        subprocess.run(command, cwd=scratch, check=True)
        seconds = time.perf_counter() - start
        with open(Path(scratch, "grades.csv"), encoding="utf-8-sig") as file:
            assert [row["total"] for row in csv.DictReader(file)] == [str(len(NAMES))] * count
        print(f"{count} students in {seconds:.1f} s")
