"""The plain KV cache gives what no cache gives, and runs each token of a sequence once."""

import pytest

from minidecode.decoders.greedy import greedy
from minidecode.decoders.hypothesis import Stopping, answer
from minidecode.models.cache import KVCache
from minidecode.testing import assert_step_contract, tiny_model


@pytest.mark.parametrize("window", [None, 3])
def test_it_keeps_the_step_contract(window):
    network = tiny_model(depth=2, window=window).network
    assert_step_contract(KVCache(network), network.uncached_step)


def test_each_token_runs_once():
    step = KVCache(tiny_model().network)
    answer(greedy(step, (1, 2, 3), Stopping(10)))
    assert step.computed == 3 + 9
