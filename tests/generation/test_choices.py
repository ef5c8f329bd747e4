"""`choices` compares whole answers."""

import math
from collections import Counter

import pytest
from checkpoints import write_llama

import minidecode
from minidecode.testing import assert_counts_match


@pytest.mark.parametrize(
    ("prompt", "choices", "right"),
    [
        ("The capital of France is", [" Paris", " the moon"], " Paris"),
        ("2 + 2 =", [" 4", " 42"], " 4"),
        ("Six times seven is", [" 4", " 42"], " 42"),
        ("The capital of France is ", ["1900", "Paris"], "Paris"),
    ],
)
def test_the_likeliest_whole_answer_wins(from_hub, prompt, choices, right):
    assert from_hub().generate(prompt, choices=choices)[0].text == right


def whole(model, prompt, choice):
    return model.score(model.encode(choice) + model.eos, prompt).logprob


def test_a_longer_answer_is_drawn_only_as_often_as_it_deserves(from_hub):
    model, prompt, choices = from_hub(), "The cat sat on the", [" mat", " mat of Saturn"]
    drawn = model.generate(prompt, choices=choices, do_sample=True, num_return_sequences=50, seed=0)
    weights = [math.exp(whole(model, prompt, choice)) for choice in choices]
    expected = {choice: weight / sum(weights) for choice, weight in zip(choices, weights)}
    assert_counts_match(Counter(result.text for result in drawn), expected)
    assert expected[" mat"] > 0.9


CHOICES = [f"{a}{b}{c}" for a in "abcde" for b in ["", *"fghijk"] for c in ["", *"lmnop"]]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_beams": 3, "num_return_sequences": 3},
        {"exact_search": 99, "num_return_sequences": 3},
        {"prompt_lookup_num_tokens": 2},
        {"top_k": 1},
        {"do_sample": True, "temperature": 0},
    ],
    ids=" ".join,
)
def test_every_decoder_finds_the_best_answers(tiny, settings):
    results = tiny.generate("abc", choices=CHOICES, **settings)
    logprobs = {choice: whole(tiny, "abc", choice) for choice in CHOICES}
    assert [r.text for r in results] == sorted(CHOICES, key=logprobs.get)[::-1][: len(results)]
    for result in results:
        assert result.logprob == pytest.approx(logprobs[result.text], abs=1e-3)
        assert result.score == pytest.approx(result.logprob, abs=1e-3)


def test_an_adjustment_counts_in_the_whole_answer(tiny):
    [plain] = tiny.generate("abc", choices=CHOICES)
    [favoured] = tiny.generate("abc", choices=CHOICES, logit_bias={"p": 50})
    assert "p" not in plain.text and favoured.text.endswith("p")


def test_answers_that_cannot_win_are_not_scored_to_their_ends(tiny):
    choices = ["a"] + [f"{number:03} and so on" for number in range(1000)]
    run = tiny.start("abc", choices=choices)
    assert run.completions()[0].text == "a" and run.step.computed < 1000


def test_any_end_of_sequence_token_closes_an_answer(tmp_path):
    model = minidecode.load(write_llama(tmp_path, eos_token_id=[1, 0]))
    results = model.generate("a", choices=["x", "y"], num_beams=4, num_return_sequences=4)
    assert sorted(result.text for result in results) == ["x", "y"]
    for result in results:
        ends = [model.score((*result.tokens[:-1], eos), "a").logprob for eos in model.eos]
        assert result.logprob == pytest.approx(max(ends), abs=1e-3)
        assert math.exp(result.score) == pytest.approx(sum(map(math.exp, ends)), rel=1e-3)
