"""Build the Gradescope autograder. Once it is uploaded, this module is its main program."""

import json
import sys
from dataclasses import replace
from pathlib import Path

from minidecode.homework.archives import zipped
from minidecode.homework.assignment import FILE_NAME, Assignment
from minidecode.homework.handout import package_files, requirements
from minidecode.homework.judge import Verdict
from minidecode.homework.submission import TooLarge, read_path

# By default Gradescope stops an autograder after 10 minutes, and the student then gets nothing.
# Two of those minutes are kept for starting processes and for judging.
MAX_SECONDS = 480
ENTER_SOURCE = """\
#!/usr/bin/env bash
set -euo pipefail
# Gradescope unpacks the zip in /autograder/source, and runs copies of the scripts from elsewhere.
cd "$(dirname "$0")"
[ -f assignment.json ] || cd source 2>/dev/null || cd /autograder/source
"""
SETUP = """\
# The image's python3 may be older than 3.11, and Gradescope needs it left as it is.
if ! (python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' && python3 -m venv venv); then
    rm -rf venv
    python3 -m pip install --target tools uv
    tools/bin/uv venv --seed --python '>=3.11' venv
fi
venv/bin/python -m pip install -r requirements.txt
"""
RUN = "venv/bin/python -m minidecode.homework.gradescope ../submission ../results/results.json\n"


def fitted(assignment: Assignment) -> Assignment:
    """The assignment, with a time limit at which every exercise may hang and grading still end."""
    most = MAX_SECONDS * 10 // len(assignment.points) / 10
    return replace(assignment, time_limit=min(assignment.time_limit, most))


def autograder(assignment: Assignment) -> bytes:
    files = {
        "setup.sh": ENTER_SOURCE + SETUP,
        "run_autograder": ENTER_SOURCE + RUN,
        FILE_NAME: assignment.to_json(),
        "requirements.txt": "\n".join(requirements()) + "\n",
    }
    return zipped(files | package_files())


def run_autograder(assignment: Assignment, submission: Path, results: Path) -> None:
    try:
        verdicts = assignment.grade(read_path(submission))
    except TooLarge as error:
        verdicts = [Verdict(exercise.name, 0, str(error)) for exercise in assignment.points]
    tests = [
        {
            "name": verdict.exercise,
            "score": mark,
            "max_score": points,
            "status": "passed" if verdict else "failed",
            "output": verdict.feedback,
            "visibility": "visible",
        }
        for verdict, mark, points in zip(
            verdicts, assignment.marks(verdicts), assignment.points.values()
        )
    ]
    results.parent.mkdir(parents=True, exist_ok=True)
    results.write_text(json.dumps({"tests": tests}, indent=2))


if __name__ == "__main__":
    run_autograder(Assignment.load(Path(FILE_NAME)), Path(sys.argv[1]), Path(sys.argv[2]))
