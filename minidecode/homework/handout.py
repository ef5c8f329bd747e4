"""What students start from: a file for each exercise, or one notebook."""

import base64
import json
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import requires
from pathlib import Path
from typing import Any

from minidecode import saving
from minidecode.homework.archives import zipped
from minidecode.homework.assignment import FILE_NAME, Assignment
from minidecode.homework.exercises import NAMES
from minidecode.homework.observe import PACKAGE
from minidecode.homework.submission import named_for

INTRODUCTION = """\
# Homework: how language models turn logits into text

| Exercise | Points | Task |
|---|---|---|
{rows}

{how} Your mark comes from the same checks, on those inputs and on hidden ones.
"""
FOR_FILES = """\
Each file holds one task. Fill in its function, and hand in the files under the same names. With
minidecode installed, grade yourself by running `minidecode homework check .` in this folder."""
FOR_NOTEBOOK = """\
Run the first cell. Then fill in each function, and run its cell to grade it. Hand in this notebook
as an `.ipynb` file: in Colab, that is under File, Download."""
SETUP = """\
# @title Run this cell first. It sets up the grader, which this notebook carries.
%pip install -q {needs}
import base64, functools, io, sys, tempfile, zipfile

_grader = tempfile.TemporaryDirectory()
_carried = "{carried}"
zipfile.ZipFile(io.BytesIO(base64.b64decode(_carried))).extractall(_grader.name)
sys.path.insert(0, _grader.name)
from minidecode.homework import check

check = functools.partial(check, handout=_grader.name)"""


def start(folder: Path, names: Sequence[str]) -> dict[str, bool]:
    """Write the stubs that the folder lacks. Return, for each exercise, whether its file is new.

    With no names, the exercises are those of the folder's handout, or else all.
    """
    given = Assignment.beside(folder) if folder.is_dir() else Assignment({})
    exercises = given.points if given.points and not names else given.only(names or NAMES).points
    names = [exercise.name for exercise in exercises]
    taken = {named_for(path.name, names) for path in folder.glob("*")}
    saving.write_new(folder, {f"{e.name}.py": e.stub() for e in exercises if e.name not in taken})
    return {name: name not in taken for name in names}


def as_zip(assignment: Assignment) -> bytes:
    stubs = {f"{exercise.name}.py": exercise.stub() for exercise in assignment.points}
    return zipped(stubs | {"README.md": _introduction(assignment, FOR_FILES)} | _public(assignment))


def as_notebook(assignment: Assignment) -> str:
    carried = base64.b64encode(zipped(package_files() | _public(assignment))).decode()
    needs = " ".join(f'"{need}"' for need in requirements())
    setup = _cell("code", SETUP.format(needs=needs, carried=carried), cellView="form")  # folded
    cells = [_cell("markdown", _introduction(assignment, FOR_NOTEBOOK)), setup]
    for exercise, points in assignment.points.items():
        heading = f"## `{exercise.name}` ({points:g} {'point' if points == 1 else 'points'})"
        code = f"{exercise.stub(in_notebook=True)}\n\ncheck({exercise.name});"
        cells += [_cell("markdown", heading), _cell("code", code)]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return json.dumps(
        {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 4},
        indent=1,
    )


def _cell(kind: str, source: str, **metadata: str) -> dict[str, Any]:
    not_run: dict[str, Any] = {"outputs": [], "execution_count": None} if kind == "code" else {}
    return {"cell_type": kind, "metadata": metadata, "source": source.splitlines(True), **not_run}


def _introduction(assignment: Assignment, how: str) -> str:
    rows = [f"| `{e.name}` | {points:g} | {e.summary} |" for e, points in assignment.points.items()]
    return INTRODUCTION.format(rows="\n".join(rows), how=how)


def _public(assignment: Assignment) -> dict[str, str]:
    return {FILE_NAME: replace(assignment, seed=0).to_json()}


def package_files() -> dict[str, str]:
    """minidecode's source, so that a notebook or an autograder grades as this very version does."""
    files = sorted(PACKAGE.rglob("*.py"))
    return {f.relative_to(PACKAGE.parent).as_posix(): f.read_text(encoding="utf-8") for f in files}


def requirements() -> list[str]:
    return [need for need in requires("minidecode") or [] if "extra ==" not in need]
