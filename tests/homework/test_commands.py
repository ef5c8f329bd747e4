"""The homework commands, on the files that students and platforms really make."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from minidecode.cli.main import main
from minidecode.homework.ladder import LADDER

RIGHT = (Path(__file__).parent / "right_arrays.py").read_text()
WRONG = RIGHT + "\nright = top_k\ndef top_k(x, k): return right(x, min(k + 1, len(x)))\n"


def homework(*arguments):
    return CliRunner().invoke(main, ["homework", *map(str, arguments)], catch_exceptions=False)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def zipped(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


def test_start_writes_every_stub_and_never_overwrites(tmp_path):
    write(tmp_path, {"top_p.py": "mine", "Top_K.py": "mine too"})
    result = homework("start", tmp_path)
    assert result.exit_code == 0 and f"Begin with {tmp_path / 'softmax.py'}" in result.stdout
    assert len(list(tmp_path.iterdir())) == len(LADDER) == len(homework("list").stdout.splitlines())
    assert (tmp_path / "top_p.py").read_text() == "mine"
    assert (tmp_path / "Top_K.py").read_text() == "mine too"
    result = homework("check", tmp_path, "rope")
    assert (result.exit_code, result.stdout) == (1, "FAIL  rope: not started\n0 of 1 passed\n")


def test_the_whole_ladder_passes_and_leaves_the_folder_as_it_was(tmp_path):
    write(tmp_path, {f"{name}.py": f"from shared import {name}" for name in LADDER})
    result = homework("check", write(tmp_path, {"shared.py": RIGHT}))
    assert result.exit_code == 0, result.output
    assert f"{len(LADDER)} of {len(LADDER)} passed" in result.stdout
    assert len(list(tmp_path.iterdir())) == len(LADDER) + 1


def test_a_broken_file_fails_alone_and_says_why(tmp_path):
    broken = {
        "softmax": ("def softmax(:", "SyntaxError"),
        "temperature": ("import sys\ndef temperature(*a): sys.exit(0)", "SystemExit"),
        "top_p": ("import os\nos._exit(0)", "ended Python before grading was done"),
        "min_p": ("def other(): pass", "min_p.py has no function named min_p"),
        "score": ("def score(*a):\n  return a[9]", 'File "score.py", line 2'),
        "rope": ("def rope(*a): return input()", "EOFError"),
        "gru_step": ("def gru_step(*a): return [0.5] * 10**6", "far too much"),
        "no_repeat_ngram": ("from minidecode.filters import *", "minidecode's own code"),
    }
    write(tmp_path, {f"{name}.py": source for name, (source, _) in broken.items()})
    result = homework("check", write(tmp_path, {"top_k.py": RIGHT}))
    assert result.exit_code == 1 and "pass  top_k" in result.stdout
    for name, (_, cause) in broken.items():
        assert cause in result.stdout.split(f"FAIL  {name}")[1].split("FAIL")[0]


def test_an_endless_flood_of_output_is_stopped_and_its_line_shown(tmp_path):
    write(tmp_path, {"greedy.py": "def greedy(*a):\n  while 1: print('x' * 9999)"})
    result = homework("check", tmp_path, "--time-limit", 1)
    assert result.stdout.splitlines() == [
        "FAIL  greedy: it was still running after 1 s, at line 2 of greedy.py",
        "0 of 1 passed",
    ]


@pytest.mark.parametrize(
    "start",
    [
        "import subprocess, sys; subprocess.Popen([sys.executable, '-c', ''])",
        "import os; os.system('exit')",
        "import multiprocessing as m; m.get_context('spawn').Process(target=int).start()",
    ],
)
def test_a_submission_cannot_start_a_process_to_leave_behind(tmp_path, start):
    result = homework("check", write(tmp_path, {"top_k.py": f"{start}\n{RIGHT}"}))
    assert result.exit_code == 1 and "may not start other processes" in result.stdout


def test_a_hung_submission_ends_even_if_the_grader_is_killed(tmp_path):
    beat = tmp_path / "beat"
    source = f"import time\nwhile 1: open({str(beat)!r}, 'a').write('.'); time.sleep(0.01)"
    command = "-m", "minidecode", "homework", "check", write(tmp_path, {"top_k.py": source})
    with subprocess.Popen([sys.executable, *command, "--time-limit", "1"]) as grader:
        while not beat.exists() and grader.poll() is None:
            time.sleep(0.01)
        grader.kill()
    sizes = [-1, beat.stat().st_size]
    while sizes[-1] != sizes[-2]:
        assert len(sizes) < 60, "it is still running"
        time.sleep(0.3)
        sizes.append(beat.stat().st_size)


@pytest.mark.parametrize(
    ("files", "outcome"),
    [
        ({"top_k.py": ("# é\n" + RIGHT).replace("\n", "\r\n").encode("utf-8-sig")}, "pass"),
        ({"week 3/work/Top_K.PY": RIGHT, "__MACOSX/top_k.py": "", ".old/top_k.py": ""}, "pass"),
        ({"top-k (1).py": RIGHT}, "pass"),
        ({"top_k.py": RIGHT, "old/top_k.py": WRONG, "random.py": "1 / 0"}, "pass"),
        ({"top_k.py": RIGHT.encode("utf-16")}, "save it as UTF-8"),
        ({"top_k.py": ("# é\n" + RIGHT).encode("cp1252")}, "save it as UTF-8"),
        ({"top_k.py.txt": RIGHT}, "there is no top_k.py, only top_k.py.txt"),
        ({"work.ipynb": "{}"}, "there is no top_k.py, only work.ipynb"),
        ({"a/top_k.py": RIGHT, "b/top_k.py": WRONG}, "differ: a/top_k.py, b/top_k.py"),
    ],
)
def test_files_as_people_save_them(tmp_path, files, outcome):
    result = homework("check", write(tmp_path, files), "top_k")
    assert outcome in result.stdout.splitlines()[0] or outcome in result.stdout.splitlines()[1][6:]
    assert result.exit_code == (outcome != "pass")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "."], "has no exercise files"),
        (["check", "absent"], "absent is not a folder"),
        (["check", "absent", "top_k"], "absent is not a folder"),
        (["start", ".", "top_q"], "there is no exercise 'top_q'"),
        (["build", ".", "top_p=-1"], "points must be a number"),
        (["build", ".", "top_p", "top-p=2"], "listed twice"),
        (["grade", "."], "has no submissions"),
    ],
)
def test_bad_arguments_are_named_and_write_nothing(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    result = homework(*arguments)
    assert result.exit_code == 1 and cause in result.output
    assert not list(tmp_path.iterdir())


def test_a_class_is_graded_into_one_csv_however_it_was_exported(tmp_path):
    export = tmp_path / "export" / "assignment_7"
    files = {"Zoë_12_file/hw/TOP_K.py": RIGHT, "=1+1/top_k.py": WRONG, "metadata.yml": ""}
    files |= {"lee_31_900417_top_k-1.py": RIGHT, "lee_31_900418_min_p.py": RIGHT, "torn.zip": "PK"}
    files |= {"team_1_top_k.py": RIGHT, "team_2_top_k.py": WRONG, "uma.ipynb": "{}"}
    zipped(write(export, files) / "kim.zip", {"hw\\min_p.py": RIGHT})
    zipped(export / "ola" / "work.ZIP", {"hw/top_k.py": RIGHT})
    archive = shutil.make_archive(tmp_path / "class", "zip", export.parent)

    output = tmp_path / "grades.csv"
    command = "grade", archive, "top_k=2.5", "min_p", "--output", output
    assert homework(*command).exit_code == 0
    with open(output, encoding="utf-8-sig", newline="") as file:
        rows = {row["submission"]: row for row in csv.DictReader(file)}
    totals = {"'=1+1": "0", "Zoë_12_file": "2.5", "kim": "1", "lee_31": "3.5", "ola": "2.5"}
    totals |= {"team_1": "2.5", "team_2": "0", "torn": "0", "uma": "0"}
    assert {name: row["total"] for name, row in rows.items()} == totals
    assert "keeps k + 1 tokens" in rows["'=1+1"]["feedback"]
    assert "torn.zip cannot be unzipped" in rows["torn"]["feedback"]
    assert "only uma.ipynb" in rows["uma"]["feedback"]
    assert "exists" in homework(*command).output


def test_one_stall_of_the_computer_costs_a_student_no_marks(tmp_path):
    mark, output = repr(str(tmp_path / "stalled")), tmp_path / "grades.csv"
    stall = f"import os, time\nif not os.path.exists({mark}): os.mkdir({mark}); time.sleep(99)\n"
    export = write(tmp_path / "class", {"ada/top_k.py": stall + RIGHT})
    homework("grade", export, "top_k=2", "--time-limit", 2, "--output", output)
    assert output.read_text(encoding="utf-8-sig").splitlines()[1] == "ada,2,2,"


@pytest.mark.skipif(os.name == "nt", reason="Gradescope's scripts are for Linux")
def test_the_autograder_grades_with_its_own_copy_of_minidecode(tmp_path):
    command = "build", tmp_path, "top_k=2", "min_p=3", "rope", "--seed", 8675309
    assert homework(*command).exit_code == 0
    assert "already holds an assignment" in homework(*command).output
    with zipfile.ZipFile(tmp_path / "handout.zip") as handout:
        assert handout.namelist() == ["top_k.py", "min_p.py", "rope.py", "README.md"]
        assert b"8675309" not in b"".join(map(handout.read, handout.namelist()))
    source = tmp_path / "source"
    shutil.unpack_archive(tmp_path / "autograder.zip", source)
    assert "numpy" in (source / "requirements.txt").read_text()

    # setup.sh needs the network, so this Python stands in for the one that it installs.
    write(source, {"venv/bin/python": f'#!/bin/sh\nexec "{sys.executable}" "$@"\n'})
    (source / "venv/bin/python").chmod(0o755)
    borrower = f"import minidecode\nassert minidecode.__file__.startswith({str(source)!r})\n"
    write(tmp_path / "submission", {"hw/top_k.py": WRONG, "hw/min_p.py": borrower + RIGHT})
    script = shutil.copy(source / "run_autograder", tmp_path)
    results = []
    for _ in range(2):
        subprocess.run(["bash", script], check=True)
        results.append(json.loads((tmp_path / "results" / "results.json").read_text()))
    assert results[0] == results[1]
    top_k, *_ = tests = results[0]["tests"]
    marks = [(test["name"], test["score"], test["max_score"], test["status"]) for test in tests]
    assert marks == [("top_k", 0, 2, "failed"), ("min_p", 3, 3, "passed"), ("rope", 0, 1, "failed")]
    assert "keeps k + 1 tokens" in top_k["output"]


def test_run_generates_with_only_the_functions_that_pass(tmp_path):
    write(tmp_path, {"top_k.py": WRONG})
    command = "run", tmp_path, "Where is the king?", "--model", "shakespeare", "--seed", 0
    assert "passes `homework check` yet" in homework(*command).output
    write(tmp_path, {"top_p.py": RIGHT})
    heading, text = homework(*command).stdout.splitlines()
    assert heading == "sampled, with your top_p" and "(logprob -" in text


def test_run_says_what_it_does_and_what_it_skips(tmp_path):
    write(tmp_path, {"top_k.py": WRONG, "top_p.py": RIGHT, "rope.py": RIGHT})
    notes = homework("run", tmp_path, "--model", "shakespeare", "--top-p", 0.5).stderr
    assert "rewrites" in notes and "Once upon" not in notes and "top_p=0.5" in notes
    assert "not passing yet: top_k" in notes and "no part to play here: rope" in notes
