"""`homework run`: a student's functions generate what the library does."""

from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pytest
from homework import right_arrays, right_loops
from homework.helpers import RIGHT, TOP_K, WRONG, homework, write

import minidecode
from minidecode.cli.homework import RUN_SETTINGS
from minidecode.filters import top_k
from minidecode.homework.demo import generate_each_way
from minidecode.homework.exercises import NAMES
from minidecode.step import softmax
from minidecode.testing import tiny_model

NO_CHANCE = {"repetition_penalty": 1, "no_repeat_ngram_size": 0, "top_k": 1, "max_new_tokens": 6}


@pytest.mark.parametrize("kind", ["transformer", "t5", "shakespeare", "dialogue"])
def test_a_students_functions_generate_what_the_library_does(kind, tiny_t5):
    tiny = {"transformer": tiny_model(30, depth=2), "t5": tiny_t5}
    model = tiny.get(kind) or minidecode.load(kind)
    prompt = "w3 w1 w4" if kind == "transformer" else "Where is the king?"
    own = {name: Mock(wraps=getattr(right_arrays, name)) for name in NAMES}
    results = list(generate_each_way(model, prompt, own, RUN_SETTINGS | NO_CHANCE))
    for way, _, text in results[:-2]:  # the last two have tests of their own
        settings = {"num_beams": 3, "length_penalty": int("fair" in way)} if "beam" in way else {}
        [expected] = model.generate(prompt, 6, **settings)
        assert text == f"{expected.text!r} (logprob {expected.logprob:.1f})", way
    credited = {name for _, names, _ in results for name in names}
    assert credited == {name for name, function in own.items() if function.called}
    assert ("encoder_decoder" in credited) == (kind == "dialogue")
    assert ("t5_attention" in credited) == (kind == "t5")
    assert all("(logprob -" in text for _, _, text in results[-2:])


def test_a_students_best_first_search_finds_the_best_of_a_narrowed_model():
    model, own = tiny_model(30), {"best_first_search": right_arrays.best_first_search}
    [(_, _, text)] = generate_each_way(model, "w3 w1 w4", own, RUN_SETTINGS | {"seed": 0})
    step, prompt, eos = model.step(), model.encode("w3 w1 w4"), next(iter(model.eos), -1)
    # A beam as wide as the whole tree is an exact search.
    [(best, _), *_] = right_loops.beam_search(lambda p: top_k(step(p), 3), prompt, 4, eos, 3**4)
    assert text.endswith(f"(logprob {right_loops.score(step, prompt, best):.1f})")


@pytest.mark.parametrize("heavy", range(4))
def test_the_particle_is_picked_by_the_students_weights_and_obeys_the_mask(heavy):
    model = minidecode.load("shakespeare")
    weigh = Mock(return_value=(np.where(np.arange(4) == heavy, -5, -np.inf), -6))
    settings = RUN_SETTINGS | {"seed": 0, "max_new_tokens": 6}
    [(_, _, text)] = generate_each_way(model, "Where is he?", {"particle_weights": weigh}, settings)
    step, prefix, *_, outputs = weigh.call_args.args
    assert len(set(outputs)) == 4 and "e" not in text
    assert text.endswith(f"(logprob {right_loops.score(step, prefix, outputs[heavy]):.1f})")


@pytest.mark.slow
def test_a_students_transformer_and_filter_get_smollm2_as_it_is(from_hub):
    model, prompt = from_hub(), "The weather today is"
    names = "transformer", "repetition_penalty"
    own = {name: Mock(wraps=getattr(right_arrays, name)) for name in names}
    settings = RUN_SETTINGS | NO_CHANCE | {"max_new_tokens": 3, "repetition_penalty": 1.1}
    step = model.step()  # the same one, since a product's rounding depends on its batch
    with patch.object(type(model), "step", return_value=step):
        whole, _ = generate_each_way(model, prompt, own, settings)
    assert whole[1] == ["transformer"] and whole[2].startswith("' very cold and'")
    logits = own["repetition_penalty"].call_args_list[0].args[0]
    assert logits.dtype == np.float32
    assert np.array_equal(logits, step([model.encode(prompt)])[0])


def test_run_uses_only_what_earns_marks_and_says_what_it_skips(tmp_path):
    command = "run", tmp_path, "--model", "shakespeare", "--top-p", 0.5
    write(tmp_path, {"top_k.py": WRONG})
    assert "passes `homework check` yet" in homework(*command).output
    write(tmp_path, {"top_p.py": RIGHT, "rope.py": RIGHT})
    result = homework(*command)
    heading, text = result.stdout.splitlines()
    assert heading == "sampled, with your top_p" and "(logprob -" in text
    notes = result.stderr
    assert "rewrites" in notes and "Once upon" not in notes and "top_p=0.5" in notes
    assert "not passing yet: top_k" in notes and "with this model: rope" in notes


def test_run_says_which_functions_have_only_part_of_their_marks(tmp_path):
    files = {"top_k.py": TOP_K.replace("    logits = logits.copy()\n", ""), "top_p.py": RIGHT}
    result = homework("run", write(tmp_path, files), "--model", "shakespeare")
    assert " ".join(result.stderr.split()).endswith("only part of their marks: top_k (90%)")


def test_run_overwrites_neither_the_model_nor_the_users_files(tmp_path, monkeypatch):
    def gru_step(*arrays):
        Path("mine.py").write_text("lost")
        h = right_arrays.gru_step(*arrays)
        for array in arrays:
            array[:] = 0
        return h

    def encoder_decoder(weights, *others):
        weights["embedding"][:] = 0

    monkeypatch.chdir(write(tmp_path, {"mine.py": "kept"}))
    model, prompt = minidecode.load("dialogue"), "Where is the king?"
    [before] = model.generate(prompt, 3)
    own = {"gru_step": gru_step, "encoder_decoder": encoder_decoder}
    cell, whole = generate_each_way(model, prompt, own, RUN_SETTINGS | {"max_new_tokens": 3})
    assert cell[2].startswith(repr(before.text)) and "read-only" in whole[2]
    assert model.generate(prompt, 3) == [before] and Path("mine.py").read_text() == "kept"


def test_a_temperature_of_0_reaches_the_students_function_and_is_greedy():
    model, own = tiny_model(30), {"temperature": Mock(wraps=right_arrays.temperature)}
    settings = RUN_SETTINGS | NO_CHANCE | {"top_k": 50, "temperature": 0}
    [(_, yours, text)] = generate_each_way(model, "w3 w1 w4", own, settings)
    [greedy] = model.generate("w3 w1 w4", 6)
    assert yours == ["temperature"] and text.startswith(repr(greedy.text))
    assert own["temperature"].call_args.args[1] == 0


@pytest.mark.parametrize("min_p", [0.0, 0.3])
def test_the_filters_apply_in_the_order_that_generate_uses(min_p):
    model, prompt, rows = tiny_model(30), "w3 w1 w4", []
    settings = {"repetition_penalty": 1.3, "temperature": 2.0, "top_k": 20, "top_p": 0.8}
    settings["min_p"] = min_p

    def last_filter(logits):
        rows.append(softmax(logits).ravel())
        return logits

    def sample(step, prefix, *_):
        return [last_filter(step([prefix])).argmax()]

    model.generate(prompt, 1, filters=[last_filter], **settings)
    list(generate_each_way(model, prompt, {"sample": sample}, RUN_SETTINGS | settings))
    np.testing.assert_allclose(rows[-1], rows[0], atol=1e-6)
    assert len(rows) == 2 and 1 < np.count_nonzero(rows[0]) < 20
