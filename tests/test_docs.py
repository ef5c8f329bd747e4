"""Every example in the README and the docs runs, and every link leads somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("weights/*/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "(?:python|sh)")], ids=name)
def test_examples(page, tmp_path, from_hub):
    """A page's shell blocks run first, and then its Python blocks, as one program."""
    from_hub()
    shell, python = ("\n".join(blocks(page, language)) for language in ("sh", "python"))
    for word, module in [("torch", "torch"), ("figures", "matplotlib")]:
        if word in shell + python:
            pytest.importorskip(module)
    shell = re.sub(r"(?m)^pip install .*", "", shell)  # .ci/run runs these, and one would recurse
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}
    (tmp_path / "example.py").write_text(python, "utf-8")
    for command in (["bash", "-euc", shell], [sys.executable, "example.py"]):
        done = subprocess.run(
            command, cwd=tmp_path, env=env, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_setting_is_documented():
    from minidecode.generation.settings import Settings

    manual = (ROOT / "docs" / "decoding.md").read_text("utf-8")
    assert [setting for setting in Settings.__annotations__ if f"`{setting}" not in manual] == []
