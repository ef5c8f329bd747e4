"""A built-in filter, decoder or model family is one new file."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from checkpoints import edit_json

import minidecode

FILTER = """
import numpy as np
from minidecode.settings import COUNT, FilterMethod, Setting

def only(logits, token):
    return np.where(np.arange(logits.shape[-1]) == token, logits, -np.inf)

METHODS = [FilterMethod(only, Setting("only_token", 0, COUNT, "Keep just this one."))]
"""
DECODER = """
from functools import partial
from minidecode.decoders.beam import beam_search
from minidecode.decoders.methods import DecoderMethod
from minidecode.settings import COUNT, Setting

METHODS = [
    DecoderMethod(
        title="Twin search",
        settings=[Setting("twins", 0, COUNT, "Search with this many pairs of beams.")],
        build=lambda settings, rng: partial(beam_search, width=2 * settings["twins"]),
        samples=False,
        width=lambda settings: 2 * settings["twins"],
    )
]
"""
FAMILY = """
from minidecode.models import llama
from minidecode.models.config import Config

MODEL_TYPES = ["alpaca"]

def build(config, weights):
    return llama.build(Config({**config.values, "model_type": "llama"}), weights)
"""


def test_new_files_are_found(tmp_path, folder, tiny):
    package = shutil.copytree(Path(minidecode.__file__).parent, tmp_path / "minidecode")
    files = {"decoders/only.py": FILTER, "decoders/twins.py": DECODER, "models/alpaca.py": FAMILY}
    for name, code in files.items():
        (package / name).write_text(code)
    edit_json(folder / "config.json", model_type="alpaca")

    def run(*flags):
        command = [sys.executable, "-m", "minidecode", "generate", "a", "--model", str(folder)]
        command += ["--json", "--max-new-tokens", "3", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert json.loads(run("--only-token", "7").stdout)["tokens"] == [7, 7, 7]
    found = json.loads(run("--twins", "2", "--html", "page.html").stdout)["tokens"]
    assert tuple(found) == tiny.generate("a", 3, num_beams=4)[0].tokens
    assert "<h1>Twin search</h1>" in (tmp_path / "page.html").read_text("utf-8")
    assert "cannot be used together" in run("--twins", "2", "--only-token", "7").stderr
