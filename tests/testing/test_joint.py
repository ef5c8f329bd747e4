"""Draws that are each right, but wrong together, fail."""

from functools import partial

import numpy as np
import pytest

from minidecode.decoders.sampling import inverse_cdf
from minidecode.step import softmax
from minidecode.testing import (
    Mismatch,
    assert_independent,
    assert_without_replacement,
)

P = [0.5, 0.3, 0.2]


def zipf(size, temperature=1.0):
    return softmax(-np.log(np.arange(1, size + 1)) / temperature)


def from_vector(probs):
    return lambda rng, n: rng.choice(len(probs), n, p=probs)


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
