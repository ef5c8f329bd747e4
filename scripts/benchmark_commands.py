"""Time whole commands that transformers has no match for. Each one's best of three runs counts."""

import shlex
import shutil
import subprocess
import sys
import tempfile
import timeit
from datetime import date, timedelta
from pathlib import Path

from minidecode.homework.exercises import NAMES

SOLUTIONS = Path(__file__).parents[1] / "tests" / "homework" / "right_arrays.py"
COMMANDS = [
    "--help",
    "generate 'My plan is' --num-beams 8",
    "generate 'My plan is' --num-beams 8 --html page.html",
    "generate 'Who won?' --model dialogue --num-beams 50 --mmi bidi",
    "homework check solved top_p",
    "homework check solved",
    "train 10000-dates.tsv --out dates --epochs 1 --overwrite",
]


def prepare(folder):
    (folder / "solved").mkdir()
    for name in NAMES:
        shutil.copy(SOLUTIONS, folder / "solved" / f"{name}.py")
    days = (date(1900, 1, 1) + timedelta(5 * n) for n in range(10_000))
    (folder / "10000-dates.tsv").write_text("".join(f"{day:%d %B %Y}\t{day}\n" for day in days))


def seconds(command, folder):
    def run():
        arguments = [sys.executable, "-m", "minidecode", *shlex.split(command)]
        subprocess.run(arguments, cwd=folder, capture_output=True, check=True)

    return min(timeit.repeat(run, number=1, repeat=3))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch))
        print("| `minidecode` ... | Time |\n|---|---|")
        for command in COMMANDS:
            print(f"| `{command}` | {seconds(command, scratch):.2f} s |", flush=True)
