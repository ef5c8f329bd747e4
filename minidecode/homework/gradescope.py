"""Write the handout and the Gradescope autograder, and be that autograder once it is uploaded."""

import json
import sys
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import requires
from pathlib import Path

from minidecode.homework.assignment import Assignment
from minidecode.homework.judge import Verdict
from minidecode.homework.ladder import LADDER
from minidecode.homework.observe import PACKAGE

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
HANDOUT = """\
# Homework: how language models turn logits into text

Each file holds one task. Fill in its function, and hand in the files under the same names.

| File | Points | Task |
|---|---|---|
{rows}

With minidecode installed, grade yourself by running `minidecode homework check .` in this folder.
Your mark comes from the same checks, on those inputs and on hidden ones.
"""


def build(assignment: Assignment, folder: Path) -> tuple[Path, Path]:
    handout, autograder = folder / "handout.zip", folder / "autograder.zip"
    if handout.exists() or autograder.exists():
        raise ValueError(f"{folder} already holds an assignment: choose another folder")
    folder.mkdir(parents=True, exist_ok=True)

    rows = [f"| {n}.py | {p:g} | {LADDER[n].summary} |" for n, p in assignment.points.items()]
    stubs = {f"{name}.py": LADDER[name].stub() for name in assignment.points}
    _write_zip(handout, stubs | {"README.md": HANDOUT.format(rows="\n".join(rows))})

    needs = [need for need in requires("minidecode") or [] if "extra ==" not in need]
    files = {
        "setup.sh": ENTER_SOURCE + SETUP,
        "run_autograder": ENTER_SOURCE + RUN,
        "assignment.json": json.dumps(asdict(assignment), indent=2),
        "requirements.txt": "\n".join(needs) + "\n",
    }
    for file in sorted([*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.toml")]):
        files[file.relative_to(PACKAGE.parent).as_posix()] = file.read_text(encoding="utf-8")
    _write_zip(autograder, files)
    return handout, autograder


def _write_zip(path: Path, files: Mapping[str, str]) -> None:
    with zipfile.ZipFile(path, "x") as archive:
        for name, text in files.items():
            member = zipfile.ZipInfo(name)
            member.create_system = 3  # Unix: the scripts stay executable if built on Windows
            member.external_attr = (0o100755 if text.startswith("#!") else 0o100644) << 16
            archive.writestr(member, text, zipfile.ZIP_DEFLATED)


def run_autograder(assignment: Assignment, submission: Path, results: Path) -> None:
    """Results are saved before each exercise too, in case the container is stopped."""
    verdicts = {
        name: Verdict(name, False, "grading ended before this") for name in assignment.points
    }

    def save() -> None:
        tests = [
            {
                "name": name,
                "score": assignment.earned(verdict),
                "max_score": assignment.points[name],
                "status": "passed" if verdict else "failed",
                "output": verdict.feedback,
                "visibility": "visible",
            }
            for name, verdict in verdicts.items()
        ]
        results.write_text(json.dumps({"tests": tests}, indent=2))

    results.parent.mkdir(parents=True, exist_ok=True)
    save()
    for verdict in assignment.grade(submission):
        verdicts[verdict.exercise] = verdict
        save()


if __name__ == "__main__":
    settings = json.loads(Path("assignment.json").read_text())
    run_autograder(Assignment(**settings), Path(sys.argv[1]), Path(sys.argv[2]))
