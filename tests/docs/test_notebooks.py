"""The notebooks run from top to bottom. Their `assert` lines check what they write by hand."""

import json
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
FIGURE, REPLAY = "image/png", "text/html"
NOTEBOOKS = {
    "transformer.ipynb": {FIGURE, REPLAY},
    "rnn.ipynb": {FIGURE, REPLAY},
    "inside.ipynb": {FIGURE},
}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_stored_without_outputs(name):
    cells = json.loads((DOCS / name).read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.parametrize("name", NOTEBOOKS)
@pytest.mark.slow
def test_a_notebook_runs_and_shows_figures_and_replays(name, tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MPLBACKEND", raising=False)  # so that the kernel draws inline
    notebook = nbformat.read(DOCS / name, as_version=4)
    nbclient.NotebookClient(notebook).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    kinds = {kind for output in outputs for kind in output.get("data", {})}
    assert NOTEBOOKS[name] <= kinds
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
