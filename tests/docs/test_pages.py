"""Every example in the README and the docs runs, and every link leads somewhere."""

import os
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("weights/*/*.md"))]


# An example, and the block of text straight after it, if any, which shows what it prints. A block
# that follows "as `NAME`:" is a file to save.
EXAMPLE = re.compile(
    r"(?ms)(?:as\s`(?P<file>[^`\n]+)`:\n\n```\w*|^```(?P<language>python|sh))\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<shown>.*?)^```)?"
)
DIVIDER = "=== the end of an example ===\n"


def examples(page):
    return list(EXAMPLE.finditer(page.read_text("utf-8")))


def program(page):
    """A page's examples, in order, as one Python program. Commands run in the system's shell."""
    lines = []
    for example in examples(page):
        if example["file"]:
            path = f"__import__('pathlib').Path({example['file']!r})"
            lines.append(f"{path}.write_text({example['code']!r}, 'utf-8')")
        elif example["language"] == "sh":
            for command in example["code"].splitlines():
                if not command.startswith(("pip ", "pytest")):  # .ci/run runs these
                    lines.append(
                        f"__import__('subprocess').run({command!r}, shell=True, check=True)"
                    )
        else:
            lines.append(example["code"])
        lines.append(f"print(end={DIVIDER!r}, flush=True)")
    return "\n".join(lines)


def matches(shown, printed):
    """A line of dots stands for any lines."""
    lines = [line.rstrip() for line in shown.strip("\n").split("\n")]
    pattern = "".join("(.*\n)*?" if x.strip() == "..." else re.escape(x) + " *\n" for x in lines)
    return re.fullmatch(pattern, printed.strip("\n") + "\n")


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_commands_suit_any_shell(page):
    """cmd.exe has no single quotes, and Windows PowerShell no && or <."""
    scripts = [example["code"] for example in examples(page) if example["language"] == "sh"]
    assert re.findall(r"(?m)'|&&|\|\||<|\$|\\$", re.sub(r'"[^"$]*"', "", "".join(scripts))) == []


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(program, PAGES)), ids=name)
def test_examples(page, tmp_path, from_hub):
    from_hub()
    if "figures" in program(page):
        pytest.importorskip("matplotlib")
    if "from transformers" in program(page):
        pytest.importorskip("transformers")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    (tmp_path / "example.py").write_text(program(page), "utf-8")
    # Output is UTF-8, as on a console. Files keep the system's encoding, as they do for a reader.
    settings = {"PATH": path, "PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "utf-8"}
    how = {"cwd": tmp_path, "env": os.environ | settings}
    done = subprocess.run([sys.executable, "example.py"], input=b"", capture_output=True, **how)
    assert done.returncode == 0, done.stderr.decode()
    outputs = done.stdout.decode().replace("\r\n", "\n").split(DIVIDER)
    for example, printed in zip(examples(page), outputs):
        shown = example["shown"]
        assert not shown or matches(shown, printed), f"{example['code']}\nprinted\n\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_setting_is_documented():
    from minidecode.generation.keywords import SETTINGS

    manual = (ROOT / "docs" / "decoding.md").read_text("utf-8")
    assert [setting for setting in SETTINGS if not re.search(f"`{setting}[`=]", manual)] == []


def test_the_reference_lists_real_names_and_all_that_are_exported():
    manual, listed = (ROOT / "docs" / "reference.md").read_text("utf-8"), set()
    for module, table in re.findall(r"(?ms)^## `([\w.]+)`\n(.*?)(?=^## |\Z)", manual):
        if module.endswith("figures") and not find_spec("matplotlib"):
            continue
        for cell in re.findall(r"(?m)^\| (`.*?) \|", table):
            for name in re.findall(r"`([\w.]+)", cell):
                resolve_name(f"{module}.{name}")
                listed.add(f"{module}.{name}")
    for package in ("minidecode", "minidecode.show", "minidecode.testing", "minidecode.homework"):
        exported = {f"{package}.{name}" for name in import_module(package).__all__}
        assert exported - listed <= {"minidecode.filters"}
