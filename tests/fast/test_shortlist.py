"""A shortlist changes nothing about what a filter keeps."""

from functools import partial

import numpy as np
import pytest

from minidecode import filters
from minidecode.decoders.sampling import seeded
from minidecode.fast import shortlist
from minidecode.step import softmax

CUTS = [partial(filters.top_p, p=p) for p in (0, 0.5, 0.9, 0.999)]
CUTS += [partial(filters.top_k, k=k) for k in (1, 50, 3000, 30_000)]


@pytest.mark.parametrize("cut", CUTS, ids=lambda cut: str(cut.keywords))
@pytest.mark.parametrize("spread", [0.1, 2, 4, 100])
def test_the_same_tokens_are_kept(cut, spread):
    logits = np.random.default_rng(0).normal(-80, spread, (3, 20_000)).astype(np.float32)
    logits[1], logits[2, 5:] = logits[1].round(1), -np.inf
    np.testing.assert_array_equal(shortlist.Shortlisted(cut)(logits), cut(logits))


def test_the_same_tokens_are_drawn():
    probs = softmax(filters.top_k(np.random.default_rng(0).normal(size=(20, 20_000)), 5))
    assert shortlist.among_the_possible(seeded(0), probs, range(20)) == seeded(0)(probs, range(20))
