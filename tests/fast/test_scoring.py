"""A long text gets the log-probabilities that the textbook's function gives it."""

from unittest import mock

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from minidecode.decoders.scoring import token_logprobs
from minidecode.generation.engine import Engine

TEXT = tuple(np.random.default_rng(0).integers(258, size=900).tolist())


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("given", [1, 40, 770])
def test_the_same_logprobs(tiny, threads, given):
    with threadpool_limits(threads):
        result = tiny.engine.token_logprobs(tiny.step(), TEXT[:given], TEXT[given:])
    expected = token_logprobs(tiny.step(), TEXT[:given], TEXT[given:])
    np.testing.assert_allclose(result, expected, atol=1e-4)


@pytest.mark.parametrize("place", [5, 899])
def test_an_id_outside_the_vocabulary_is_refused(tiny, place):
    tokens = (*TEXT[:place], -1, *TEXT[place + 1 :])
    with pytest.raises(ValueError, match="ids must be"):
        tiny.engine.token_logprobs(tiny.step(), (1,), tokens)


def test_the_plain_engine_scores_in_pieces_too(tiny):
    step = mock.Mock(wraps=tiny.step())
    result = Engine(tiny.network).token_logprobs(step, TEXT[:1], TEXT[1:])
    np.testing.assert_allclose(result, token_logprobs(tiny.step(), TEXT[:1], TEXT[1:]), atol=1e-4)
    assert [len(call.args[0]) for call in step.call_args_list] == [512, 387]
