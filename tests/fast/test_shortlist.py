"""A shortlist changes nothing about what a filter keeps."""

from unittest import mock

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


@pytest.mark.parametrize("cut, value", [(filters.top_p, 0.9), (filters.top_k, 40)])
def test_the_filter_is_given_a_small_part_of_a_row(cut, value):
    watched = mock.Mock(wraps=cut)
    logits = np.random.default_rng(0).normal(0, 4, (1, 20_000)).astype(np.float32)
    with mock.patch.dict(shortlist.SHORTLISTS, {watched: shortlist.SHORTLISTS[cut]}):
        shortlist.quick_filter(watched, value)(logits)
    assert watched.call_args.args[0].size < 2000


@pytest.mark.parametrize("cut, value", [(filters.top_p, 0.9), (filters.top_k, 40)])
def test_whole_number_logits(cut, value):
    logits = np.random.default_rng(0).integers(50, size=(2, 20_000))
    np.testing.assert_array_equal(shortlist.quick_filter(cut, value)(logits), cut(logits, value))


@pytest.mark.parametrize(
    "edited",
    [
        lambda logits, p: filters.top_p(logits, p**2),
        lambda logits, p: filters.top_p(logits / 2, p),
        lambda logits, p: np.maximum(filters.top_p(logits, p), filters.top_k(logits, 500)),
    ],
)
def test_a_reader_can_edit_a_filter(edited):
    logits = np.random.default_rng(0).normal(0, [[3], [8]], (2, 20_000)).astype(np.float32)
    with mock.patch.dict(shortlist.SHORTLISTS, {edited: shortlist.SHORTLISTS[filters.top_p]}):
        result = shortlist.quick_filter(edited, 0.9)(logits)
    np.testing.assert_array_equal(result, edited(logits, 0.9))


def test_the_same_tokens_are_drawn():
    probs = softmax(filters.top_k(np.random.default_rng(0).normal(size=(20, 20_000)), 5))
    assert shortlist.among_the_possible(seeded(0), probs, range(20)) == seeded(0)(probs, range(20))
