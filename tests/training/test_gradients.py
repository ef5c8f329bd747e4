"""The tape's gradients, against finite differences."""

import numpy as np
import pytest

from minidecode.models.rnn.common import NEWLINE, RNNConfig
from minidecode.models.rnn.layers import Layers
from minidecode.models.rnn.network import ARCHITECTURES
from minidecode.training.loss import dropout_at, losses
from minidecode.training.tape import value_and_gradients

PAIRS = [((5, 6, NEWLINE, 7, 5), (5, 8, 5)), ((), (9,)), ((8, 8), ()), ((6,), (7, 6, 6, 9))]


def assert_gradients_match(function, weights):
    value, gradients = value_and_gradients(function, weights)
    assert value == pytest.approx(function(weights))
    random = np.random.default_rng(1)
    for name, array in weights.items():
        for _ in range(2):
            nudge = 1e-6 * random.normal(size=array.shape)
            rise = function(weights | {name: array + nudge}) - function(
                weights | {name: array - nudge}
            )
            assert (gradients[name] * nudge).sum() == pytest.approx(rise / 2, 1e-5, 1e-12), name


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_weight_of_every_model(architecture):
    config = RNNConfig(architecture, 10, 4, latent_size=3 * (architecture == "latent"))
    random = np.random.default_rng(0)
    shapes = ARCHITECTURES[architecture].shapes(config)
    weights = {name: random.normal(0, 0.5, shape) for name, shape in shapes.items()}

    def objective(weights):
        random = np.random.default_rng(0)
        parts = losses(config, Layers(weights, dropout_at(0.2, random)), PAIRS, random, 0.1)
        return parts.cross_entropy + parts.smoothing + parts.kl

    assert_gradients_match(objective, weights)
    assert all(g.any() for g in value_and_gradients(objective, weights)[1].values())


def shared_then_sliced(w):
    first = w["a"][0]  # its gradient arrives last, and must not change that of b
    return first.sum() + np.tanh(w["a"] + w["b"]).sum()


@pytest.mark.parametrize(
    "function",
    [
        shared_then_sliced,
        lambda w: np.exp(w["a"][np.array([[0, 2], [2, 2]])]).sum(),
        lambda w: np.exp(w["a"][[0, 0, 1], np.array([2, 2, 1])]).sum(),
        lambda w: np.exp(w["a"][np.array([True, False, True])]).sum(),
        lambda w: (w["a"] @ w["a"] @ w["b"].T).sum(),
        lambda w: (w["a"][:, :1] / (2 + np.exp(-w["b"][0]))).sum(),
        lambda w: np.maximum(w["a"], w["b"]).sum(axis=0)[1],
    ],
)
def test_reuse_repeats_and_broadcasting(function):
    a, b = np.random.default_rng(0).normal(size=(2, 3, 3))
    assert_gradients_match(function, {"a": a, "b": b})


def test_an_operation_without_a_rule_is_refused():
    with pytest.raises(TypeError, match="sin"):
        value_and_gradients(lambda w: np.sin(w["x"]).sum(), {"x": np.ones(2)})
