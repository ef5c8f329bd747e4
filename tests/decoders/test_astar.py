"""Best-first search, against a list of every sequence and against depth-first search."""

import math

import pytest

import minidecode
from minidecode.decoders import astar
from minidecode.decoders.astar import a_star
from minidecode.decoders.exact import exact_search
from minidecode.decoders.hypothesis import Stopping
from minidecode.models.table import Table
from minidecode.testing import ToyModel, sequence_distribution

STOPPING = Stopping(4, eos=[0])


def last(decoder):
    *_, record = decoder
    return [h.tokens for h in record.finished], record.notes


@pytest.mark.parametrize("count", [1, 5, 40])
@pytest.mark.parametrize("seed", range(6))
def test_it_proves_the_best_sequences_in_no_more_nodes(monkeypatch, seed, count):
    monkeypatch.setattr(astar, "FIRST_CHILDREN", 1)  # so that prefixes are visited again
    toy = ToyModel(vocab_size=5, seed=seed)
    every = sequence_distribution(toy, (), STOPPING)
    best = sorted(every, key=lambda tokens: -every[tokens])[:count]
    found, notes = last(a_star(toy, (), STOPPING, 1000, count=count))
    _, depth_first = last(exact_search(toy, (), STOPPING, 1000, count=count))
    assert found == best and notes["proved"] and notes["nodes"] <= depth_first["nodes"]

    def best_rest(prompt, output):
        whole = [p for tokens, p in every.items() if tokens[: len(output)] == output]
        return min(0.0, math.log(max(whole) / sum(whole)) + 1e-9)

    found, guided = last(a_star(toy, (), STOPPING, 1000, count=count, heuristic=best_rest))
    assert found == best and guided["nodes"] <= notes["nodes"]
    if count == 1:  # a perfect estimate leads straight there
        assert guided["nodes"] == len(best[0])


def test_a_heuristic_reaches_a_child_far_down_the_list():
    words = {f"w{i}": 0.01 * 0.99**i for i in range(100)}
    table = Table({"": words, **{word: {"x": 0.5, "y": 0.5} for word in list(words)[:50]}})
    best = table.encode("w50")
    decoder = a_star(table, (), STOPPING, 2, heuristic=lambda _, out: 0 if out == best else -0.69)
    assert last(decoder) == ([(*best, 0)], {"nodes": 2, "proved": True})


def test_when_the_budget_runs_out(tiny):
    [result] = tiny.generate("ab", 20, best_first=3)
    assert result.notes == {"nodes": 3, "proved": False} and result.finish_reason == "eos"
    with pytest.raises(ValueError, match="budget of 3 ran out"):
        tiny.generate("ab", 20, best_first=3, min_new_tokens=10)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"heuristic": lambda prompt, output: 1.0}, "at most 0"),
        ({"heuristic": lambda prompt, output: math.nan}, "at most 0"),
        ({"heuristic": lambda prompt, output: None}, "at most 0"),
        ({"logit_bias": {5: 1.0}}, "best_first needs scores that only fall"),
        ({"adjust": [lambda scores, prompt, output: scores + 20]}, "made one positive"),
        ({"top_k": 3}, "does not sample"),
    ],
)
def test_what_would_spoil_the_proof_is_refused(tiny, settings, message):
    with pytest.raises(ValueError, match=message):
        tiny.generate("ab", 5, best_first=10, **settings)


def test_the_same_answers_as_exact_search_on_a_real_model():
    model, prompts = minidecode.load("shakespeare"), ["Help me!", "Where are you going?"]
    found, expected = (
        model.generate(prompts, num_return_sequences=2, **{name: 5000})
        for name in ("best_first", "exact_search")
    )
    assert [c.text for c in found] == [c.text for c in expected]
    assert all(c.notes["proved"] for c in found + expected)
