"""The grader accepts every right solution, marks a slip as a slip, and names only true mistakes."""

import doctest
import inspect
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from homework import right_arrays, right_blind, right_loops
from homework.wrong import DESCRIBED, WRONG

import minidecode
from minidecode.homework import Draws, Mistake, check
from minidecode.homework.exercises import NAMES, built_in
from minidecode.homework.exercises.t5_attention import BUCKETS
from minidecode.homework.judge import is_right, judge
from minidecode.homework.observe import Trial, observe

# These take exp of raw logits or scores, which was enough for the inputs of version 0.1.
NAIVE = {"min_p", "sample", "score", "causal_attention"}


def graded(name, function, seed=0):
    """Like `check`, but the function may call minidecode."""
    return judge(built_in(name), partial(unchecked, function), seed)


def unchecked(function, trial):
    return observe(function, replace(trial, refuse_libraries=False))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("style", [right_loops, right_arrays], ids=["loops", "arrays"])
def test_a_right_solution_passes_on_public_and_hidden_inputs(style, name):
    verdict = graded(name, getattr(style, name), seed=12345)
    assert verdict.passed, verdict


@pytest.mark.parametrize("name", [name for name in NAMES if hasattr(right_blind, name)])
def test_a_solution_from_the_stub_alone_passes_unless_it_takes_exp_of_raw_logits(name):
    verdict = check(getattr(right_blind, name))
    if name in NAIVE:
        assert 0.7 <= verdict.credit < 1 and "lets exp overflow" in verdict.mistakes
        assert verdict.feedback.count(" is lost on ") == 1 and "numerical range" in verdict.feedback
    else:
        assert verdict.passed, verdict


@pytest.mark.parametrize(
    ("name", "mistakes", "solution"), WRONG, ids=[f"{w[0]}-{w[1][0]}" for w in WRONG]
)
def test_a_wrong_solution_in_other_words_is_named(name, mistakes, solution):
    verdict = check(solution, name)
    assert not verdict.passed
    assert list(verdict.mistakes) == mistakes, verdict


@pytest.mark.parametrize(("name", "words", "solution"), DESCRIBED)
def test_a_failure_that_shows_its_cause_is_described(name, words, solution):
    assert words in check(solution, name).feedback


def wrong_versions(name):
    mistakes = [each for each in built_in(name).mistakes if isinstance(each, Mistake)]
    return [(mistake.name, version) for mistake in mistakes for version in mistake.versions]


def is_random(name):
    return isinstance(built_in(name).graded_on(0)[0].cases[0].inputs[-1], Draws)


@pytest.mark.parametrize("name", [name for name in NAMES if wrong_versions(name)])
def test_every_known_mistake_is_caught_and_told_from_the_others(name):
    exercise, rng = built_in(name), np.random.default_rng(0)

    def seen(version, case):
        known = case.result(version)
        if not is_random(name) or known.error:
            return known
        counts = rng.multinomial(case.inputs[-1].count, list(known.answer.values())).tolist()
        return type(known)(dict(zip(known.answer, counts)))

    def run(version, trial):
        cases = {id(case.inputs): case for aspect in exercise.graded_on(0) for case in aspect.cases}
        return [seen(version, cases[id(inputs)]) for inputs in trial.inputs]

    for mistake, version in wrong_versions(name):
        verdict = judge(exercise, partial(run, version))
        assert verdict.mistakes == (mistake,), verdict


def naive_softmax(z):
    return np.exp(z) / np.exp(z).sum()


def naive_top_p(logits, p):
    order = np.argsort(-logits)
    count = np.searchsorted(naive_softmax(logits)[order].cumsum(), p) + 1
    return logits if p == 1 else right_arrays.without(logits, order[count:])


def log_of_a_product(step, prompt, tokens):
    rows = [right_loops.softmax(step([prompt + tokens[:i]])[0]) for i in range(len(tokens))]
    return np.log(np.prod([row[token] for row, token in zip(rows, tokens)]))


@pytest.mark.parametrize(
    ("name", "solution", "credit", "aspect", "why"),
    [
        ("top_p", naive_top_p, 0.9, "numerical range", "lets exp overflow"),
        ("score", log_of_a_product, 0.7, "numerical range", "has rounded to 0"),
        (
            "temperature",
            lambda x, t: x / t if t else right_arrays.top_k(x, 1),
            0.9,
            "numerical range",
            "overflows near 0",
        ),
        (
            "top_p",
            lambda x, p: right_arrays.nucleus(x, np.argsort(-x), p),
            0.9,
            "edge cases",
            "loses tokens at p = 1",
        ),
    ],
)
def test_a_slip_loses_only_its_own_aspect_and_is_explained(name, solution, credit, aspect, why):
    verdict = check(solution, name)
    assert verdict.credit == credit and f"is lost on {aspect}." in verdict.feedback
    assert [why in mistake for mistake in verdict.mistakes] == [True]


def test_the_inputs_include_a_real_models_logits():
    *_, logits = [case.inputs[0] for case in built_in("top_p").graded_on(0)[-1].cases]
    assert (logits.shape, logits.dtype) == ((50_257,), np.float32)


@pytest.mark.parametrize("name", NAMES)
def test_code_that_ignores_an_argument_earns_nothing(name):
    exercise, right = built_in(name), getattr(right_arrays, name)
    first = exercise.graded_on(0)[0].cases[0].inputs
    if name in ("kv_cache", "test_top_p", "inverse_cdf"):  # these are not called on their inputs
        cheats = [lambda *given: 0, lambda *given: right(*given[:-1], None)]
    else:
        cheats = [
            lambda *given, i=i: right(*given[:i], first[i], *given[i + 1 :])
            for i in range(len(first) - is_random(name))
        ]
    for cheat in cheats:  # one wrong ordinary case is enough to lose everything
        assert not all(
            is_right(exercise, case, *observe(cheat, Trial(name, exercise.call, [case.inputs], 1)))
            for case in exercise.graded_on(0)[0].cases[1:]
        )


def test_right_edge_cases_earn_nothing_without_the_ordinary_ones():
    assert (
        check(
            lambda x, p: right_arrays.top_p(x, p) if p in (0, 1) or len(x) > 99 else x, "top_p"
        ).credit
        == 0
    )


def with_a_typo(logits, p):
    if p >= 1:
        return logits
    return np.cumsun(logits)


def half_written(logits, p):
    if p >= 1:
        return logits
    raise NotImplementedError


@pytest.mark.parametrize(
    ("name", "solution"),
    [
        ("top_p", with_a_typo),
        ("top_p", half_written),
        ("top_p", lambda x, p: x if p >= 1 else None),
        ("softmax", lambda x: right_arrays.softmax(x * 1.01)),
        ("softmax", lambda x: x * np.nan),
        ("top_k", lambda x, k: right_arrays.top_k(x, min(k + 2, len(x)))),
        ("top_p", lambda x, p: "no"),
        ("top_p", lambda x, p: x[:-1]),
        ("top_p", lambda x, p: {"logits": x}),
        ("inverse_cdf", lambda p, u: p.argmax()),
        ("gumbel_max", lambda x, rng: right_arrays.gumbel_max(x / 1.25, rng)),
        ("sample", lambda *given: right_arrays.greedy(*given[:-1])),
        ("beam_search", lambda *given: 3),
        ("beam_search", lambda *given: []),
        ("causal_attention", lambda q, k, v: q * np.nan),
        ("kv_cache", lambda *given: 1 / 0),
    ],
)
def test_an_unknown_mistake_fails_without_a_name(name, solution):
    verdict = check(solution, name)
    assert (verdict.credit, verdict.mistakes) == (0, ())


def test_a_typo_gets_its_traceback():
    assert "return np.cumsun(logits)" in check(with_a_typo, "top_p").feedback


def test_a_failure_shows_a_small_input_and_both_values():
    def top_k(logits, k):
        return np.where(logits >= np.sort(logits)[-k], logits, -np.inf)

    lines = check(top_k).feedback.splitlines()
    assert lines[1:3] == ["logits = [2, 1, 1, 0]", "k = 2"]
    assert lines[3:5] == ["expected: [2, 1, -inf, -inf]", "observed: [2, 1, 1, -inf]"]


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
    assert "result [2]: expected about 852 times, observed 1,000" in lines


@pytest.mark.parametrize("name", [name for name in NAMES if name != "test_top_p"])
def test_returning_nothing_is_asked_about(name):
    assert "did you forget `return`?" in check(lambda *given: None, name).feedback


def test_an_exception_shows_the_students_line_and_none_of_ours():
    def greedy(step, prompt, limit, eos):
        return step(prompt)

    feedback = check(greedy).feedback
    assert "return step(prompt)" in feedback and "step takes a list of prefixes" in feedback
    assert feedback.count("File ") == 1


def test_a_hidden_input_fails_a_table_of_the_public_answers_and_is_not_shown():
    cases = [case for aspect in built_in("top_k").graded_on(0) for case in aspect.cases]
    answers = {str(case.inputs): minidecode.filters.top_k(*case.inputs) for case in cases}

    def top_k(*inputs):
        return answers[str(inputs)]

    assert graded("top_k", top_k).passed
    assert graded("top_k", top_k, seed=7).feedback == "It fails on a hidden input."


@pytest.mark.parametrize(
    ("name", "solution"),
    [
        ("top_p", minidecode.filters.top_p),
        ("top_p", lambda logits, p: minidecode.filters.top_p(logits, p)),
        ("softmax", lambda logits: np.exp(minidecode.step.log_softmax(logits))),
        ("sample", built_in("sample").solution),
        ("kv_cache", built_in("kv_cache").solution),
    ],
)
def test_calling_minidecode_fails(name, solution):
    assert "calls minidecode's own code" in check(solution, name).feedback


@pytest.mark.slow
def test_a_solution_in_pytorch_fails_in_a_notebook_as_it_would_when_handed_in():
    torch = pytest.importorskip("torch")
    verdict = check(lambda logits: torch.softmax(torch.from_numpy(logits), -1), "softmax")
    assert verdict.credit == 0 and "calls torch's own code" in verdict.feedback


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


@pytest.mark.parametrize("name", NAMES)
def test_a_stub_earns_nothing_and_its_example_is_right(name):
    namespace = {}
    exec(built_in(name).stub(), namespace)
    stub = namespace[name]
    assert list(inspect.signature(stub).parameters) == built_in(name).parameters
    verdict = check(stub)
    assert verdict.credit == 0
    if name.startswith("debug_"):
        assert "observed: " in verdict.feedback and "mistake" not in verdict.feedback
        solution = stub  # the bug hides from the example
    else:
        assert verdict.feedback == "not started"
        solution = built_in(name).solution
    example = doctest.DocTestParser().get_doctest(
        stub.__doc__, namespace | {name: solution}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize(("count", "max_distance"), BUCKETS)
def test_rounding_cannot_move_a_distance_to_another_of_t5s_buckets(count, max_distance):
    for half in count // 2, count // 4:
        along = np.log(np.arange(half + 1, max_distance) / half) / np.log(max_distance / half)
        assert abs(along * half - np.round(along * half)).min() > 1e-3


def test_best_first_search_has_inputs_on_which_right_solutions_return_different_outputs():
    [_, edge_cases, _] = built_in("best_first_search").graded_on(0)
    assert any(
        list(right_loops.best_first_search(*case.inputs)[0])
        != list(right_arrays.best_first_search(*case.inputs)[0])
        for case in edge_cases.cases
    )


def test_the_best_total_with_other_tokens_fails():
    def best_first_search(*given):
        tokens, total = right_loops.best_first_search(*given)
        return tokens[::-1], total

    assert check(best_first_search).credit == 0


def test_one_uniform_number_for_all_guesses_fails_on_a_public_input():
    def speculative_accept(guesses, q, p, eos, rng):
        u = rng.random()
        shared = SimpleNamespace(random=lambda n: np.full(n, u), multinomial=rng.multinomial)
        return right_arrays.speculative_accept(guesses, q, p, eos, shared)

    assert check(speculative_accept).credit == 0


def test_a_bonus_token_after_a_last_guess_that_is_eos_fails():
    def speculative_accept(guesses, q, p, eos, rng):
        return right_arrays.speculative_accept(guesses, q, p, -1 if guesses == (eos,) else eos, rng)

    assert check(speculative_accept).credit == 0


@pytest.mark.parametrize(("p", "why"), [(0.75, "one token more"), (0.500003, "one token fewer")])
def test_a_property_test_may_not_insist_on_one_result_at_a_sum(p, why):
    def test_top_p(top_p):
        right_loops.test_top_p(top_p)
        assert np.isfinite(top_p(np.log([0.5, 0.25, 0.15, 0.1]), p)).sum() == 2

    verdict = check(test_top_p)
    assert verdict.credit == 0 and f"a filter that is right, and keeps {why}" in verdict.feedback


def test_the_rows_of_a_toy_model_include_those_that_only_the_right_answer_needs():
    feedback = check(lambda step, prompt, tokens: step([(0, 0, 0)])[0, 0], "score").feedback
    prompt = built_in("score").graded_on(0)[0].cases[0].inputs[1]
    assert f"    {prompt} -> [" in feedback and "    (0, 0, 0) -> [" in feedback
