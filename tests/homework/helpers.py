import csv
import json
import zipfile
from pathlib import Path

from click.testing import CliRunner

from minidecode.cli.main import main

RIGHT = (Path(__file__).parent / "right_arrays.py").read_text()
# The same functions, but with no `def` that could be taken for the answer to another exercise.
RIGHT_UNSEEN = f"exec({RIGHT!r})"
TOP_K = """\
import numpy as np

def top_k(logits, k):
    logits = logits.copy()
    logits[np.argsort(-logits)[k:]] = -np.inf
    return logits
"""
WRONG = TOP_K.replace("[k:]", "[k + 1 :]")


def homework(*arguments):
    return CliRunner().invoke(main, ["homework", *map(str, arguments)], catch_exceptions=False)


def write(folder, files):
    """A dictionary in place of a file's content makes a zip."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            with zipfile.ZipFile(folder / name, "w") as archive:
                for member, text in content.items():
                    archive.writestr(member, text)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def notebook(*cells):
    code = [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "def top_k(:"}, *code]})


def rows_of(file):
    with open(file, encoding="utf-8-sig", newline="") as lines:
        return {row["submission"]: row for row in csv.DictReader(lines)}
