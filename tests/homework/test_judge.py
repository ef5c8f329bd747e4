"""The grader accepts every right solution, and names the mistake in a wrong one."""

import doctest
import inspect
from unittest.mock import Mock

import numpy as np
import pytest
from homework import right_arrays, right_blind, right_loops
from homework.wrong import WRONG

import minidecode
from minidecode.generation.settings import Settings
from minidecode.homework import check
from minidecode.homework.judge import judge, probes_for
from minidecode.homework.ladder import LADDER
from minidecode.homework.mistakes import known_mistakes, mutants
from minidecode.homework.observe import observe
from minidecode.homework.reward import tour
from minidecode.testing import tiny_model


def graded(name, function, seed=0, own=True):
    exercise = LADDER[name]
    seen = [observe(exercise, function, probe, own) for probe in probes_for(exercise, seed)]
    return judge(exercise, seen, seed)


@pytest.mark.parametrize("name", LADDER)
@pytest.mark.parametrize(
    "style", [right_loops, right_arrays, right_blind], ids=["loops", "arrays", "blind"]
)
def test_a_right_solution_passes_on_public_and_hidden_inputs(style, name):
    verdict = graded(name, getattr(style, name), seed=12345)
    assert verdict.passed, verdict


@pytest.mark.parametrize(
    ("name", "mistakes", "solution"), WRONG, ids=[f"{w[0]}-{w[1][0]}" for w in WRONG]
)
def test_a_wrong_solution_in_other_words_is_named(name, mistakes, solution):
    verdict = check(solution, name)
    assert not verdict.passed
    assert list(verdict.mistakes) == mistakes, verdict


@pytest.mark.parametrize("name", LADDER)
def test_every_planted_mistake_is_caught_and_told_from_the_others(name):
    solution = LADDER[name].solution
    assert graded(name, solution, own=False).passed
    planted = set()
    for [mistake], mutant in mutants(solution):
        verdict = graded(name, mutant, own=False)
        named = () if LADDER[name].is_bug_hunt else (mistake.name,)
        assert (verdict.passed, verdict.mistakes) == (False, named), mistake
        planted.add(mistake.name)
    assert planted == {mistake.name for mistake in known_mistakes(name)}


@pytest.mark.parametrize(
    ("name", "solution"),
    [
        ("softmax", lambda x: None),
        ("softmax", lambda x: right_arrays.softmax(x * 1.01)),
        ("top_k", lambda x, k: right_arrays.top_k(x, min(k + 2, len(x)))),
        ("top_p", lambda x, p: "no"),
        ("top_p", lambda x, p: x[:-1]),
        ("top_p", lambda x, p: {"logits": x}),
        ("inverse_cdf", lambda p, u: p.argmax()),
        ("gumbel_max", lambda x, rng: right_arrays.gumbel_max(x / 1.25, rng)),
        ("sample", lambda *given: right_arrays.greedy(*given[:-1])),
        ("beam_search", lambda *given: 3),
        ("kv_cache", lambda *given: 1 / 0),
    ],
)
def test_an_unknown_mistake_fails_without_a_name(name, solution):
    verdict = check(solution, name)
    assert (verdict.passed, verdict.mistakes) == (False, ())


def test_a_failure_shows_a_small_input_and_both_values():
    def top_k(logits, k):
        return np.where(logits >= np.sort(logits)[-k], logits, -np.inf)

    lines = check(top_k).feedback.splitlines()
    assert lines[:2] == ["logits = [2, 1, 1, 0]", "k = 2"]
    assert lines[2:4] == ["expected: [2, 1, -inf, -inf]", "observed: [2, 1, 1, -inf]"]


def test_a_failure_on_large_arrays_shows_the_first_difference():
    def grouped_query_attention(queries, keys, values):
        result = right_arrays.grouped_query_attention(queries, keys, values)
        result[5:, 1:, 2:] = 7
        return result

    lines = check(grouped_query_attention).feedback.splitlines()
    assert lines[-3].endswith("first differs at [5, 1, 2].") and lines[-1] == "observed: 7"
    assert max(map(len, lines)) < 100


def test_a_sampling_failure_counts_single_results():
    lines = check(lambda *given: right_arrays.greedy(*given[:-1]), "sample").feedback.splitlines()
    assert lines[0] == "step = a model with these logits after each prefix:"
    assert lines[-3] == "result [2]: expected about 852 times, observed 1,000"


def test_a_cache_failure_shows_the_prefixes_first():
    assert check(lambda *given: 1 / 0, "kv_cache").feedback.startswith("prefixes = [(7, 8)]\n")


@pytest.mark.parametrize("name", [name for name in LADDER if name != "test_top_p"])
def test_returning_nothing_is_asked_about(name):
    assert "did you forget `return`?" in check(lambda *given: None, name).feedback


def test_an_exception_shows_the_students_line_and_none_of_ours():
    def greedy(step, prompt, limit, eos):
        return step(prompt)

    feedback = check(greedy).feedback
    assert "return step(prompt)" in feedback and "step takes a list of prefixes" in feedback
    assert feedback.count("File ") == 1


def test_a_hidden_input_fails_a_table_of_the_public_answers_and_is_not_shown():
    answers = {str(probe): minidecode.filters.top_k(*probe) for probe in LADDER["top_k"].probes(0)}

    def top_k(*probe):
        return answers[str(probe)]

    assert graded("top_k", top_k).passed
    assert graded("top_k", top_k, seed=7).feedback == "It fails on a hidden input."


@pytest.mark.parametrize(
    ("name", "solution"),
    [
        ("top_p", minidecode.filters.top_p),
        ("top_p", lambda logits, p: minidecode.filters.top_p(logits, p)),
        ("sample", LADDER["sample"].solution),
        ("kv_cache", LADDER["kv_cache"].solution),
    ],
)
def test_calling_minidecode_fails(name, solution):
    assert "calls minidecode's own code" in check(solution, name).feedback


def test_randomness_from_elsewhere_fails_because_its_grade_could_change():
    elsewhere = np.random.default_rng(0)
    verdict = check(lambda x, rng: right_arrays.gumbel_max(x, elsewhere), "gumbel_max")
    assert "take all randomness from it" in verdict.feedback


def test_a_property_test_must_pass_the_right_and_catch_each_wrong():
    def strict(top_p):
        right_loops.test_top_p(top_p)
        assert top_p(np.zeros(2), 0.3)[0] == 0  # insists on one tie-break

    def lax(top_p):
        assert np.isfinite(top_p(np.log([0.7, 0.3]), 0.6)).tolist() == [True, False]

    assert "a filter that is right" in check(strict, "test_top_p").feedback
    assert "expected: fails\nobserved: passes" in check(lax, "test_top_p").feedback


@pytest.mark.parametrize("name", LADDER)
def test_a_stub_fails_and_its_example_is_right(name):
    namespace = {}
    exec(LADDER[name].stub(), namespace)
    stub, solution = namespace[name], LADDER[name].solution
    assert list(inspect.signature(stub).parameters) == list(inspect.signature(solution).parameters)
    verdict = check(stub)
    if name.startswith("debug_"):
        assert "observed: " in verdict.feedback and "mistake" not in verdict.feedback
        solution = stub  # the bug hides from the example
    else:
        assert verdict.feedback == "not started"
    example = doctest.DocTestParser().get_doctest(
        stub.__doc__, namespace | {name: solution}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize("kind", ["transformer", "shakespeare"])
def test_a_students_functions_generate_what_the_library_does(kind):
    model = minidecode.load(kind) if kind == "shakespeare" else tiny_model(30, depth=2)
    prompt = "Where is the king?" if kind == "shakespeare" else "w3 w1 w4"
    own = {name: Mock(wraps=getattr(right_arrays, name)) for name in LADDER}
    settings = Settings(max_new_tokens=6, temperature=1, top_k=1, num_beams=3, length_penalty=1)
    labels, yours, texts = zip(*tour(model, prompt, own, settings))
    assert len(set(labels)) == len(labels)

    ways = [{}] * 4 + [{"num_beams": 3}, {"num_beams": 3, "length_penalty": 1}]
    completions = [model.generate(prompt, 6, **way)[0] for way in ways]
    assert list(texts) == [f"{c.text!r} (logprob {c.logprob:.1f})" for c in completions]
    credited = {name for names in yours for name in names}
    assert credited == {name for name, function in own.items() if function.called}
