"""The testing kit passes what is right, fails what is wrong, and refuses what makes no sense."""

import math
import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minidecode import filters
from minidecode.decoders.adjustments import each_row
from minidecode.decoders.sampling import inverse_cdf, sample
from minidecode.models.table import GARDEN_PATH
from minidecode.step import log_softmax, softmax
from minidecode.testing import (
    Mismatch,
    Stopping,
    ToyModel,
    assert_counts_match,
    assert_filter_contract,
    assert_independent,
    assert_samples_from,
    assert_step_contract,
    assert_without_replacement,
    decoder_distribution,
    sequence_distribution,
    strategies,
    total_variation,
)

P = [0.5, 0.3, 0.2]


def zipf(size, temperature=1.0):
    return softmax(-np.log(np.arange(1, size + 1)) / temperature)


def from_vector(probs):
    return lambda rng, n: rng.choice(len(probs), n, p=probs)


def passes(counts, expected, **options):
    try:
        return bool(assert_counts_match(counts, expected, **options))
    except Mismatch:
        return False


def test_the_kit_needs_no_test_library():
    libraries = {"hypothesis", "pytest", "scipy", "torch"}
    code = f"import sys, minidecode.testing; assert not {libraries} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


# Frequencies


@pytest.mark.parametrize("draws", [40, 60])
@pytest.mark.parametrize("p", [0.5, 0.1, 0.001])
@pytest.mark.parametrize("alpha", [0.5, 0.01])
def test_the_exact_false_alarm_rate_of_a_coin_is_below_alpha(draws, p, alpha):
    alarms = [c for c in range(draws + 1) if not passes([c, draws - c], [p, 1 - p], alpha=alpha)]
    assert sum(math.comb(draws, c) * p**c * (1 - p) ** (draws - c) for c in alarms) <= alpha


def test_the_band_is_where_the_bound_says():
    [_, heads] = assert_counts_match([250, 750], [0.25, 0.75]).events

    def evidence(c):
        return c * math.log(c / 250) + (1000 - c) * math.log((1000 - c) / 750)

    allowed = [c for c in range(1, 1000) if evidence(c) <= math.log(4 * 2 / 1e-9)]
    assert (heads.low, heads.high) == (allowed[0], allowed[-1])
    edges = [heads.low - 1, heads.low, heads.high, heads.high + 1]
    assert [passes([c, 1000 - c], [0.25, 0.75]) for c in edges] == [False, True, True, False]


@settings(max_examples=40)
@given(strategies.logits(max_size=30), st.sampled_from([200, 1000, 10**9]))
def test_a_correct_sampler_passes_at_any_sample_size(logits, draws):
    counts = np.random.default_rng(0).multinomial(draws, softmax(logits.astype(float)))
    assert assert_counts_match(counts, softmax(logits)).draws == draws


@pytest.mark.parametrize("temperature", [0.9, 1.1])
def test_a_tenth_of_error_in_temperature_is_caught_99_times_in_100(temperature):
    trials = np.random.default_rng(0).multinomial(20_000, zipf(16, temperature), size=200)
    assert sum(passes(counts, zipf(16)) for counts in trials) <= 2


def test_a_failure_names_the_outcome_and_carries_the_report():
    with pytest.raises(Mismatch, match=r"'b': expected 500.0, observed 900, allowed") as caught:
        assert_counts_match({"a": 100, "b": 900}, {"a": 0.5, "b": 0.5})
    assert [event.observed for event in caught.value.report.failures] == [100, 900]


@pytest.mark.parametrize("stray", [2, 3, -1, "word", (0, 1)])
def test_one_impossible_draw_fails(stray):
    with pytest.raises(Mismatch, match="impossible outcome"):
        assert_counts_match({0: 5000, 1: 5000, stray: 1}, [0.5, 0.5, 0.0])


def test_faults_deep_in_a_large_vocabulary_show():
    probs = zipf(49_152)
    assert assert_samples_from(from_vector(probs), probs).resolution < 0.03
    with pytest.raises(Mismatch, match=r"outcomes ranked|likeliest outcomes"):
        assert_samples_from(from_vector(softmax(filters.top_p(np.log(probs), 0.98))), probs)
    counts = np.random.default_rng(0).multinomial(20_000, probs)
    counts[40_000] += 15
    with pytest.raises(Mismatch, match="outcome 40000"):
        assert_counts_match(counts, probs)


def test_a_lost_range_of_ids_shows_though_every_rank_loses_alike():
    probs = np.random.default_rng(0).permutation(zipf(49_152))
    probs[24_576:] *= 0.0635 / probs[24_576:].sum()  # 127 in 2,000
    probs[:24_576] *= 0.9365 / probs[:24_576].sum()
    with pytest.raises(Mismatch, match=r"ids 24,576 to 49,151: expected 127.0, observed 0"):
        assert_samples_from(from_vector(probs[:24_576] / 0.9365), probs, draws=2000)


def test_the_mean_log_probability_catches_a_temperature_that_no_count_does():
    with pytest.raises(Mismatch, match="as if the temperature were too high") as caught:
        assert_counts_match(
            np.diff((zipf(1000, 1.05).cumsum() * 6500).round(), prepend=0), zipf(1000)
        )
    assert caught.value.report.failures == []


@pytest.mark.parametrize("alpha", [0.5, 0.05])
def test_the_mean_log_probability_leaves_its_band_less_often_than_its_share_of_alpha(alpha):
    probs = zipf(30, temperature=0.4)
    band = assert_counts_match((probs * 10**4).round(), probs, alpha=alpha)
    trials = np.random.default_rng(0).multinomial(band.draws, probs, size=20_000)
    means, band = trials @ np.log(probs) / band.draws, band.mean_logprob
    assert 0 < np.mean((means < band.low) | (means > band.high)) < alpha / 2


@pytest.mark.parametrize(("draws", "expected"), [(1, P), (30, P), (1, zipf(49_152))])
def test_too_few_draws_are_an_error(draws, expected):
    with pytest.raises(ValueError, match="too few draws"):
        assert_samples_from(from_vector(expected), expected, draws=draws)


def test_few_draws_can_still_fail_and_a_certain_outcome_needs_only_one():
    assert not passes({7: 1}, P)
    assert passes([0, 1], [0.0, 1.0])


def test_the_faults_that_a_pass_names_do_fail_nine_times_in_ten():
    probs, rng = zipf(16), np.random.default_rng(0)
    report = assert_samples_from(from_vector(probs), probs, draws=5000)
    error, off = report.detectable_error, report.mean_logprob.temperature_error
    assert "an error of 0.067 in the probability" in str(report)
    assert f"a temperature off by {off:.0%}" in str(report)
    moved = probs + error * (np.eye(16)[0] - np.eye(16)[1])
    for wrong in (moved, zipf(16, 1 + off), zipf(16, 1 - off)):
        assert sum(passes(counts, probs) for counts in rng.multinomial(5000, wrong, size=50)) <= 5


def test_any_tie_break_passes_when_the_logits_are_given():
    logits = np.array([3.0, 1, 1, 2, 1, 1, 0])
    ours = softmax(filters.top_k(logits, 4))
    theirs = from_vector(softmax(filters.top_k(logits[::-1], 4))[::-1])
    with pytest.raises(Mismatch, match="only a tie at the cut"):
        assert_samples_from(theirs, ours)
    assert_samples_from(theirs, ours, ties=logits)
    for k in (3, 5, 7):
        with pytest.raises(Mismatch):
            assert_samples_from(from_vector(softmax(filters.top_k(logits, k))), ours, ties=logits)
    with pytest.raises(Mismatch) as caught:
        assert_samples_from(from_vector(softmax(filters.top_k(logits, 5))), ours)
    assert "tie" not in str(caught.value)
    with pytest.raises(ValueError, match="one logit for each"):
        assert_samples_from(theirs, ours, ties=logits[:3])


def test_transformers_breaks_ties_in_bfloat16_its_own_way(from_hub):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = from_hub()
    logits = torch.tensor(model.step()([model.encode("The weather today is")])).bfloat16().float()
    theirs = transformers.TopPLogitsWarper(0.9)(None, logits)[0].double().softmax(-1).numpy()
    logits = logits[0].numpy()
    ours = softmax(filters.top_p(logits, 0.9))
    with pytest.raises(Mismatch, match="only a tie at the cut"):
        assert_samples_from(from_vector(theirs), ours)
    assert_samples_from(from_vector(theirs), ours, ties=logits)


def test_more_draws_resolve_smaller_errors():
    few, many = (assert_samples_from(from_vector(P), P, draws=n) for n in (400, 40_000))
    assert few.resolution / many.resolution == pytest.approx(10, rel=0.1)


def test_sequences_may_be_arrays_lists_or_tuples():
    expected = {(a, b): P[a] * P[b] for a in range(3) for b in range(3)}
    for convert in (np.asarray, np.ndarray.tolist, list, lambda x: [tuple(row) for row in x]):
        assert_samples_from(lambda rng, n, f=convert: f(rng.choice(3, (n, 2), p=P)), expected)


def test_a_pytorch_sampler_needs_no_conversion():
    torch = pytest.importorskip("torch")
    probs = torch.tensor([1.0, 0.0, -1.0], requires_grad=True).softmax(-1)
    generator = torch.Generator().manual_seed(0)
    assert_samples_from(lambda _, n: probs.multinomial(n, True, generator=generator), probs)
    assert_samples_from(lambda _, n: probs.expand(n, 3).multinomial(1, generator=generator), probs)
    assert_counts_match(Counter(probs.multinomial(500, True, generator=generator)), probs)


def test_a_pytorch_step_or_filter_may_track_gradients_or_use_bfloat16():
    torch = pytest.importorskip("torch")

    def step(prefixes):
        return torch.tensor(ToyModel()(prefixes), requires_grad=True).bfloat16()

    assert_step_contract(step, ToyModel(), tolerance=0.05)
    assert len(sequence_distribution(step, (), Stopping(1))) == 4
    assert_filter_contract(lambda x: torch.tensor(x, requires_grad=True) / 2)


@pytest.mark.parametrize(
    ("counts", "expected", "cause"),
    [
        ([0, 0, 0], P, "no draws"),
        ({}, P, "no draws"),
        ([1, 2], P, "2 counts for 3"),
        ([0.5, 0.3, 0.2], P, "whole numbers"),
        ([5, -1, 2], P, "negative"),
        ([1, 1], [0.5, 0.4], "sum to 0.9"),
        ([1, 1], [1.5, -0.5], "negative or NaN"),
        ([1, 1], [1.0, np.nan], "negative or NaN"),
        ([1, 1], [1.0, np.inf], "sum to inf"),
        ([1], [], "sum to 0"),
        ([1, 1], [[0.5, 0.5]], "vector or a mapping"),
        (["a", "b"], [0.5, 0.5], "must be numbers"),
    ],
)
def test_nonsense_is_an_error_and_never_a_pass(counts, expected, cause):
    with pytest.raises(ValueError, match=cause):
        assert_counts_match(counts, expected)


@pytest.mark.parametrize(
    ("draw", "options", "cause"),
    [
        (from_vector(P), {"draws": 0}, "at least 1"),
        (from_vector(P), {"alpha": 0}, "alpha"),
        (from_vector(P), {"alpha": math.nan}, "alpha"),
        (lambda rng, n: [0], {}, "20000 outcomes, not 1"),
        (lambda rng, n: 0, {}, "not one int"),
    ],
)
def test_a_bad_call_is_refused(draw, options, cause):
    with pytest.raises(ValueError, match=cause):
        assert_samples_from(draw, P, **options)


# Joint counts


def test_one_uniform_used_twice_is_not_independent():
    rows = np.array([P, P[::-1]])
    assert_independent(lambda rng, n: inverse_cdf(rows, rng.random((n, 2))), *rows)
    with pytest.raises(Mismatch):
        assert_independent(lambda rng, n: inverse_cdf(rows, rng.random((n, 1))), *rows)


def test_three_items_can_be_independent_only_in_pairs():
    def draw(rng, n):
        return [(a, b, a ^ b) for a, b in rng.integers(2, size=(n, 2))]

    with pytest.raises(Mismatch):
        assert_independent(draw, *[[0.5, 0.5]] * 3)


def race(probs, count):
    return lambda rng, n: (rng.exponential(size=(n, len(probs))) / probs).argsort()[:, :count]


@pytest.mark.parametrize(("size", "count"), [(3, 2), (3, 3), (40, 10)])
def test_an_exponential_race_samples_without_replacement(size, count):
    assert_without_replacement(race(zipf(size), count), zipf(size), draws=5000)


@pytest.mark.parametrize(
    "spoil",
    [
        np.sort,
        lambda x: x[:, ::-1],
        lambda x: np.c_[x[:, :-1], x[:, 0]],
        lambda x: [*x[:-1], x[-1, :2]],
    ],
    ids=["sorted", "reversed", "a late repeat", "one is short"],
)
def test_wrong_ways_to_sample_without_replacement_fail(spoil):
    probs = zipf(40)
    with pytest.raises(AssertionError):
        assert_without_replacement(lambda *a: spoil(race(probs, 10)(*a)), probs, draws=2000)


def copying(probs, share):
    def draw(rng, n):
        first, second = rng.choice(len(probs), (2, n), p=probs)
        return np.c_[first, np.where(rng.random(n) < share, first, second)]

    return draw


@pytest.mark.parametrize("size", [397, 49_152])
def test_a_row_that_sometimes_copies_another_is_always_caught(size):
    probs = zipf(size)
    assert_independent(copying(probs, 0), probs, probs)
    for seed in range(10 if size < 1000 else 1):
        with pytest.raises(Mismatch, match="items 1 and 2, outcome 'equal'"):
            assert_independent(copying(probs, 0.05), probs, probs, draws=5000, seed=seed)


@pytest.mark.parametrize("order", ["id", "rank"])
def test_a_shared_uniform_shows_between_different_rows_of_a_whole_vocabulary(order):
    rows = [np.random.default_rng(seed).permutation(zipf(49_152)) for seed in (0, 1)]

    def draw(rng, n):
        uniforms = rng.random(n)
        ids = [np.argsort(-row if order == "rank" else np.arange(len(row))) for row in rows]
        return np.transpose(
            [i[row[i].cumsum().searchsorted(uniforms)] for i, row in zip(ids, rows)]
        )

    with pytest.raises(Mismatch, match="items 1 and 2"):
        assert_independent(draw, *rows, draws=2000)


def test_items_that_cannot_be_equal_or_are_too_many_to_list():
    assert_independent(lambda rng, n: [("a", "b")] * n, {"a": 1}, {"b": 1}, draws=500)
    assert_independent(lambda rng, n: rng.choice(50, (n, 4), p=zipf(50)), *[zipf(50)] * 4)
    for wrong in [(0, 3), (0, 1, 2)]:
        with pytest.raises(Mismatch, match="impossible outcome"):
            assert_independent(lambda rng, n, wrong=wrong: [wrong] * n, P, P)


def test_without_replacement_on_a_whole_vocabulary():
    probs = zipf(49_152, temperature=0.7)

    def pairs(rng, n, second=probs):
        first, others = (
            rng.choice(len(probs), n, p=probs),
            rng.choice(len(probs), (n, 40), p=second),
        )
        return np.c_[first, others[np.arange(n), (others != first[:, None]).argmax(axis=1)]]

    assert_without_replacement(pairs, probs)
    with pytest.raises(Mismatch, match="items 1 and 2"):
        assert_without_replacement(partial(pairs, second=zipf(49_152, 0.8)), probs)


def test_without_replacement_after_a_token_that_is_all_but_certain():
    probs = np.r_[1.0, np.full(999, 1e-30)]
    assert_without_replacement(lambda rng, n: np.c_[[0] * n, rng.integers(1, 1000, n)], probs)


def test_joint_checks_refuse_what_they_cannot_count():
    with pytest.raises(ValueError, match="two or more"):
        assert_independent(from_vector(P), P)
    with pytest.raises(ValueError, match="sequence of items"):
        assert_independent(from_vector(P), P, P)


# Exact distributions


def test_the_true_distribution_is_the_one_worked_by_hand():
    toy, stopping = GARDEN_PATH, Stopping(5, GARDEN_PATH.eos)
    truth = sequence_distribution(toy, (), stopping, [partial(filters.top_k, k=2)])
    by_hand = {"the cat .": 0.272, "the dog .": 0.238, "a dog .": 0.441, "a cat .": 0.049}
    assert {toy.decode(tokens): p for tokens, p in truth.items()} == pytest.approx(by_hand)


def test_the_true_distribution_takes_adjustments_as_generate_does():
    def no_dog_after_a(scores, prompt, output):
        return filters.ban(scores, toy.encode("dog") if output == toy.encode("a") else ())

    toy = GARDEN_PATH
    for adjust in ([no_dog_after_a], each_row(no_dog_after_a)):
        truth = sequence_distribution(toy, (), Stopping(5, toy.eos), adjust=adjust)
        assert toy.encode("a dog .") not in truth
        assert truth[toy.encode("a cat .")] == pytest.approx(0.49)


def test_walking_adds_up_the_routes_to_an_outcome():
    two_coins = decoder_distribution(lambda choose: sum(choose(np.array([[0.9, 0.1]] * 2), [0, 1])))
    assert two_coins == pytest.approx({0: 0.81, 1: 0.18, 2: 0.01})


def test_total_variation():
    assert total_variation(P, [0.2, 0.3, 0.5]) == pytest.approx(0.3)
    assert total_variation({"a": 1.0}, {"b": 1.0}) == 1
    assert total_variation([1.0], [1 - 1e-6]) == pytest.approx(5e-7)  # lost mass is not hidden
    with pytest.raises(ValueError, match="sum to 0"):
        total_variation({}, {})


def test_chance_from_elsewhere_is_noticed():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="through `choose`"):
        decoder_distribution(lambda choose: choose(rng.dirichlet([1, 1], size=1), [0]))


@pytest.mark.parametrize(("vocab_size", "most_calls"), [(49_152, 1), (1000, 20), (4, 15_000)])
def test_a_huge_tree_is_refused_after_little_work(vocab_size, most_calls):
    calls, stopping = [], Stopping(50, [0])

    def step(prefixes):
        calls.append(prefixes)
        return np.zeros((1, vocab_size))

    for walk in (
        lambda: sequence_distribution(step, (), stopping),
        lambda: decoder_distribution(partial(sample, step, (), stopping)),
    ):
        calls.clear()
        with pytest.raises(ValueError, match="more than 10,000 branches"):
            walk()
        assert len(calls) <= most_calls


def test_the_toy_model_reads_the_whole_prefix():
    prefixes = [(), (0,), (0, 0), (1, 2, 3), (2, 2, 3), (2, 1, 3)]
    assert len(np.unique(ToyModel()(prefixes), axis=0)) == len(prefixes)


# Contracts


@settings(max_examples=10)
@given(strategies.tiny_models())
def test_our_cache_keeps_the_step_contract(model):
    assert_step_contract(model.step(), model.step(cache=False), calls=25)


def memo(key):
    seen = {}
    return lambda prefixes: [seen.setdefault(key(p), ToyModel()([p])[0]) for p in prefixes]


def padded(prefixes):
    return ToyModel()([(0,) * (max(map(len, prefixes)) - len(p)) + p for p in prefixes])


def one_buffer(prefixes, buffer=np.zeros((8, 4))):  # noqa: B008
    buffer[: len(prefixes)] = ToyModel()(prefixes)
    return buffer[: len(prefixes)]


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        (memo(len), "run alone"),
        (memo(lambda p: (len(p), p[-2:])), "run alone"),
        (lambda prefixes: ToyModel()(sorted(prefixes)), "run alone"),
        (lambda prefixes: ToyModel()(list(dict.fromkeys(prefixes))), r"not \(\d, 4\)"),
        (lambda prefixes: ToyModel()(prefixes) * np.nan, "NaN"),
        (one_buffer, "overwrote"),
    ],
)
def test_a_faulty_cache_breaks_the_step_contract(step, fault):
    with pytest.raises(AssertionError, match=fault):
        assert_step_contract(step, ToyModel())


def test_a_step_can_be_checked_against_itself():
    assert_step_contract(ToyModel(forbidden=0.5))
    assert_step_contract(memo(tuple), lambda prefixes: log_softmax(ToyModel()(prefixes)))
    with pytest.raises(AssertionError, match="run alone"):
        assert_step_contract(padded)


@pytest.mark.parametrize(
    ("apply", "fault"),
    [
        (lambda x: np.divide(x, 2, out=x), "changed its input"),
        (lambda x: x[..., :5], "shape"),
        (lambda x: x * np.nan, "NaN"),
        (lambda x: np.where(softmax(x) > 0.1, x, -np.inf), "removed every token"),
        (lambda x: np.where(x >= np.sort(x)[..., -5, None], x, 0), "revived"),
        (lambda x: np.where(x > 0, x / 2, x * 2), "shift law"),
        (np.sort, "revived"),
        (lambda x: filters.logit_bias(x, {3: 5.0}), "permutation law"),
        (lambda x: filters.top_k(x.ravel(), 150).reshape(x.shape), "every token|batch law"),
    ],
)
def test_a_faulty_filter_breaks_the_filter_contract(apply, fault):
    with pytest.raises(AssertionError, match=fault):
        assert_filter_contract(apply)


@pytest.mark.parametrize("chance", [0.5, 0.02])
def test_a_random_filter_is_called_random(chance):
    rng = np.random.default_rng(0)

    def sometimes_greedy(logits):
        return filters.top_k(logits, 1) if rng.random() < chance else logits

    with pytest.raises(AssertionError, match="the filter is random"):
        assert_filter_contract(sometimes_greedy)
    with pytest.raises(ValueError, match="the filter is random"):
        sequence_distribution(ToyModel(), (), Stopping(3), [sometimes_greedy])


def test_a_filter_that_asks_for_chance_is_called_random():
    def noisy(logits, rng):
        return logits + rng.random(logits.shape)

    with pytest.raises(AssertionError, match="the filter is random"):
        assert_filter_contract(noisy)
    with pytest.raises(ValueError, match="noisy is random"):
        sequence_distribution(ToyModel(), (), Stopping(3), [noisy])


def test_a_filter_may_differ_in_form_and_skip_laws_by_name():
    assert_filter_contract(lambda x: np.maximum(log_softmax(filters.top_k(x, 5)), -1e30).tolist())
    assert_filter_contract(lambda x: filters.logit_bias(x, {3: 5.0}), skip=["permutation"])
    assert_filter_contract(lambda x: filters.logit_bias(x, {3: 5.0}), skip="permutation")
    with pytest.raises(ValueError, match="can be skipped"):
        assert_filter_contract(np.copy, skip=["order"])
