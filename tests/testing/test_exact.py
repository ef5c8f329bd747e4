"""Walking every branch gives the distribution that is worked by hand."""

from functools import partial

import numpy as np
import pytest

from minidecode import filters
from minidecode.decoders.adjustments import each_row
from minidecode.decoders.sampling import sample
from minidecode.models.table import GARDEN_PATH
from minidecode.testing import (
    Stopping,
    ToyModel,
    decoder_distribution,
    sequence_distribution,
    total_variation,
)

P = [0.5, 0.3, 0.2]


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
