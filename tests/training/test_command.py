"""`minidecode train`, from a file of pairs to a model that answers."""

import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner

import minidecode
from minidecode.cli.main import main
from minidecode.models.rnn.common import BOM, EOM
from minidecode.training.job import hold_out
from minidecode.training.loop import batches
from minidecode.training.optimiser import Optimiser

WORDS = ["".join(letters) for letters in itertools.product("abcdefg", repeat=3)]
QUICK = ["--width", "8", "--epochs", "1"]


@pytest.fixture
def pairs(tmp_path):
    path = tmp_path / "pairs.tsv"
    path.write_text("".join(f"{word}\t{word[::-1].upper()}\n" for word in WORDS[1::2]), "utf-8")
    return path


def train(pairs, out, *options):
    return CliRunner().invoke(main, ["train", str(pairs), "--out", str(out), *options])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.slow
def test_it_learns_a_rule_that_holds_for_unseen_words(pairs, tmp_path):
    result = train(pairs, tmp_path / "model", "--width", "32", "--epochs", "100")
    assert result.exit_code == 0, result.output
    assert "validation loss" in result.stderr
    unseen = WORDS[::2]
    answers = minidecode.load(tmp_path / "model").generate(unseen)
    right = [answer.text == word[::-1].upper() for answer, word in zip(answers, unseen)]
    assert sum(right) > 0.9 * len(unseen)


@pytest.mark.parametrize("architecture", ["classroom", "attention", "latent"])
def test_a_seed_repeats_a_run(pairs, tmp_path, architecture):
    for name, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        options = ["--architecture", architecture, "--reversible", "--seed", seed, *QUICK]
        assert train(pairs, tmp_path / name, *options).exit_code == 0
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")
    assert minidecode.load(tmp_path / "a").generate("abc", 3, num_beams=2, mmi="bidi")


def test_a_folder_is_overwritten_only_when_asked(pairs, tmp_path):
    before = contents(tmp_path)
    result = train(pairs, tmp_path, *QUICK)
    assert result.exit_code == 1
    assert "--overwrite" in result.stderr
    assert contents(tmp_path) == before
    assert train(pairs, tmp_path, "--overwrite", *QUICK).exit_code == 0
    assert before.items() < contents(tmp_path).items()


def test_the_model_does_not_replace_the_pairs(tmp_path):
    pairs = tmp_path / "config.json"
    pairs.write_text(json.dumps([[word, word] for word in WORDS]), "utf-8")
    before = contents(tmp_path)
    result = train(pairs, tmp_path, "--overwrite", *QUICK)
    assert result.exit_code == 2 and "is also an input" in result.stderr
    assert contents(tmp_path) == before


def test_a_transformers_leftover_files_do_not_change_the_model(pairs, tmp_path):
    (tmp_path / "generation_config.json").write_text(
        '{"bos_token_id": 9, "eos_token_id": 70}', "utf-8"
    )
    assert train(pairs, tmp_path, "--overwrite", *QUICK).exit_code == 0
    model = minidecode.load(tmp_path)
    assert model.eos == (EOM,)
    assert model.encode("abc")[-1] == BOM
    assert 9 not in model.encode("")


def test_an_interrupted_run_leaves_a_model(pairs, tmp_path, monkeypatch):
    update = Optimiser.update

    def update_until_interrupted(self, *arguments):
        if self.steps == 2:
            raise KeyboardInterrupt
        update(self, *arguments)

    monkeypatch.setattr(Optimiser, "update", update_until_interrupted)
    assert train(pairs, tmp_path / "model", *QUICK).exit_code != 0
    assert minidecode.load(tmp_path / "model").generate("abc", 3)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a\tb\n" * 50, [], "10 different sources, not 1"),
        ("a\tb\nc\t" + "1" * 600, [], "line 2 has 60"),
        ("a\tb\n", ["--dropout", "nan"], "dropout"),
        ("a\tb\n", ["--out", "elsewhere"], "only once"),
    ],
    ids=["few", "long", "nan", "two folders"],
)
def test_a_refusal_writes_nothing(pairs, tmp_path, text, options, message):
    pairs.write_text(text, "utf-8")
    result = train(pairs, tmp_path / "model", *options)
    assert result.exit_code != 0
    assert message in result.stderr
    assert not (tmp_path / "model").exists()


def test_no_held_out_source_is_trained_on():
    pairs = [((source,), (target,)) for source in range(100) for target in range(3)]
    training, held_out = hold_out(pairs, seed=0)
    assert sorted(training + held_out) == pairs
    assert len(held_out) == 15
    assert not {source for source, _ in training} & {source for source, _ in held_out}


def test_batches_hold_every_pair_once_and_fewer_long_ones():
    pairs = [((7,) * length, (8,) * (length % 5)) for length in range(300)]
    found = batches(pairs, 8, np.random.default_rng(0))
    assert sorted(pair for batch in found for pair in batch) == pairs
    assert max(map(len, found)) == 8
    assert all(len(batch) * max(len(source) for source, _ in batch) <= 8 * 64 for batch in found)
