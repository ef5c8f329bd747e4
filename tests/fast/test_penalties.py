"""On a long history, each penalty gives the very numbers of its textbook function."""

from functools import partial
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


@pytest.mark.parametrize("penalty, value", PENALTIES)
def test_a_long_history_takes_the_shortcut(penalty, value):
    shortcut = mock.Mock(wraps=penalties.SHORTCUTS[penalty])
    with mock.patch.dict(penalties.SHORTCUTS, {penalty: shortcut}):
        penalties.quick_penalty(penalty)(LOGITS, (1, 2) * 60, value)
    assert len(shortcut.call_args.args[1]) == 120


def test_whole_number_logits_are_not_rounded():
    quick = penalties.quick_penalty(filters.repetition_penalty)
    assert quick(np.array([2, 3]), (1,) * 120, 1.2).tolist() == [2, 2.5]


@pytest.mark.parametrize(
    "edited",
    [
        lambda logits, tokens, value: filters.presence_penalty(logits, tokens[-16:], value),
        lambda logits, tokens, value: filters.presence_penalty(logits, tokens[-4096:], value),
        lambda logits, tokens, value: filters.frequency_penalty(logits, tokens, value),
        lambda logits, tokens, value: logits - value * np.bincount(tokens, minlength=logits.size),
    ],
)
def test_a_reader_can_edit_a_penalty(edited):
    tokens = (39, *np.random.default_rng(0).integers(30, size=5000).tolist())
    with mock.patch.dict(penalties.SHORTCUTS, {edited: partial(penalties._as_a_batch, edited)}):
        result = penalties.quick_penalty(edited)(LOGITS, tokens, 0.5)
    np.testing.assert_array_equal(result, edited(LOGITS, tokens, 0.5))
