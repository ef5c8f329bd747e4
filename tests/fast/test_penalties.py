"""On a long history, each penalty gives the very numbers of its textbook function."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minidecode import filters
from minidecode.fast import penalties

LOGITS = np.random.default_rng(0).normal(size=40).astype(np.float32)
LOGITS[3] = -np.inf
PENALTIES = [
    (filters.repetition_penalty, 1.3),
    (filters.presence_penalty, -0.7),
    (filters.frequency_penalty, 0.1),
    *((filters.no_repeat_ngram, n) for n in (0, 1, 2, 3, 4, 6, 500)),
]


@pytest.mark.parametrize("penalty, value", PENALTIES)
@given(st.sampled_from([1, 2, 3, 6, 40]), st.integers(2, 300), st.integers(0, 99))
def test_the_same_logits(penalty, value, kinds, length, seed):
    tokens = tuple(np.random.default_rng(seed).integers(kinds, size=length).tolist())
    logits = LOGITS.copy()
    with mock.patch.object(penalties, "LONG", 2):
        result = penalties.quick_penalty(penalty)(logits, tokens, value)
    np.testing.assert_array_equal(result, penalty(LOGITS, tokens, value), strict=True)
    np.testing.assert_array_equal(logits, LOGITS)
