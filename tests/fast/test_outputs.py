"""A live hypothesis remembers its tokens, and nothing else about it changes."""

from unittest import mock

import pytest

from minidecode.decoders.hypothesis import Hypothesis
from minidecode.fast import outputs

DECODERS = [{}, {"num_beams": 3}, {"do_sample": True, "num_return_sequences": 3}]


@pytest.mark.parametrize("settings", [*DECODERS, {"prompt_lookup_num_tokens": 3}])
def test_the_tokens_are_those_of_the_backpointers(tiny, settings):
    records = tiny.start(
        "one two", max_new_tokens=180, min_new_tokens=180, seed=0, **settings
    ).records
    seen = [(h, h.tokens) for record in records for h in (*record.parents, *record.children)]
    for hypothesis, tokens in seen:
        assert tokens == hypothesis.tokens == tuple(node.token for node in hypothesis.path())
        assert type(hypothesis) is Hypothesis and hypothesis not in outputs._remembered


@pytest.mark.parametrize("settings", DECODERS[::2])
def test_a_longer_output_follows_its_backpointers_no_more_often(tiny, settings):
    def walks(length):
        with mock.patch.object(Hypothesis, "path", autospec=True, side_effect=Hypothesis.path) as f:
            tiny.generate("one", length, min_new_tokens=length, stop=["zzzz"], seed=0, **settings)
        return f.call_count

    assert walks(200) == walks(60)


def test_a_live_hypothesis_has_only_its_own_fields(tiny):
    for record in tiny.start("one", 60, min_new_tokens=60).records:
        for each in record.live:
            assert Hypothesis(**vars(each)).tokens == each.tokens


def test_the_tokens_can_be_read_while_another_thread_changes_the_class_back():
    assert outputs.LiveHypothesis.tokens.fget(Hypothesis((), Hypothesis(()), token=7)) == (7,)
