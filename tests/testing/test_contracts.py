"""Correct steps and filters keep their contracts, and faulty ones break them."""

import numpy as np
import pytest
from hypothesis import given, settings

from minidecode import filters
from minidecode.step import log_softmax, softmax
from minidecode.testing import (
    Stopping,
    ToyModel,
    assert_filter_contract,
    assert_step_contract,
    sequence_distribution,
    strategies,
)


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


def test_a_filter_may_be_allowed_to_work_in_place():
    def halve(logits):
        return np.divide(logits, 2, out=logits)

    with pytest.raises(AssertionError, match=r'skip=\["input"\]'):
        assert_filter_contract(halve)
    assert_filter_contract(halve, skip=["input"])
    with pytest.raises(AssertionError, match="shift law"):
        assert_filter_contract(lambda x: np.divide(x, 2, out=x, where=x > 0), skip=["input"])


def test_a_pytorch_step_or_filter_may_track_gradients_or_use_bfloat16():
    torch = pytest.importorskip("torch")

    def step(prefixes):
        return torch.tensor(ToyModel()(prefixes), requires_grad=True).bfloat16()

    assert_step_contract(step, ToyModel(), tolerance=0.05)
    assert len(sequence_distribution(step, (), Stopping(1))) == 4
    assert_filter_contract(lambda x: torch.tensor(x, requires_grad=True) / 2)
