"""The tokenizer and the checkpoint folder."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer

import minidecode
from minidecode.loading.rnn import load_rnn
from minidecode.models.rnn.common import BOM, EOM, NEWLINE, PAD, REVERSE, RNNConfig
from minidecode.training.checkpoint import save_checkpoint
from minidecode.training.loop import initial_weights
from minidecode.training.tokenizer import (
    BYTES_ONLY,
    build_tokenizer,
    encode_all,
    smallest_tokenizer,
    spread_sample,
)

TEXTS = ["Hello there, it's me.", "Hello <eom> there"] * 3
CONFIG = RNNConfig("attention", 300, 4)
WEIGHTS = initial_weights(CONFIG, [((5,), (6,))], seed=0)


@pytest.fixture
def folder(tmp_path):
    save_checkpoint(tmp_path, CONFIG, WEIGHTS, build_tokenizer(TEXTS, 300))
    return tmp_path


@pytest.fixture
def tokenizer(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    return tokenizer


@pytest.mark.parametrize(
    "text", ["", "Hello there", "a  b\tc", "naïve “日本語” 🙂", "<eom> <bom>", "a\nb", "\u010a"]
)
def test_any_text_comes_back(tokenizer, text):
    *words, last = tokenizer.encode(text).ids
    assert last == BOM
    assert not {PAD, BOM, EOM, REVERSE} & set(words)
    assert tokenizer.decode([*words, EOM]) == text


def test_lines_become_turns_however_they_were_saved(tokenizer):
    hello, there, both = encode_all(tokenizer, ["Hello", "there", "\n Hello \r\n\r\nthere\r\n"])
    assert len(hello) == 1
    assert both == (*hello, NEWLINE, *there)


def test_curly_quotes_are_straightened_only_for_a_model_that_never_saw_them(tokenizer):
    assert tokenizer.encode("it\u2019s").ids == tokenizer.encode("it's").ids
    curly = build_tokenizer([*TEXTS, "it\u2019s"], 300)
    assert curly.decode(curly.encode("it\u2019s").ids) == "it\u2019s"


def test_short_texts_are_spelt_out_and_long_ones_are_not():
    assert smallest_tokenizer(["walk", "walked"] * 9).get_vocab_size() == BYTES_ONLY
    assert smallest_tokenizer(["walk walked " * 4] * 9).get_vocab_size() > BYTES_ONLY


def test_a_sample_of_the_texts_keeps_a_rare_curly_quote():
    sample = spread_sample(["it's", "it\u2019s", *["it's"] * 1000], 100)
    assert len(sample) < 30
    assert "it\u2019s" in sample


def test_a_checkpoint_comes_back_in_float32(folder):
    model = load_rnn(folder, np.asarray)
    assert model.config == CONFIG
    for name, array in WEIGHTS.items():
        assert model.weights[name].dtype == np.float32
        np.testing.assert_allclose(model.weights[name], array, rtol=1e-3, atol=1e-6)


def test_an_interrupted_save_leaves_the_last_checkpoint(folder, tokenizer, monkeypatch):
    before = {path.name: path.read_bytes() for path in folder.iterdir()}

    def interrupt(source, target):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save_checkpoint(folder, CONFIG, {name: 2 * w for name, w in WEIGHTS.items()}, tokenizer)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2, "novelty": 1}, "upgrade minidecode"),
        ({"format_version": None}, "format_version must be"),
        ({"layers": 2}, "unknown settings: layers"),
        ({"width": 10**12}, "width must be a positive whole number"),
        ({"width": 4.0}, "width must be a positive whole number"),
        ({"eos_token_id": 7}, "eos_token_id = 7 is not supported"),
        ({"architecture": "lstm"}, "'lstm' is not supported"),
        ({"latent_size": 4}, "latent_size"),
        ({"vocab_size": 301}, "does not match config.json: embedding"),
        ({"architecture": "classroom"}, "not absent"),
    ],
)
def test_a_wrong_config_is_refused(folder, change, message):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | change), "utf-8")
    with pytest.raises(ValueError, match=message):
        load_rnn(folder, np.asarray)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_cut_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    with pytest.raises(ValueError, match=name):
        load_rnn(folder, np.asarray)


def test_nan_weights_are_an_error_when_decoding(tmp_path):
    tokenizer = build_tokenizer(TEXTS, 300)
    config = RNNConfig("classroom", tokenizer.get_vocab_size(), 4)
    weights = initial_weights(config, [((5,), (6,))], seed=0)
    weights["output_bias"][7] = np.nan
    save_checkpoint(tmp_path, config, weights, tokenizer)
    with pytest.raises(ValueError, match="NaN"):
        minidecode.load(tmp_path).generate("Hello")
