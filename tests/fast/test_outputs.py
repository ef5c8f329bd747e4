"""A live hypothesis remembers its tokens, and nothing else about it changes."""

from unittest import mock

import pytest

from minidecode.decoders.hypothesis import Hypothesis

DECODERS = [{}, {"num_beams": 3}, {"do_sample": True, "num_return_sequences": 3}]


@pytest.mark.parametrize("settings", [*DECODERS, {"prompt_lookup_num_tokens": 3}])
def test_the_tokens_are_those_of_the_backpointers(tiny, settings):
    records = tiny.start(
        "one two", max_new_tokens=180, min_new_tokens=180, seed=0, **settings
    ).records
    seen = [(h, h.tokens) for record in records for h in (*record.parents, *record.children)]
    for hypothesis, tokens in seen:
        assert tokens == hypothesis.tokens == tuple(node.token for node in hypothesis.path())
        assert type(hypothesis) is Hypothesis and "remembered" not in vars(hypothesis)


@pytest.mark.parametrize("settings", DECODERS[::2])
def test_a_longer_output_follows_its_backpointers_no_more_often(tiny, settings):
    def walks(length):
        with mock.patch.object(Hypothesis, "path", autospec=True, side_effect=Hypothesis.path) as f:
            tiny.generate("one", length, min_new_tokens=length, stop=["zzzz"], seed=0, **settings)
        return f.call_count

    assert walks(200) == walks(60)
