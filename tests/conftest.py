import os
from functools import lru_cache

import pytest
from checkpoints import edit_json, write_llama, write_t5
from hypothesis import HealthCheck, settings
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import minidecode

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("repeatable")


@pytest.fixture
def folder(tmp_path):
    return write_llama(tmp_path / "model")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return minidecode.load(write_llama(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    return minidecode.load(write_t5(tmp_path_factory.mktemp("t5")))


@pytest.fixture(scope="session")
def sentencepiece(tmp_path_factory):
    words = ["<s>", "</s>", "▁", "a", "b", "E", "N", "▁a", "▁b", "a▁E", "Dx", "?\n"]
    words += [f"<0x{byte:02X}>" for byte in range(256)]
    vocabulary = {word: i for i, word in enumerate(words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a"), ("▁", "b")], byte_fallback=True))
    tokenizer.add_special_tokens(words[:2])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    folder = write_llama(tmp_path_factory.mktemp("pieces"), vocabulary=len(words))
    tokenizer.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", bos_token={"content": "<s>"}, chat_template="old")
    template = "{{ bos_token }}{% for m in messages %}\n{{ m.content }}</s>{% endfor %}"
    (folder / "chat_template.jinja").write_text(template)
    return minidecode.load(folder)


@pytest.fixture(scope="session")
def from_hub():
    @lru_cache(maxsize=2)
    def load(name=minidecode.model.DEFAULT_MODEL):
        try:
            return minidecode.load(name)
        except OSError as error:
            pytest.skip(f"needs the network once: {error}")

    return load


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return forbid_skipping((yield), item.nodeid)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return forbid_skipping((yield), collector.nodeid)


def forbid_skipping(report, name):
    """CI installs everything, so there only a test that needs a GPU may skip."""
    if report.skipped and os.environ.get("MINIDECODE_NO_SKIPS") and "real_gpu" not in name:
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
