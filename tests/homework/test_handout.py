"""What `build` writes: the handout, its notebook and the autograder, with own exercises too."""

import base64
import errno
import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import pytest
from homework import right_arrays
from homework.helpers import RIGHT, TOP_K, WRONG, homework, rows_of, write

from minidecode.homework import gradebook
from minidecode.homework.assignment import Assignment
from minidecode.homework.exercises import NAMES
from minidecode.homework.judge import judge
from minidecode.homework.observe import observe

OWN = '''\
import numpy as np
from minidecode.homework import Draws, Exercise, Mistake, Toy

def second_best(step, prompt):
    """Return the second likeliest token after the prompt. This keeps a backslash: \\\\n"""
    return secret_helper(step([prompt])[0])[-2]

def secret_helper(logits):
    return np.argsort(logits)

def ordinary_inputs(rng):
    for _ in range(8):
        yield Toy(5, int(rng.integers(1000))), (1, 2)

def long_prompts(rng):
    """Thirty tokens."""
    yield Toy(50, int(rng.integers(1000))), (1,) * 30

def best(step, prompt):
    return secret_helper(step([prompt])[0])[-1]

EXERCISE = Exercise(
    second_best, [ordinary_inputs, long_prompts], [Mistake("takes the best", "Count again.", best)]
)
'''
RANDOM = '''\
from minidecode.homework import Draws, Exercise

def coin(p, rng):
    """Return 1 with probability p, or else 0."""
    return rng.choice(2, p=[1 - p, p])

def ordinary_inputs(rng):
    yield from [(0.2, Draws(500)), (0.7, Draws(500))]

EXERCISE = Exercise(coin, [ordinary_inputs])
'''
SUBMISSION = {
    "top_k.py": WRONG,
    "min_p.py": "import matplotlib\n" + RIGHT,
    "rope.py": "import torch\ndef rope(x, *a): return torch.tensor(x)",
    "second_best.py": "def second_best(step, p): return step([p[:9]])[0].argsort()[-2]",
    "coin.py": "def coin(p, rng): return int(rng.random() < p)",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("built"), {"own.py": OWN, "random_one.PY": RANDOM})
    own = f"{folder / 'own.py'}=10", folder / "random_one.PY"
    choices = "top_k=2", "min_p=3", "rope", *own, "--seed", 8675309
    assert homework("build", folder, *choices).exit_code == 0
    return folder, choices


def test_a_handout_holds_neither_the_seed_nor_an_instructors_solution(built):
    folder, choices = built
    assert "already exists" in homework("build", folder, *choices).output
    setup = "".join(json.loads((folder / "handout.ipynb").read_text())["cells"][1]["source"])
    carried = io.BytesIO(base64.b64decode(re.search('_carried = "(.*)"', setup)[1]))
    with zipfile.ZipFile(folder / "handout.zip") as handout, zipfile.ZipFile(carried) as inside:
        assert handout.namelist() == [*SUBMISSION, "README.md", "assignment.json"]
        assert inside.read("assignment.json") == handout.read("assignment.json")
        everything = b"".join(map(handout.read, handout.namelist()))
        assert rb"a backslash: \\n" in handout.read("second_best.py")
    assert not re.search(b"8675309|secret_helper|argsort|true]", everything)


def test_a_handout_built_by_version_0_2_still_grades(tmp_path):
    shutil.copy(Path(__file__).parent / "assignment_0_2.json", tmp_path / "assignment.json")
    best = "def second_best(step, prompt): return step([prompt])[0].argmax()"
    write(tmp_path, {"top_k.py": TOP_K, "coin.py": SUBMISSION["coin.py"], "second_best.py": best})
    printed = homework("check", tmp_path).stdout
    assert "mistake: it takes the best" in printed and "2 of 3 passed: 3 of 7 points" in printed


def test_an_instructors_exercise_keeps_a_name_that_a_later_version_builds_in(tmp_path):
    saved = (Path(__file__).parent / "assignment_0_2.json").read_text()
    files = {"assignment.json": saved, "coin.py": SUBMISSION["coin.py"]}
    name = "particle_weights"
    write(tmp_path, {k.replace("coin", name): v.replace("coin", name) for k, v in files.items()})
    assert f"pass  {name}" in homework("check", tmp_path).stdout
    assert f"pass  {name}" in homework("check", tmp_path, name).stdout
    homework("start", tmp_path)
    assert {file.stem for file in tmp_path.glob("*.py")} == {"top_k", "second_best", name}


def test_the_printed_command_names_its_exercises_as_a_later_version_may_have_more(tmp_path):
    assert f"grade EXPORT {' '.join(NAMES)} --seed" in homework("build", tmp_path).stdout


def run_autograder(source):
    if os.name == "nt":  # which has no bash, so run the script's last line
        last_line = (source / "run_autograder").read_text().splitlines()[-1]
        subprocess.run([sys.executable, *last_line.split()[1:]], cwd=source, check=True)
        return
    # setup.sh needs the network, so this Python stands in for the one that it installs.
    write(source, {"venv/bin/python": f'#!/bin/sh\nexec "{sys.executable}" "$@"\n'})
    (source / "venv/bin/python").chmod(0o755)
    subprocess.run(["bash", shutil.copy(source / "run_autograder", source.parent)], check=True)


@pytest.mark.slow
def test_check_grade_and_gradescope_give_the_same_marks(built, tmp_path):
    folder, choices = built
    expected = {"top_k": 0, "min_p": 3, "rope": 0, "second_best": 7, "coin": 1}
    shutil.unpack_archive(folder / "handout.zip", work := tmp_path / "class" / "ada")
    assert homework("check", write(work, SUBMISSION)).stdout.endswith(": 11 of 17 points\n")

    homework("grade", work.parent, *choices, "--output", tmp_path / "grades.csv")
    row = rows_of(tmp_path / "grades.csv")["ada"]
    assert {name: float(row[name]) for name in expected} == expected

    shutil.unpack_archive(folder / "autograder.zip", source := tmp_path / "source")
    assert "numpy" in (source / "requirements.txt").read_text()
    package = "sys.modules['minidecode'].__file__"
    where = f"import sys\nopen({str(tmp_path / 'copy')!r}, 'w').write({package})"
    write(tmp_path / "submission", {"hw.zip": SUBMISSION | {"top_k.py": WRONG + where}})
    run_autograder(source)
    tests = json.loads((tmp_path / "results" / "results.json").read_text())["tests"]
    assert {test["name"]: test["score"] for test in tests} == expected
    assert [test["max_score"] for test in tests] == [2, 3, 1, 10, 1]
    assert "keeps k + 1 tokens" in tests[0]["output"] and "but not torch" in tests[2]["output"]
    assert Path((tmp_path / "copy").read_text()).is_relative_to(
        source.resolve()
    )  # it grades with its own minidecode


@pytest.mark.slow
def test_the_notebook_grades_with_what_it_carries_and_can_be_handed_in(built, tmp_path):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    book = nbformat.read(built[0] / "handout.ipynb", as_version=4)
    nbformat.validate(book)
    _, setup, _, top_k, *_, second_best, _, _ = book.cells
    stub = "    raise NotImplementedError\n"
    top_k.source = top_k.source.replace(stub, TOP_K.split("k):\n")[1])
    second_best.source = second_best.source.replace(stub, "    return step([prompt])[0].argmax()\n")
    nbformat.write(book, tmp_path / "hw.ipynb")
    result = homework("check", tmp_path / "hw.ipynb", "top_k", "rope")
    assert result.stdout.startswith("pass  top_k\nFAIL  rope: not started\n")

    setup.source = setup.source.replace("%pip", "# %pip")  # which may need the network
    book.cells.append(
        nbformat.v4.new_code_cell("assert _grader.name in sys.modules['minidecode'].__file__")
    )
    del book.cells[-1]["id"]
    nbclient.NotebookClient(book, resources={"metadata": {"path": tmp_path}}).execute()
    assert top_k.outputs[0].text == "pass  top_k\n"
    assert "mistake: it takes the best" in second_best.outputs[0].text


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (OWN.replace("EXERCISE =", "OTHER ="), "does not set EXERCISE"),
        (OWN + "\nraise SystemExit(0)", "SystemExit"),
        (OWN.replace("(1, 2)\n", "(1, 2), 3\n"), "must yield tuples of (step, prompt,)"),
        (OWN.replace("(1, 2)\n", "range(2)\n"), "an input cannot be a range"),
        (OWN.replace("[-2]", "[-9]"), "its solution fails on ordinary inputs"),
        (OWN.replace("[-2]", "[-2] * 0"), "all have one answer"),
        (OWN.replace("best)]\n", "best)], compare=len\n"), "a handout holds no code"),
        (RANDOM.replace("500", "50"), "300 draws at least"),
        (RANDOM.replace("rng.choice(2, p=[1 - p, p])", "rng.random() < p"), "only with rng.choice"),
    ],
    ids=lambda text: text[:20],
)
def test_an_exercise_that_cannot_be_graded_fairly_is_refused(tmp_path, source, cause):
    result = homework("build", tmp_path / "out", write(tmp_path, {"own.py": source}) / "own.py")
    assert result.exit_code == 1 and cause in result.output and not (tmp_path / "out").exists()


def test_the_time_limits_add_up_to_less_than_gradescopes(tmp_path):
    assert "to fit Gradescope" in homework("build", tmp_path, "--time-limit", 30).stdout
    with zipfile.ZipFile(tmp_path / "autograder.zip") as autograder:
        assignment = Assignment.load(Path(autograder.extract("assignment.json", tmp_path)))
    trials = []

    def run(exercise, trial):
        trials.append(trial)
        return observe(getattr(right_arrays, exercise.name), trial)

    for exercise in assignment.points:
        assert judge(exercise, partial(run, exercise), 0, assignment.time_limit)
    assert len(assignment.points) == len(NAMES) and 400 < sum(t.seconds for t in trials) <= 480


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
@pytest.mark.parametrize("command", ["start", "build", "grade"])
def test_a_failure_while_writing_leaves_nothing_to_block_a_retry(
    tmp_path, monkeypatch, command, failure
):
    out, export = tmp_path / "out", write(tmp_path / "class", {"a.pdf": "", "b.pdf": ""})
    arguments = [export, "--output", out / "grades.csv"] if command == "grade" else [out]
    calls = []

    def failing(write):
        def second_time(*given, **options):
            calls.append(write(*given, **options))
            if len(calls) == 2 + (command == "grade"):
                raise failure
            return calls[-1]

        return second_time

    with monkeypatch.context() as patches:
        patches.setattr(os, "dup2", lambda *given: None)  # the command's answer to a full disk
        for owner, name in (Path, "write_text"), (Path, "write_bytes"), (gradebook, "as_cell"):
            patches.setattr(owner, name, failing(getattr(owner, name)))
        assert homework(command, *arguments, "top_k", "top_p").exit_code == 1
    assert calls and not list(out.iterdir())
    assert homework(command, *arguments, "top_k", "top_p").exit_code == 0


@pytest.mark.parametrize(("system", "quote"), [("Windows", '"'), ("Linux", "'")])
def test_the_printed_commands_are_quoted_for_the_users_shell(tmp_path, monkeypatch, system, quote):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.chdir(write(tmp_path, {"R&D task.py": OWN}))
    printed = homework("build", "out", "top_k=2", "R&D task.py=3").stdout
    assert f"grade EXPORT top_k=2 {quote}R&D task.py=3{quote} --seed" in printed
    assert f"check {quote}my work{quote} rope" in homework("start", "my work", "rope").stdout
