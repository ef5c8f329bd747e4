"""No student is lost, merged or wrongly given 0, however the class was exported."""

import os
import shutil

import pytest
from homework.helpers import RIGHT_UNSEEN, TOP_K, WRONG, homework, notebook, rows_of, write

from minidecode.homework import submission
from minidecode.homework.exercises import built_in
from minidecode.homework.roster import read_class

ATTEMPT = "attempt_2027-01-02-10-11-12"
ZIP = {"top_k.py": TOP_K}


def students(folder, files):
    """For each student, whether a file of theirs answers top_k."""
    exercises = [built_in("top_k")]
    found, _ = read_class(write(folder, files), exercises)
    return {name: bool(submission.locate(own, exercises)["top_k"]) for name, own in found.items()}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"hw_3_a.zip": ZIP, "hw_3_b.zip": ZIP, "hw_3_c.zip": {}},
            {"hw_3_a": True, "hw_3_b": True, "hw_3_c": False},
        ),
        (
            {"hw_3_a.py": TOP_K, "hw_3_b.ipynb": notebook(TOP_K), "hw_3_c.pdf": ""},
            {"hw_3_a": True, "hw_3_b": True, "hw_3_c": False},
        ),
        (
            {"hw_3_20231234_a/top_k.py": TOP_K, "hw_3_20231235_b/notes.txt": ""},
            {"hw_3_20231234_a": True, "hw_3_20231235_b": False},
        ),
        (
            {
                f"HW_3_20231234_{ATTEMPT}_top_k.py": TOP_K,
                f"HW_3_20231234_{ATTEMPT}.txt": "",
                f"HW_3_j_doe_{ATTEMPT}_work.zip": ZIP,
                f"HW_3_20231236_{ATTEMPT}.txt": "",
            },
            {"HW_3_20231234": True, "HW_3_j_doe": True, "HW_3_20231236": False},
        ),
        (
            {
                "First Last_123456_assignsubmission_file_top_k.py": TOP_K,
                "First Last_123456_assignsubmission_onlinetext_onlinetext.html": "",
                "First Last_123457_assignsubmission_file_min_p.py": "",
            },
            {"First Last_123456": True, "First Last_123457": False},
        ),
        (
            {
                "First Last_123456_assignsubmission_file_/top_k.py": TOP_K,
                "First Last_123456_assignsubmission_onlinetext_/onlinetext.html": "",
                "Zoë O_7_assignsubmission_file/a/top_k.py": TOP_K,
                "Zoë O_7_assignsubmission_file/b/top_k.py": TOP_K,
            },
            {"First Last_123456": True, "Zoë O_7": True},
        ),
        (
            {
                "anon_aB3xZ_900417_top_k.py": TOP_K,
                "anon_aB3xZ_900418_min_p.py": "",
                "LATE_anon_12345_900419_top_k.py": TOP_K,
            },
            {"anon_aB3xZ": True, "LATE_anon_12345": True},
        ),
        (
            {
                "name_12350_9876547_top_k-1-1.py": TOP_K,
                "name_12350_9876548_old.zip": "PK",
                "name_12351_9876549_hw_3_20231234_final.ipynb": notebook(TOP_K),
                "lee_LATE_31_900417_work.zip": ZIP,
                "kim_32_text.html": "",
            },
            {"name_12350": True, "name_12351": True, "lee_LATE_31": True, "kim_32": False},
        ),
        (
            {"assignment_7_export/submission_11/top_k.py": TOP_K},
            {"submission_11": True},
        ),
        (
            {"team_1_top_k.py": TOP_K, "team_1_tools.py": "", "team_2_test_top_p.py": ""},
            {"team_1": True, "team_2": False},
        ),
        (
            {"export/hw 3/a/top_k.py": TOP_K, "export/hw 3/b/work/top_k.py": TOP_K},
            {"a": True, "b": True},
        ),
        ({"Section A/a/top_k.py": TOP_K, "Section A/b/top_k.py": TOP_K}, {"a": True, "b": True}),
        ({"ada/hw/top_k.py": TOP_K, "ada/hw/old/top_k.py": WRONG}, {"ada": True}),
        ({"ada/hw.zip": ZIP, "ada/hw/top_k.py": TOP_K, "bob.zip": ZIP}, {"ada": True, "bob": True}),
    ],
)
def test_each_student_gets_one_row(tmp_path, files, expected):
    assert students(tmp_path, files) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"A/a/top_k.py": TOP_K, "A/b/top_k.py": TOP_K, "B/c/top_k.py": TOP_K},
        {"A/a.zip": ZIP, "A/b.zip": ZIP, "B/c.zip": ZIP},
        {"A/lee_31_900417_top_k.py": TOP_K, "A/kim_32_900418_top_k.py": TOP_K, "B/c.zip": ZIP},
        {"hw_3_20231234_a.zip": ZIP, "hw_3_20231235_b.zip": ZIP},
        {"hw_3_20231234_top_k.py": TOP_K, "hw_3_20231235_top_k.py": TOP_K},
        {f"HW_ada_{ATTEMPT}_top_k.py": TOP_K, f"HW_ada_{ATTEMPT[:-1]}3_top_k.py": WRONG},
        {"top_k.py": TOP_K, "ada/top_k.py": TOP_K},
    ],
)
def test_an_ambiguous_export_is_refused_by_name_before_any_grade_is_written(tmp_path, files):
    result = homework("grade", write(tmp_path / "class", files), "--output", tmp_path / "out.csv")
    assert result.exit_code == 1 and next(iter(files)).removeprefix("A/") in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["class"]


def test_a_class_is_graded_into_one_csv(tmp_path):
    slip = TOP_K.replace("    logits = logits.copy()\n", "")
    files = {"Zoë/hw/TOP_K.py": slip, "=1+1/top_k.py": WRONG, "metadata.yml": "", "torn.zip": "PK"}
    files |= {"lee_31_900417_top_k-1.py": TOP_K, "lee_31_900418_min_p.py": RIGHT_UNSEEN}
    files |= {"kim.zip": {"hw\\min_p.py": RIGHT_UNSEEN}, "ola/top_k.py": TOP_K, "ola/old.zip": "PK"}
    export = write(tmp_path / "export" / "assignment_7", files)
    archive = shutil.make_archive(tmp_path / "class", "zip", export.parent)

    command = "grade", archive, "top_k=2.5", "min_p", "--output", tmp_path / "grades.csv"
    result = homework(*command)
    assert result.exit_code == 0 and "no student's work: 'metadata.yml'" in result.stderr
    rows = rows_of(tmp_path / "grades.csv")
    totals = {"'=1+1": "0", "Zoë": "2.25", "kim": "1", "lee_31": "3.5", "ola": "2.5", "torn": "0"}
    assert {name: row["total"] for name, row in rows.items()} == totals
    assert "keeps k + 1 tokens" in rows["'=1+1"]["feedback"]
    assert "torn.zip cannot be unzipped" in rows["torn"]["feedback"]
    assert "already exists" in homework(*command).output


def test_too_large_a_submission_fails_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(submission, "MAX_BYTES", 10_000)
    files = {"ada.zip": {"top_k.py": TOP_K + " " * 10_000}, "bob.zip": ZIP}
    homework("grade", write(tmp_path / "class", files), "top_k", "--output", tmp_path / "out.csv")
    rows = rows_of(tmp_path / "out.csv")
    assert "too large" in rows["ada"]["feedback"] and rows["bob"]["total"] == "1"


@pytest.mark.slow
def test_one_stall_of_the_computer_costs_a_student_no_marks(tmp_path):
    mark, output = repr(str(tmp_path / "stalled")), tmp_path / "grades.csv"
    stall = f"import os, time\nif not os.path.exists({mark}): os.mkdir({mark}); time.sleep(99)\n"
    export = write(tmp_path / "class", {"ada/top_k.py": stall + TOP_K})
    homework("grade", export, "top_k=2", "--time-limit", 2, "--output", output)
    assert output.read_text(encoding="utf-8-sig").splitlines()[1] == "ada,2,2,"


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no escape code in a file's name")
def test_escape_codes_stay_text_in_the_terminal_and_the_csv(tmp_path):
    escape, spelled = "\x1b]0;x\x07", r"\x1b]0;x\x07"
    files = {f"a{escape}/top_k.py": f"def top_k(*a): raise ValueError({escape!r})"}
    files |= {f"a{escape}/min_p.py": f"def min_p(*a): return {escape!r}"}
    export = write(tmp_path / "class", files | {f"a{escape}/{escape}.py": ""})
    names = "top_k", "min_p", "rope"
    printed = homework("check", export / f"a{escape}", *names).output
    homework("grade", export, *names, "--output", tmp_path / "out.csv")
    saved = (tmp_path / "out.csv").read_text("utf-8")
    refusal = homework(
        "grade", write(export, {f"{escape}/{x}/top_k.py": TOP_K for x in "ab"})
    ).output
    assert f"ValueError: {spelled}" in printed and f"observed: {spelled}" in printed
    assert f"only {spelled}.py" in printed
    assert printed.startswith(rows_of(tmp_path / "out.csv")[f"a{spelled}"]["feedback"])
    assert f"whether {spelled} is one" in refusal
    assert "\x1b" not in printed + saved + refusal
