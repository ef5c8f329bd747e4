"""The cache changes the cost, never the answer."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minidecode.fast import storage, tree
from minidecode.fast.storage import Storage
from minidecode.fast.tree import TreeCache

# A prefix: which earlier one to start from, how much of it to keep, and what to add.
PREFIX = st.tuples(st.integers(0, 99), st.integers(0, 30), st.lists(st.integers(0, 3), max_size=9))
# A call: its prefixes, and after how many forward passes Ctrl-C strikes, if it does.
CALLS = st.lists(
    st.tuples(st.lists(PREFIX, min_size=1, max_size=6), st.none() | st.integers(0, 2)), max_size=12
)


class Interruptible(TreeCache):
    passes_left = None

    def run(self, branches):
        super().run(branches)
        if self.passes_left == 0:
            raise KeyboardInterrupt
        if self.passes_left:
            self.passes_left -= 1


@given(
    CALLS,
    st.sampled_from([0, 2**30]),
    st.sampled_from([3, 512]),
    st.sampled_from([1, 20, 1024]),
    st.sampled_from([1, 4, 2048]),
)
def test_cached_equals_uncached_for_any_calls(tiny, calls, budget, size, gathered, window):
    network = replace(tiny.network, window=window)
    with (
        mock.patch.object(storage, "BUDGET", budget),
        mock.patch.multiple(
            tree, BRANCH_TOKENS=size, PASS_TOKENS=2 * size, GATHERED_SLOTS=gathered
        ),
    ):
        step, known = Interruptible(network, Storage(network, size=2)), [()]
        for recipes, step.passes_left in calls:
            prefixes = [(*known[i % len(known)][:keep], *more) or (0,) for i, keep, more in recipes]
            known += prefixes
            try:
                logits = step(prefixes)
            except KeyboardInterrupt:
                continue
            assert logits.dtype == np.float32
            np.testing.assert_allclose(logits, network.uncached_step(prefixes), atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{}, {"num_beams": 4}, {"do_sample": True, "num_return_sequences": 9}]
)
def test_no_token_is_computed_twice(tiny, settings):
    run = tiny.start(["one two", "one three"], max_new_tokens=20, seed=0, **settings)
    parents = {h.prefix for record in run.records for h in record.parents}
    assert run.step.computed == len(
        {prefix[: i + 1] for prefix in parents for i in range(len(prefix))}
    )


def test_old_nodes_make_way_and_recent_ones_stay(tiny, monkeypatch):
    monkeypatch.setattr(storage, "BUDGET", 40 * storage.slot_bytes(tiny.network))
    step, favourite = tiny.step(), (9, 9, 9)
    for token in range(10, 250):
        step([(token,) * 5])
        step([favourite])
    assert len(step.storage.hidden) == 64
    assert step.computed == 240 * 5 + 3


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("prefix", [(), (-1,), (258,), (0,) * 2049])
def test_a_bad_prefix_is_refused(tiny, prefix, cached):
    with pytest.raises(ValueError, match=r"prefix needs|ids must be"):
        tiny.step(cached)([(1, 2), prefix])


def test_a_long_prompt_in_several_passes(tiny):
    prefix = tuple(np.random.default_rng(0).integers(258, size=2000).tolist())
    np.testing.assert_allclose(tiny.step()([prefix]), tiny.step(False)([prefix]), atol=1e-4)


def test_ctrl_c_just_after_the_storage_has_grown(tiny):
    step, prefixes = tiny.step(), [(token, 1, 2) for token in range(40)]
    with (
        mock.patch.object(np, "pad", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        step([(5,) * 1000])
    np.testing.assert_allclose(step(prefixes), tiny.step(False)(prefixes), atol=1e-4)
