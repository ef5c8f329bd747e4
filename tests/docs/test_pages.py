"""Every example in the README and the docs runs, and every link leads somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("weights/*/*.md"))]


def program(page):
    """A page's examples, in order, as one Python program."""
    lines = []
    for language, code in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", page.read_text("utf-8")):
        if language == "sh":
            script = re.sub(r"(?m)^pip install .*", "", code)  # .ci/run runs these
            code = f"import subprocess; subprocess.run(['bash', '-euc', {script!r}], check=True)"
        lines.append(code)
    return "\n".join(lines)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", list(filter(program, PAGES)), ids=name)
def test_examples(page, tmp_path, from_hub):
    from_hub()
    if "figures" in program(page):
        pytest.importorskip("matplotlib")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    (tmp_path / "example.py").write_text(program(page), "utf-8")
    how = {"cwd": tmp_path, "env": os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}}
    done = subprocess.run([sys.executable, "example.py"], input=b"", capture_output=True, **how)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_setting_is_documented():
    from minidecode.generation.settings import SETTINGS

    manual = (ROOT / "docs" / "decoding.md").read_text("utf-8")
    assert [setting for setting in SETTINGS if not re.search(f"`{setting}[`=]", manual)] == []
