"""Greedy, beam, diverse and exact search, against enumeration and cases worked by hand."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minidecode.decoders.adjustments import each_row, filtered
from minidecode.decoders.beam import beam_search
from minidecode.decoders.candidates import descending
from minidecode.decoders.constraints import constrain
from minidecode.decoders.diverse import diverse_beam_search
from minidecode.decoders.exact import exact_search
from minidecode.decoders.greedy import greedy
from minidecode.decoders.hypothesis import Stopping, answer
from minidecode.filters import logit_bias, temperature
from minidecode.models.table import GARDEN_PATH, Table
from minidecode.step import DeadEnd, log_softmax
from minidecode.testing import ToyModel, sequence_distribution, strategies

FOUR = Stopping(4, eos=[0])
toys = strategies.toy_models()
untied = st.builds(ToyModel, st.integers(2, 5), st.integers(0, 999), forbidden=st.floats(0, 0.5))
penalties = st.sampled_from([0.0, 1.0, 0.6, 2.0, -1.0])


def always(probs):
    with np.errstate(divide="ignore"):
        row = np.log(probs)
    return lambda prefixes: np.array([row] * len(prefixes))


def outputs(decoder):
    return [h.tokens for h in answer(decoder)]


def exhaustive(toy, stopping, length_penalty=0.0):
    """Every sequence's score."""
    truth = sequence_distribution(toy, (), stopping)
    return {tokens: math.log(p) / len(tokens) ** length_penalty for tokens, p in truth.items()}


def assert_the_best(found, scores, count):
    """Scores are compared, not sequences, because ties may come in any order."""
    assert [h.score for h in found] == pytest.approx(sorted(scores.values())[::-1][:count])
    assert [h.score for h in found] == pytest.approx([scores[h.tokens] for h in found])
    assert len({h.tokens for h in found}) == len(found)


# Greedy


@given(toys)
def test_greedy_takes_the_argmax_and_is_a_beam_of_one(toy):
    tokens = ()
    while len(tokens) < 4 and 0 not in tokens:
        tokens += (toy([(1, *tokens)]).argmax(),)
    assert outputs(greedy(toy, (1,), FOUR)) == [tokens]
    assert outputs(beam_search(toy, (1,), FOUR, 1)) == [tokens]


@pytest.mark.parametrize(
    ("stopping", "length", "reason"),
    [
        (Stopping(3), 3, "length"),
        (Stopping(1, eos=[0, 1]), 1, "eos"),
        (Stopping(9, context=6), 4, "context"),
        (Stopping(9, stop=lambda prompt, tokens: len(tokens) == 2), 2, "stop"),
    ],
)
def test_the_reasons_to_finish(stopping, length, reason):
    [h] = answer(greedy(always([0.3, 0.7]), (0, 0), stopping))
    assert (h.tokens, h.finish_reason) == ((1,) * length, reason)
    assert h.logprob == pytest.approx(length * math.log(0.7))


# Beam search


@settings(max_examples=60)
@given(toys, penalties)
def test_a_wide_beam_is_exhaustive_search(toy, length_penalty):
    found = answer(beam_search(toy, (), FOUR, 200, length_penalty=length_penalty))
    assert_the_best(found, exhaustive(toy, FOUR, length_penalty), 200)


def slow_beam(toy, stopping, width, length_penalty):
    """Sort every child of every beam, and never stop early."""
    live, finished = [(0.0, ())], []
    while live:
        children = [
            (total + logprob, (*tokens, token))
            for total, tokens in live
            for token, logprob in enumerate(log_softmax(toy([tokens]))[0])
            if logprob > -np.inf
        ]
        children.sort(reverse=True)
        finished += [child for child in children[:width] if stopping.reason((), child[1])]
        live = [child for child in children if not stopping.reason((), child[1])][:width]
    finished.sort(key=lambda child: -child[0] / len(child[1]) ** length_penalty)
    return [tokens for _, tokens in finished[:width]]


@settings(max_examples=300)
@given(untied, st.integers(1, 4), penalties, st.sampled_from([[], [0], [0, 1]]))
def test_stopping_early_never_changes_the_answer(toy, width, length_penalty, eos):
    stopping = Stopping(7, eos)
    found = outputs(beam_search(toy, (), stopping, width, length_penalty=length_penalty))
    assert found == slow_beam(toy, stopping, width, length_penalty)


@given(untied, st.integers(2, 4))
def test_beams_that_meet_a_stop_string_leave_room_for_others(toy, width):
    stopping = Stopping(5, [0], stop=lambda prompt, tokens: tokens[-1] in (1, 2))
    assert outputs(beam_search(toy, (), stopping, width)) == slow_beam(toy, stopping, width, 0)


def test_the_beam_starts_from_one_hypothesis():
    assert outputs(beam_search(always([0.5, 0.3, 0.2]), (), Stopping(1), 2)) == [(0,), (1,)]


def certain(start, length):
    """Table rows that add one word after another to `start`, until EOS makes it `length` long."""
    return {start + " x" * i: {"x": 1.0} for i in range(length - 1 - len(start.split()))}


def test_the_prompt_does_not_count_in_the_length():
    a, b = math.exp(-2), math.exp(-3)
    toy = Table({"": {"A": a, "B": b, "C": 1 - a - b}} | certain("B", 10))
    without_c = constrain(lambda prompt, output: set(range(5)) - set(toy.encode("C")))

    def step(prefixes):
        return toy([prefix[100:] for prefix in prefixes])

    found = answer(beam_search(step, (1,) * 100, Stopping(20, toy.eos), 2, without_c, 1.0))
    assert [(len(h.tokens), round(h.score, 9)) for h in found] == [(10, -0.3), (2, -1.0)]


@pytest.mark.parametrize(("early_stopping", "best"), [("never", -0.2), (False, -0.5), (True, -0.5)])
def test_a_live_beam_can_overtake_the_finished(early_stopping, best):
    # "A ." scores -1 / 2, and "B short ." -1.8 / 3. "B long" is at -2, and ends at length 10.
    a, short, long = np.exp([-1, -1.8, -2])
    b = short + long
    rows = {"": {"A": a, "B": b, "D": 1 - a - b}, "B": {"short": short / b, "long": long / b}}
    toy = Table(rows | certain("B long", 10))
    without_d = constrain(lambda prompt, output: set(range(7)) - set(toy.encode("D")))
    search = beam_search(toy, (), Stopping(10, toy.eos), 2, without_d, 1.0, early_stopping)
    assert answer(search)[0].score == pytest.approx(best)


def test_two_eos_ids_do_not_empty_the_beam():
    step, stopping = always([0.45, 0.45, 0.06, 0.04]), Stopping(20, [0, 1])
    first, second, *_ = beam_search(step, (), stopping, 2, length_penalty=1)
    assert [h.tokens for h in first.finished] == [(0,), (1,)]
    assert len(first.live) == len(second.live) == 2


def test_only_possible_sequences_are_returned():
    toy = Table({"": {"yes": 0.6, "no": 0.4, "never": 0.0}})
    found = outputs(beam_search(toy, (), Stopping(5, toy.eos), 8))
    assert list(map(toy.decode, found)) == ["yes .", "no ."]


def test_greedy_can_beat_a_beam_of_two():
    spread = {"x": 0.5, "y": 0.5}
    rows = {"": {"a": 0.55, "b": 0.45}, "a": {"x": 0.4, "y": 0.3, "z": 0.3}, "b": spread}
    toy = Table(rows | {"b x": spread, "b y": spread})
    stopping = Stopping(9, toy.eos)
    narrow, wide = (answer(beam_search(toy, (), stopping, width))[0] for width in (1, 2))
    assert np.exp([narrow.logprob, wide.logprob]) == pytest.approx([0.22, 0.1125])


def test_the_search_stops_once_no_beam_can_win():
    assert len(list(beam_search(always([0.9, 0.1]), (), Stopping(1000, [0]), 2))) == 2


def test_the_search_goes_on_if_an_adjustment_can_raise_a_total():
    """A bias of 1.5 on "x" lifts "b x x x ." from third place to first, once two have ended."""
    rows = {"": {".": 0.6, "x": 0.3, "b": 0.1}} | certain("b", 5)
    toy, stopping = Table(rows), Stopping(9, [0])
    boost = each_row(lambda row, *_: logit_bias(row, {toy.words.index("x"): 1.5}))
    best = answer(beam_search(toy, (), stopping, 2, boost))[0]
    assert toy.decode(best.tokens) == "b x x x ."
    assert best.score == pytest.approx(math.log(0.1) + 4.5)


def test_a_beam_at_a_dead_end_is_dropped_and_nothing_is_renormalised():
    toy, stopping = GARDEN_PATH, Stopping(5, GARDEN_PATH.eos)
    only_birds = constrain(lambda prompt, output: toy.encode(". the a bird"))
    [h] = answer(beam_search(toy, (), stopping, 2, only_birds))
    assert (toy.decode(h.tokens), math.exp(h.score)) == ("the bird .", pytest.approx(0.51 * 0.25))
    with pytest.raises(DeadEnd):
        answer(beam_search(toy, (), stopping, 2, constrain(lambda *_: toy.encode("a bird"))))


# Diverse beam search


@settings(max_examples=50)
@given(untied, st.integers(1, 3), penalties)
def test_one_group_is_plain_beam_search(toy, width, length_penalty):
    plain = outputs(beam_search(toy, (), FOUR, width, length_penalty=length_penalty))
    search = diverse_beam_search(toy, (), FOUR, width, 1, 1.0, length_penalty=length_penalty)
    assert outputs(search) == plain


@pytest.mark.parametrize("seed", range(5))
def test_with_a_large_penalty_no_two_groups_share_a_token_at_any_position(seed):
    toy, stopping = ToyModel(8, seed), Stopping(5)
    found = outputs(diverse_beam_search(toy, (), stopping, 1, 4, penalty=100))
    assert all(len(set(column)) == 4 for column in zip(*found))
    wider = outputs(diverse_beam_search(toy, (), stopping, 2, 3, penalty=100))
    assert len(set(wider)) == 6 and set(outputs(beam_search(toy, (), stopping, 2))) < set(wider)


def test_the_penalty_counts_each_earlier_beam_and_leaves_the_logprob_alone():
    found = answer(diverse_beam_search(always([0.6, 0.3, 0.1]), (), Stopping(1), 1, 3, 0.5))
    assert [h.tokens for h in found] == [(0,), (0,), (1,)]
    assert [h.score - h.logprob for h in found] == pytest.approx([0, -0.5, 0])


# Exact search


@given(toys, st.integers(1, 5))
def test_exact_search_equals_enumeration(toy, count):
    *_, last = exact_search(toy, (), FOUR, budget=40, count=count)
    assert last.notes["proved"]
    assert_the_best(last.finished, exhaustive(toy, FOUR), count)


def test_exact_search_says_when_its_budget_ran_out():
    toy, stopping = GARDEN_PATH, Stopping(5, GARDEN_PATH.eos)

    def search(budget):
        *_, last = exact_search(toy, (), stopping, budget)
        assert not last.live
        return toy.decode(last.finished[0].tokens), last.notes

    assert search(3) == ("the cat .", {"nodes": 3, "proved": False})
    assert search(5) == search(100) == ("a dog .", {"nodes": 5, "proved": True})
    with pytest.raises(ValueError, match="budget of 2 ran out"):
        search(2)


def test_exact_search_refuses_scores_that_could_rise():
    with pytest.raises(ValueError, match="positive"):
        answer(exact_search(ToyModel(), (), FOUR, 99, lambda scores, _: scores + 5))


def test_candidates_that_stop_do_not_crowd_out_the_live_beams():
    def step(prefixes):
        unsure, sure = np.linspace(0, -1, 41), np.where(np.arange(41) == 0, 0, -np.inf)
        return np.array([sure if prefix else unsure for prefix in prefixes])

    stopping = Stopping(2, stop=lambda prompt, tokens: tokens[-1] < 40)
    [best] = answer(beam_search(step, (), stopping, width=1, length_penalty=1.0))
    assert best.tokens == (40, 0)


@pytest.mark.parametrize("size", [1, 31, 700, 5000])
def test_descending_is_a_stable_argsort_without_the_forbidden(size):
    values = np.random.default_rng(size).normal(size=size).round(1)
    values[1::3] = -np.inf
    expected = [i for i in np.argsort(-values, kind="stable") if values[i] > -np.inf]
    assert np.concatenate(list(descending(values, 2))).tolist() == expected


@pytest.mark.parametrize("no_change", [partial(temperature, t=1.0), lambda logits: logits - 50])
@pytest.mark.parametrize("search", [partial(beam_search, width=2), partial(exact_search, budget=9)])
def test_a_filter_that_only_shifts_the_logits_changes_no_search(search, no_change):
    stopping = Stopping(5, GARDEN_PATH.eos)
    best = answer(search(GARDEN_PATH, (), stopping, adjust=filtered(no_change)))[0]
    assert GARDEN_PATH.decode(best.tokens) == "a dog ."
    assert best.score == pytest.approx(math.log(0.49 * 0.9))


@pytest.mark.parametrize(
    ("search", "named"),
    [
        (lambda: greedy(ToyModel(), (), Stopping(0)), "max_new_tokens"),
        (lambda: greedy(ToyModel(), (), Stopping(1.5)), "max_new_tokens"),
        (lambda: greedy(ToyModel(), (1, 2), Stopping(5, context=2)), "no room"),
        (lambda: beam_search(ToyModel(), (), FOUR, width=0), "width"),
        (lambda: beam_search(ToyModel(), (), FOUR, 2, early_stopping="no"), "early_stopping"),
        (lambda: diverse_beam_search(ToyModel(), (), FOUR, 1, 0, 1.0), "groups"),
        (lambda: diverse_beam_search(ToyModel(), (), FOUR, 1, 4, 0), "diversity_penalty"),
        (lambda: exact_search(ToyModel(), (), FOUR, budget=0), "budget"),
        (lambda: exact_search(ToyModel(), (), FOUR, 5, count=0), "count"),
    ],
)
def test_arguments_that_make_no_sense_are_named(search, named):
    with pytest.raises(ValueError, match=named):
        answer(search())
