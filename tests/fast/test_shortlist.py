"""A shortlist changes nothing about what a filter keeps."""

import numpy as np
import pytest

from minidecode import filters
from minidecode.decoders.sampling import seeded
from minidecode.fast import shortlist
from minidecode.step import softmax

CUTS = [(filters.top_p, p) for p in (0, 1e-7, 0.5, 0.9, 0.999, 0.999_999, 1)]
CUTS += [(filters.top_k, k) for k in (0, 1, 50, 1250, 3000, 30_000)] + [(filters.min_p, 0.1)]


@pytest.mark.parametrize("cut, value", CUTS)
@pytest.mark.parametrize("spread", [0, 0.1, 2, 4, 100])
def test_the_same_tokens_are_kept(cut, value, spread):
    logits = np.random.default_rng(0).normal(-80, spread, (5, 20_000)).astype(np.float32)
    logits[1], logits[2, 5:], logits[3, ::16] = logits[1].round(1), -np.inf, -np.inf
    np.testing.assert_array_equal(shortlist.quick_filter(cut, value)(logits), cut(logits, value))


@pytest.mark.parametrize("cut, value", [(filters.top_p, 0.9), (filters.top_k, 5)])
@pytest.mark.parametrize("bad, message", [(np.nan, "NaN"), (np.inf, "NaN"), (-np.inf, "banned")])
def test_a_row_that_is_no_distribution_is_refused(cut, value, bad, message):
    logits = np.full((1, 20_000), -np.inf, np.float32)
    logits[0, 7] = bad
    with pytest.raises(ValueError, match=message):
        shortlist.quick_filter(cut, value)(logits)


def test_the_same_tokens_are_drawn():
    probs = softmax(filters.top_k(np.random.default_rng(0).normal(size=(20, 20_000)), 5))
    assert shortlist.among_the_possible(seeded(0), probs, range(20)) == seeded(0)(probs, range(20))
