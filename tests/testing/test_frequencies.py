"""A frequency test passes what is right, fails what is wrong, and refuses nonsense."""

import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minidecode import filters
from minidecode.step import softmax
from minidecode.testing import (
    Mismatch,
    assert_counts_match,
    assert_samples_from,
    strategies,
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


def test_padding_after_eos_gets_a_hint():
    expected = {(0,): 0.5, (1, 0): 0.5}
    with pytest.raises(Mismatch, match=r"\(0, 0\) runs on past.*padding after EOS"):
        assert_counts_match({(0, 0): 500, (1, 0): 500}, expected)
    with pytest.raises(Mismatch) as caught:
        assert_counts_match({(1, 1): 500, (1, 0): 500}, expected)
    assert "padding" not in str(caught.value)
