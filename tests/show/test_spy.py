"""A spy shows what a decoder asked, and claims no more."""

from xml.etree import ElementTree

import numpy as np
import pytest

from minidecode import show
from minidecode.decoders.beam import beam_search
from minidecode.decoders.hypothesis import Stopping, answer
from minidecode.models.table import GARDEN_PATH as toy
from minidecode.testing import tiny_model

MODEL, PROMPT = tiny_model(12), (1, 2)


def drawn(replay, kind):
    nodes = ElementTree.fromstring(replay.svg()).findall("{*}g")
    return [node.find("{*}text").text for node in nodes if kind in node.get("class").split()]


def spied(one_at_a_time=False):
    """A spy that has watched a beam search, and the search's results."""
    spy = show.Spy(MODEL.step(), MODEL)
    step = (lambda beams: np.concatenate([spy([beam]) for beam in beams])) if one_at_a_time else spy
    return spy, answer(beam_search(step, PROMPT, Stopping(6), width=3))


def test_a_spy_shows_the_tree_that_the_records_would():
    spy, stopping = show.Spy(MODEL.step(), MODEL), Stopping(6)
    records = list(beam_search(spy, (1, 2), stopping, width=3))
    theirs = spy.replay(*(h.tokens for h in records[-1].finished))
    ours = show.replay_records(records, MODEL)
    assert [s["cost"] for s in theirs.steps()] == [s["cost"] for s in ours.steps()]
    for kind in ("node", "winner", "finished"):
        assert drawn(theirs, kind) == drawn(ours, kind)
    # A spy cannot tell whether the last step's parents were dropped.
    last_parents = {ours.tree.node(h).id for parent in records[-1].parents for h in parent.path()}
    dropped = [{node.id for node in each.tree.dropped_at()} for each in (theirs, ours)]
    assert dropped[0] == dropped[1] - last_parents != set()
    assert theirs.winner.logprob == pytest.approx(ours.winner.logprob, abs=1e-4)


def test_a_spy_copes_with_any_order_of_questions():
    spy = show.Spy(toy, toy)
    with pytest.raises(ValueError, match="nothing has called"):
        spy.replay()
    for texts in (["a dog", "the"], [""], ["the bird", "the bird"]):
        spy([np.array(toy.encode(text), dtype=int) for text in texts])
    replay = spy.replay()
    scores = [node.score for node in replay.tree.nodes.values()]
    assert np.exp(scores) == pytest.approx([0.49, 0.441, 0.51, 0.1275])
    assert drawn(replay, "winner") == []
    assert drawn(spy.replay([]), "node") == ["a", "dog", "the", "bird", "(start)"]


def test_asking_once_for_each_beam_gives_the_same_steps():
    (whole, results), (split, _) = spied(), spied(one_at_a_time=True)
    assert len(split.calls) > len(whole.calls)
    assert split.replay(*results).steps() == whole.replay(*results).steps()


def test_what_is_asked_about_later_is_never_shown_as_left_out():
    spy = show.Spy(toy, toy)
    for text in ("", "the", "the cat", "a", "a dog", "the dog"):  # depth first, and then back
        spy([toy.encode(text)])
    rows = [row for frame in spy.replay().frames for row in frame.rows]
    left = {f"{row[0]} {row[1]}" for row in rows if row[-1] == "never asked about"}
    assert left == {"the bird", "a cat", "the cat .", "a dog .", "the dog ."}
    assert {row[-1] for row in rows} == {"✓ asked about", "never asked about"}


def test_a_spy_names_no_decision():
    spy, results = spied(one_at_a_time=True)
    replay = spy.replay(results[0])
    shown = f"{replay.steps()} {replay.svg()}"
    assert not any(claim in shown for claim in ("passed over", "pruned", "✕ dropped"))


@pytest.mark.parametrize(
    "arguments",
    [
        lambda results: [PROMPT + h.tokens for h in results],
        lambda results: [list(h.tokens) for h in results],
        lambda results: [[h.tokens for h in results]],
        lambda results: [[list(PROMPT + h.tokens) for h in results]],
        lambda results: [np.array([h.tokens for h in results])],
        lambda results: [results],
        lambda results: results,
    ],
)
def test_outputs_in_any_usual_form_trace_the_real_path(arguments):
    spy, results = spied()
    shown = spy.replay(*arguments(results)).outcome.results
    assert [result.hypothesis.tokens for result in shown] == [h.tokens for h in results]


@pytest.mark.parametrize(
    "arguments", [["w1 w2"], [""], [["w1", "w2"]], [3, 4], [(-1.5, (3, 4))], [None], [(3,) * 9]]
)
def test_anything_else_gets_an_error_that_says_what_to_pass(arguments):
    with pytest.raises(ValueError, match="pass the token ids of each output"):
        spied()[0].replay(*arguments)
