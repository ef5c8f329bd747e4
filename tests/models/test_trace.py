"""test_against_transformers.py checks a trace's numbers. Here are its promises and its limits."""

import tracemalloc

import numpy as np
import pytest

import minidecode
from minidecode.models.cache import KVCache
from minidecode.testing import tiny_model


def test_a_trace_holds_what_the_cache_holds_and_what_the_step_returns():
    model = tiny_model(depth=3)
    trace, cache = model.trace("w1 w3 w2 w2"), KVCache(model.network)
    logits = cache([trace.tokens[:length] for length in range(1, 5)])
    assert trace.tokens == (1, 3, 2, 2)
    np.testing.assert_allclose(trace.logits, logits, atol=1e-5)
    np.testing.assert_allclose(trace.keys, list(cache.keys.values()), atol=1e-5)
    np.testing.assert_allclose(trace.values, list(cache.values.values()), atol=1e-5)
    assert "hidden (4, 4, 16), attention (3, 6, 4, 4), keys (3, 2, 4, 4)" in repr(trace)


def test_a_prompt_may_be_empty_or_fill_the_context():
    model = tiny_model(context=8)
    assert model.trace("").tokens == model.bos
    assert len(model.trace((1,) * 8).logits) == 8
    with pytest.raises(ValueError, match="1 to 8 tokens"):
        model.trace((1,) * 9)


def test_a_long_prompt_is_refused_before_its_memory_is_taken():
    model = tiny_model(context=100_000)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="7,000 tokens would take 1,123 MiB"):
            model.trace((1,) * 7000)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="looks inside a transformer"):
        minidecode.load("shakespeare").trace("Hello")
    with pytest.raises(ValueError, match="not list"):
        tiny_model().trace(["w1", "w2"])
    with pytest.raises(ValueError, match="from 0 to 1, not -1"):
        tiny_model().trace("w1").logit_lens(-1)
