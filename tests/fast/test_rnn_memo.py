"""The batched step of the encoder-decoders."""

import numpy as np
import pytest
from random_rnns import VOCABULARY, random_model

from minidecode.fast import rnn
from minidecode.fast.rnn import Memo
from minidecode.models.rnn.common import BOM, NEWLINE
from minidecode.models.rnn.network import ARCHITECTURES, RNN


@pytest.fixture(params=ARCHITECTURES)
def model(request):
    return random_model(request.param)


@pytest.fixture
def encoded(monkeypatch):
    """The batches of sources that get encoded."""
    batches, encode = [], RNN.encode
    monkeypatch.setattr(RNN, "encode", lambda m, batch: batches.append(batch) or encode(m, batch))
    return batches


@pytest.mark.parametrize("capacity", [0, 6000, 10**8])
@pytest.mark.parametrize("positions", [16, 8192])
def test_a_cache_never_changes_the_answer(model, capacity, positions, monkeypatch):
    monkeypatch.setattr(rnn, "BATCH_POSITIONS", positions)
    random = np.random.default_rng(0)

    def tokens(most):
        return tuple(random.integers(VOCABULARY, size=random.integers(most)).tolist())

    pool = [(*tokens(9), BOM) for _ in range(6)] + [(BOM,), (NEWLINE, NEWLINE, 5, BOM)]
    if model.config.latent_size:
        pool += [(model.latent_token(seed), *prefix) for seed, prefix in enumerate(pool)]
    memo, twin = Memo(model, capacity), model.step(cache=False)
    plain = model.step()
    for _ in range(8):
        prefixes = [pool[index] + tokens(3) for index in random.integers(len(pool), size=7)]
        pool += prefixes
        logits = memo(prefixes)
        assert logits.dtype == np.float32
        np.testing.assert_allclose(logits, twin(prefixes), atol=1e-4)
        np.testing.assert_array_equal(plain(prefixes), twin(prefixes))
        assert 0 < memo.size <= capacity + memo.largest_call
        logits[:] = 0  # what a caller does with its logits must not reach the memo


def test_a_batch_larger_than_the_capacity_is_encoded_once(model, encoded):
    memo, sources = Memo(model, capacity=0), [(5,) * length for length in range(20)]
    for length in range(5):
        memo([(*source, BOM) + (6,) * length for source in sources])
    assert encoded == [sources]


def test_one_long_source_does_not_pad_the_others(model, encoded):
    short = [(a, b) for a in range(5, VOCABULARY) for b in range(5, VOCABULARY)]
    Memo(model)([(*source, BOM) for source in [(5,) * 400, *short]])
    assert encoded == [short, [(5,) * 400]]
