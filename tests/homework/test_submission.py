"""`start` and `check`, on the files that students really hand in."""

import ast
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from homework.helpers import RIGHT, RIGHT_UNSEEN, TOP_K, WRONG, homework, notebook, write

from minidecode.homework import submission
from minidecode.homework.exercises import NAMES, built_in
from minidecode.homework.handout import package_files

DOCS = Path(__file__).parents[2] / "docs"
STUB = built_in("top_k").stub()
OLD_STUB = 'def top_k(logits, k):\n    """Keep k."""\n    raise NotImplementedError\n'


def test_start_writes_every_stub_and_never_overwrites(tmp_path):
    write(tmp_path, {"top_p.py": "mine", "Top_K.py": "mine too", "sample.txt": "notes"})
    result = homework("start", tmp_path)
    assert result.exit_code == 0 and f"Begin with {tmp_path / 'softmax.py'}" in result.stdout
    assert len(list(tmp_path.glob("*.py"))) == len(NAMES)
    assert len(homework("list").stdout.splitlines()) == len(NAMES)
    assert (tmp_path / "top_p.py").read_text() == "mine"
    assert (tmp_path / "Top_K.py").read_text() == "mine too"
    assert "def sample(" in (tmp_path / "sample.py").read_text()
    result = homework("check", tmp_path, "rope")
    assert result.stdout == "FAIL  rope: not started\n0 of 1 passed: 0 of 1 points\n"
    assert result.exit_code == 1


def test_the_full_set_of_exercises_passes_and_leaves_the_folder_as_it_was(tmp_path):
    write(tmp_path, {f"{name}.py": f"from shared import {name}" for name in NAMES})
    result = homework("check", write(tmp_path, {"shared.py": RIGHT}))
    assert result.exit_code == 0, result.output
    assert f"{len(NAMES)} of {len(NAMES)} passed" in result.stdout
    assert len(list(tmp_path.iterdir())) == len(NAMES) + 1


def test_a_broken_file_fails_alone_and_says_why(tmp_path):
    broken = {
        "softmax": ("def softmax(:", "SyntaxError"),
        "temperature": ("import sys\ndef temperature(*a): sys.exit(0)", "SystemExit"),
        "top_p": ("import os\ndef top_p(*a): os._exit(0)", "ended Python before grading was done"),
        "min_p": ("def other(): pass", "min_p.py has no function named min_p"),
        "score": ("def score(*a):\n  return a[9]", 'File "score.py", line 2'),
        "rope": ("def rope(*a): return input()", "EOFError"),
        "gru_step": ("import numpy\ndef gru_step(*a): return numpy.ones(10**6)", "far too much"),
        "no_repeat_ngram": ("from minidecode.filters import *", "but not minidecode.filters"),
        "rms_norm": ("import torch\ndef rms_norm(*a): return torch.ones(1)", "but not torch"),
        "greedy": ("import os\ndef greedy(*a): os.system('exit')", "may not start other processes"),
        "sample": (
            "import subprocess, sys\ndef sample(*a): subprocess.Popen([sys.executable, '-c', ''])",
            "may not start other processes",
        ),
    }
    write(tmp_path, {f"{name}.py": source for name, (source, _) in broken.items()})
    result = homework("check", write(tmp_path, {"top_k.py": "import matplotlib\n" + TOP_K}))
    assert result.exit_code == 1 and "pass  top_k" in result.stdout
    for name, (_, cause) in broken.items():
        assert cause in result.stdout.split(f"FAIL  {name}")[1].split("FAIL")[0]


@pytest.mark.slow
def test_an_endless_loop_is_stopped_and_costs_only_its_own_aspect(tmp_path):
    at_an_edge = TOP_K.replace("    logits =", "    while k == len(logits): pass\n    logits =")
    write(tmp_path, {"greedy.py": "def greedy(*a):\n  while 1: print('x' * 9999)"})
    result = homework("check", write(tmp_path, {"top_k.py": at_an_edge}), "--time-limit", 2)
    lines = result.stdout.splitlines()
    assert lines[0] == "FAIL  greedy: it was still running after 1 s, at line 2 of greedy.py"
    assert lines[1] == "PART  top_k (90%)" and "at line 4 of top_k.py" in lines[3]


@pytest.mark.skipif(sys.platform != "linux", reason="memory is limited on Linux only")
@pytest.mark.slow
def test_using_up_the_memory_costs_no_other_exercise(tmp_path):
    hog = "import numpy\nkept = []\ndef softmax(x):\n  while 1: kept.append(numpy.empty(10**6))"
    needy = TOP_K.replace("    logits =", "    np.empty(10**7)\n    logits =")
    result = homework("check", write(tmp_path, {"softmax.py": hog, "top_k.py": needy}))
    assert "MemoryError" in result.stdout and "pass  top_k" in result.stdout


@pytest.mark.slow
def test_a_hung_submission_ends_even_if_the_grader_is_killed(tmp_path):
    beat = tmp_path / "beat"
    loop = f"while 1: open({str(beat)!r}, 'a').write('.'); time.sleep(0.01)"
    write(tmp_path, {"top_k.py": f"import time\ndef top_k(*a):\n  {loop}"})
    command = "-m", "minidecode", "homework", "check", tmp_path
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
        ({"top_k.py": ("# é\n" + TOP_K).replace("\n", "\r\n").encode("utf-8-sig")}, "top_k.py"),
        ({"week 3/Top_K.PY": TOP_K, "__MACOSX/top_k.py": WRONG}, "week 3/Top_K.PY"),
        ({"top-k (1).py": TOP_K, ".old/top_k.py": WRONG}, "top-k (1).py"),
        ({"top_k-1-1.py": TOP_K}, "top_k-1-1.py"),
        ({"top_k.py": TOP_K, "old/top_k.py": WRONG}, "top_k.py"),
        ({"hw.zip": {"hw/top_k.py": TOP_K, "hw/old/top_k.py": WRONG}}, "hw.zip/hw/top_k.py"),
        ({"top_k.py": TOP_K, "old.zip": "PK"}, "top_k.py"),
        ({"hw.py": RIGHT, "top_k.py": STUB}, "hw.py"),
        ({"hw.ipynb": notebook(TOP_K), "top_k.py": OLD_STUB}, "hw.ipynb"),
        ({"handout.ipynb": notebook(STUB), "mine.ipynb": notebook(TOP_K)}, "mine.ipynb"),
        ({"handout.ipynb": notebook(STUB), "top_k.py": TOP_K}, "top_k.py"),
        ({"transformer.py": RIGHT}, "transformer.py"),
        ({"top_k.py": TOP_K.replace("\n", "\r\n").encode("utf-16")}, "top_k.py"),
        ({"top_k.py": ("# é\n" + TOP_K).encode("cp1252")}, ": it is not UTF-8 text"),
        ({"top_k.py.txt": TOP_K}, "there is no top_k.py, only top_k.py.txt"),
        ({"hw.ipynb": notebook(TOP_K)[:-9]}, "hw.ipynb cannot be read: it is not a whole notebook"),
        ({"a/top_k.py": TOP_K, "b/top_k.py": WRONG}, "they differ: a/top_k.py, b/top_k.py"),
    ],
)
def test_the_answer_is_found_among_files_as_people_save_them(tmp_path, files, outcome):
    found = submission.read_path(write(tmp_path, files))
    try:
        path = submission.answer_file(found, "top_k", submission.locate(found, [built_in("top_k")]))
    except ValueError as error:
        assert outcome in str(error) and (": " in outcome or "only" in outcome)
    else:
        assert path == outcome and "\r" not in "".join(found[path].cells)


@pytest.mark.slow
def test_a_notebook_is_graded_in_spite_of_its_other_cells(tmp_path):
    cells = [
        "!pip install -q numpy\n%matplotlib inline\nimport matplotlib.pyplot as plt",
        "%%bash\nls -l | wc\necho it's",
        "files = !ls\nfor name in range(2):\n    !echo {name}\nnp.sum?",
        "1 / 0\nimport sys\nsys.exit(1)",
        "def unfinished():\n",
        WRONG,
        "%%time\n" + TOP_K + "top_k(undefined, 2)\ntop_k = 40",
        "while True:\n    pass",
        "def empty():\n\ndef min_p(x, p):\n    return np.where(x >= bar(x, p), x, -1e9)",
        "print('\ndef bar(logits, p):\n    return logits.max() + np.log(p)",
    ]
    result = homework("check", write(tmp_path, {"hw.ipynb": notebook(*cells)}) / "hw.ipynb")
    assert result.stdout == "pass  top_k\npass  min_p\n2 of 2 passed: 2 of 2 points\n"


def test_a_students_own_modules_and_packages_can_be_imported(tmp_path):
    files = {"random.py": "1 / 0", "tools/__init__.py": "from .cuts import *"}
    files |= {"tools/cuts.py": "import random, seaborn\n" + TOP_K, "shared-1.py": RIGHT}
    files |= {"top_k.py": "from tools import top_k", "rope.py": "import shared\nrope = shared.rope"}
    assert homework("check", write(tmp_path, files), "top_k", "rope").exit_code == 0


@pytest.mark.parametrize(
    ("lecture", "exercises"),
    [("transformer", ["temperature", "top_k", "top_p"]), ("rnn", ["classroom_beam"])],
)
def test_the_lectures_own_code_passes_the_exercises_that_it_teaches(lecture, exercises):
    result = homework("check", DOCS / f"{lecture}.ipynb", *exercises)
    assert result.exit_code == 0, result.output


def test_a_folder_from_version_0_1_is_graded_as_it_stands(tmp_path):
    header = "# Get a grade:      minidecode homework check . top_k\n\nimport numpy as np\n\n\n"
    files = {"top_k.py": header + TOP_K, "min_p.py": header + OLD_STUB.replace("top_k", "min_p")}
    lines = homework("check", write(tmp_path, files)).stdout.splitlines()
    assert lines[:2] == ["pass  top_k", "FAIL  min_p: not started"]
    homework("start", tmp_path)
    assert {name: (tmp_path / name).read_text() for name in files} == files


@pytest.mark.slow
def test_reformatting_the_library_changes_no_grade_and_no_feedback(tmp_path):
    for name, source in package_files().items():
        write(tmp_path, {name: ast.unparse(ast.parse(source))})
    files = {"top_k.py": WRONG, "debug_typical.py": built_in("debug_typical").stub()}
    work = write(tmp_path / "work", files)
    command = sys.executable, "-m", "minidecode", "homework", "check", work
    how = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}, "text": True}
    printed = subprocess.run(command, capture_output=True, **how).stdout
    assert printed == homework("check", work).stdout and "keeps k + 1 tokens" in printed


def test_check_knows_the_handout_and_names_a_stray_file(tmp_path):
    names = "softmax", "greedy", "top_k", "top_p", "min_p", "score", "rope"
    homework("build", tmp_path, *names, "beam_search=5")
    shutil.unpack_archive(tmp_path / "handout.zip", work := tmp_path / "work")
    write(work, {f"{name}.py": RIGHT_UNSEEN for name in names})
    (work / "beam_search.py").rename(work / "beamsearch.py")
    result = homework("check", work)
    assert "beam_search: there is no beam_search.py, only beamsearch.py" in result.stdout
    assert result.stdout.endswith("7 of 8 passed: 7 of 12 points\n") and result.exit_code == 1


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


def test_an_unused_import_does_no_harm_on_a_shared_line(tmp_path):
    source = TOP_K.replace("import numpy as np", "import scipy, numpy as np, torch")
    assert homework("check", write(tmp_path, {"top_k.py": source})).exit_code == 0


USES_LOW = TOP_K.replace("-np.inf", "LOW")


@pytest.mark.parametrize(
    "cells",
    [
        [TOP_K, "%%script false\n" + WRONG],
        [TOP_K, "\n# old\n%%script echo skipped\n" + WRONG],
        [TOP_K, "%%markdown\n" + WRONG],
        [TOP_K, "%%writefile draft.py\n" + WRONG],
        [USES_LOW, "LOW = -np.inf", "%%timeit -n 1\nLOW = 0", "%timeit LOW = 0"],
        [USES_LOW, "%time  LOW = -np.inf"],
        [USES_LOW, "LOW = %time -np.inf"],
        [USES_LOW, "if True:\n    %time LOW = -np.inf"],
        [USES_LOW, "  x = 1\n  LOW = -np.inf"],
        [WRONG, "%%capture output\n" + TOP_K],
        ["%%writefile top_k.py\n" + TOP_K],
        ["%%writefile tools.py\nLOW = -1e9", "from tools import LOW", USES_LOW],
    ],
)
def test_a_notebook_gets_the_marks_of_what_ipython_would_run(tmp_path, cells):
    result = homework("check", write(tmp_path, {"hw.ipynb": notebook(*cells)}))
    assert result.stdout.startswith("pass  top_k\n1 of 1 passed")


def test_replacing_the_standard_streams_does_no_harm(tmp_path):
    source = "import io, sys\nsys.stdin = sys.stdout = sys.stderr = io.StringIO()\n" + TOP_K
    assert homework("check", write(tmp_path, {"top_k.py": source})).exit_code == 0


@pytest.mark.slow
def test_a_loop_that_never_leaves_c_code_is_stopped(tmp_path):
    files = {"softmax.py": "def softmax(x): return sum(range(10**15))", "top_k.py": TOP_K}
    printed = homework("check", write(tmp_path, files), "--time-limit", 1).stdout
    assert printed.startswith("FAIL  softmax: it was still running after 0.5 s\npass  top_k\n")
