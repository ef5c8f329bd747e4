"""Downloads, from a hub on 127.0.0.1 that serves `folder` as some/model."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from checkpoints import edit_json

from minidecode.loading.hub import repair_advice

GENERATE = ["minidecode", "generate", "a", "--model", "some/model"]
HF = "huggingface_hub.cli.hf"
OLD, NEW = "a" * 40, "b" * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        listing = {"id": "some/model", "sha": hub.revision}
        listing["siblings"] = [{"rfilename": path.name} for path in hub.folder.iterdir()]
        body = json.dumps(listing).encode()
        if "/resolve/" in self.path:
            body = (hub.folder / self.path.rsplit("/", 1)[1]).read_bytes()
        self.send_response(hub.status)
        self.send_header("X-Repo-Commit", hub.revision)
        self.send_header("ETag", sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


class MockHub(HTTPServer):
    def __init__(self, folder, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.home, self.cached = folder, home, home / "hub/models--some--model"
        self.revision, self.status, self.requests = OLD, 200, []

    def run(self, command=GENERATE, **more):
        """Run a Python module against this hub. Returns the process, and what it asked for."""
        env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "NO_PROXY": "127.0.0.1"}
        env |= {"HF_HOME": str(self.home), "HF_HUB_DISABLE_UPDATE_CHECK": "1"} | more
        env["PYTHONIOENCODING"] = "utf-8"
        self.requests.clear()
        command = [sys.executable, "-m", *command]
        done = subprocess.run(command, env=env, capture_output=True, encoding="utf-8")
        return done, " ".join(self.requests)

    def fill_cache(self):
        """Leave the cache as another tool would, with the files that the hub has now."""
        shutil.copytree(self.folder, self.cached / "snapshots" / OLD)
        (self.cached / "refs").mkdir()
        (self.cached / "refs/main").write_text(OLD, "utf-8")


@pytest.fixture
def hub(folder, tmp_path):
    with MockHub(folder, tmp_path / "cache") as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_hub_is_asked_once_and_only_for_what_is_needed(hub, folder):
    (folder / "pytorch_model.bin").write_text("never fetched", "utf-8")
    offline, _ = hub.run(HF_HUB_OFFLINE="1")
    assert offline.returncode == 1 and "shakespeare" in offline.stderr
    first, asked = hub.run()
    assert first.returncode == 0 and "model.safetensors" in asked and ".bin" not in asked
    assert (hub.cached / "refs/main").read_text("utf-8") == OLD  # so other tools find it offline
    second, asked = hub.run(PYTHONPROFILEIMPORTTIME="1")
    assert (second.stdout, asked) == (first.stdout, "")
    assert "huggingface_hub.file_download" not in second.stderr  # which is slow to import


@pytest.mark.parametrize(
    "file, change, named",
    [
        ("config.json", {"hidden_act": "relu"}, "hidden_act"),
        ("adapter_config.json", {"peft_type": "LORA"}, "LoRA"),
    ],
)
def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(
    hub, folder, file, change, named
):
    edit_json(folder / file, **change)
    done, asked = hub.run()
    assert named in done.stderr and "safetensors" not in asked


@pytest.mark.slow
def test_another_tools_cache_without_generation_config(hub, folder):
    template = "{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    edit_json(folder / "config.json", eos_token_id=0)
    edit_json(folder / "tokenizer_config.json", chat_template=template, eos_token="<s>")
    hub.fill_cache()
    edit_json(folder / "generation_config.json", eos_token_id=[1, 2])
    (folder.parent / "eos.py").write_text(
        "import minidecode as m; print(m.load('some/model').eos)", "utf-8"
    )
    path = {"PYTHONPATH": os.pathsep.join([str(folder.parent), *sys.path])}

    assert hub.run(["eos"], HF_HUB_OFFLINE="1", **path)[0].stdout == "(0, 1)\n"
    hub.status = 503
    assert hub.run(["eos"], **path)[0].stdout == "(0, 1)\n"
    hub.status = 200  # being offline was not taken as proof that the file does not exist
    done, asked = hub.run(["eos"], **path)
    assert done.stdout == "(1, 2, 0)\n" and "safetensors" not in asked


@pytest.mark.slow
def test_a_newer_revision_is_taken_only_when_asked_for(hub, folder):
    hub.run()
    hub.revision = NEW
    edit_json(folder / "adapter_config.json")
    assert hub.run()[0].returncode == 0
    assert hub.run([HF, "download", "some/model", "config.json"])[0].returncode == 0
    assert "LoRA" in hub.run()[0].stderr


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json", "config.json"])
@pytest.mark.slow
def test_the_advice_for_a_cut_off_file_repairs_it(hub, file):
    first, _ = hub.run()
    os.truncate(hub.cached / "snapshots" / OLD / file, 100)
    [advice] = re.findall("run `hf (.*)`", hub.run()[0].stderr)
    assert hub.run([HF, *shlex.split(advice)])[0].returncode == 0
    assert hub.run()[0].stdout == first.stdout != ""


def test_the_advice_uses_only_quotes_that_every_shell_reads(tmp_path):
    snapshot = tmp_path / "models--some--model" / "snapshots" / OLD
    command = f'`hf download some/model "part 1.safetensors" --revision {OLD} --force-download`'
    assert repair_advice(snapshot / "part 1.safetensors").endswith(command)
    assert repair_advice(snapshot / "$HOME.safetensors") == ""
    assert repair_advice(tmp_path / "config.json") == ""


def test_a_cache_that_cannot_be_written_is_named(hub):
    hub.home.mkdir()
    (hub.home / "hub").mkdir(mode=0o555)
    if os.access(hub.home / "hub", os.W_OK):  # root may write anywhere, but not below a file
        hub.cached.touch()
    done, _ = hub.run()
    assert f"cannot be saved in the cache, {hub.home}" in done.stderr
    assert "Set HF_HUB_CACHE" in done.stderr
