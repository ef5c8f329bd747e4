"""What holds for every decoder: records, constraints, contrast and batching. Then reranking."""

import math
from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minidecode import filters
from minidecode.decoders.adjustments import each_row, filtered
from minidecode.decoders.beam import beam_search
from minidecode.decoders.choices import towards
from minidecode.decoders.constraints import constrain
from minidecode.decoders.contrastive import contrast
from minidecode.decoders.diverse import diverse_beam_search
from minidecode.decoders.exact import exact_search
from minidecode.decoders.greedy import greedy
from minidecode.decoders.gumbel import seeded_gumbel, stochastic_beam_search
from minidecode.decoders.hypothesis import Hypothesis, Stopping, answer, unchanged
from minidecode.decoders.mirostat import mirostat
from minidecode.decoders.rerank import expected_utilities, overlap
from minidecode.decoders.sampling import sample, seeded
from minidecode.decoders.scoring import token_logprobs
from minidecode.decoders.speculative import draft_model, prompt_lookup, speculate
from minidecode.fast.batching import together
from minidecode.step import log_softmax, softmax
from minidecode.testing import ToyModel, sequence_distribution, strategies

PROMPT, FOUR = (1, 2, 1), Stopping(4, eos=[0])
# Each makes a decoder afresh, so that its random streams start again.
DECODERS = {
    "greedy": lambda: greedy,
    "sample": lambda: partial(sample, choose=seeded(0), sequences=range(5)),
    "gumbel": lambda: partial(sample, choose=seeded_gumbel(0), sequences=range(5)),
    "beam": lambda: partial(beam_search, width=3),
    "diverse": lambda: partial(diverse_beam_search, width=2, groups=2, penalty=0.5),
    "stochastic": lambda: partial(stochastic_beam_search, width=3, rng=np.random.default_rng(0)),
    "exact": lambda: partial(exact_search, budget=100, count=2),
    "mirostat": lambda: partial(mirostat, choose=seeded(0), target=1.5),
    "draft": lambda: partial(speculate, choose=seeded(0), propose=draft_model(ToyModel(), 2)),
    "lookup": lambda: partial(speculate, choose=seeded(0), propose=prompt_lookup(3)),
}
every_decoder = pytest.mark.parametrize("name", DECODERS)
few = settings(max_examples=20)
seeds = st.integers(0, 999)


def decode(name, step, adjust=unchanged, prompt=PROMPT):
    return DECODERS[name]()(step, prompt, FOUR, adjust=adjust)


@every_decoder
@few
@given(strategies.toy_models(4))
def test_the_logprob_is_the_models_own_whatever_the_filters(name, toy):
    truth = sequence_distribution(toy, PROMPT, FOUR)
    found = answer(decode(name, toy, filtered(partial(filters.temperature, t=0.5))))
    assert found
    for h in found:
        assert h.logprob == pytest.approx(math.log(truth[h.tokens]))
        assert h.finish_reason == ("eos" if h.tokens[-1] == 0 else "length")


@every_decoder
@few
@given(strategies.toy_models(4))
def test_records_tell_what_was_asked_and_what_comes_next(name, toy):
    records, announced = list(decode(name, toy)), {PROMPT}
    for record in records:
        parents = [h.prefix for h in record.parents]
        assert announced and announced <= set(parents)
        assert np.array_equal(record.logits, toy(parents))
        assert not any(h.finish_reason for h in [*record.parents, *record.live])
        announced = {h.prefix for h in record.live}
    assert not announced


@every_decoder
@pytest.mark.parametrize(
    ("row", "cause"),
    [([1, np.nan, 5, 0], "NaN"), ([1, np.inf, 5, 0], "NaN"), ([-np.inf] * 4, "banned")],
)
def test_logits_that_are_no_distribution_are_an_error(name, row, cause):
    with pytest.raises(ValueError, match=cause):
        answer(decode(name, lambda prefixes: np.array([row] * len(prefixes))))


def scribble(scores, *_):
    changed = scores - np.arange(4)
    scores[...] = 0
    return changed


def scribble_on_the_batch(logits, hypotheses):
    logits -= np.arange(4)
    return logits


@every_decoder
@pytest.mark.parametrize("adjust", [filtered(scribble), each_row(scribble), scribble_on_the_batch])
def test_writing_to_the_scores_cannot_corrupt_the_logprob(name, adjust):
    truth = sequence_distribution(ToyModel(), PROMPT, FOUR)
    for h in answer(decode(name, ToyModel(), adjust)):
        assert h.logprob == pytest.approx(math.log(truth[h.tokens]))


@every_decoder
def test_every_decoder_gives_an_adjustment_the_same_scores(name):
    toy, seen = ToyModel(), []

    def look(logits, hypotheses):
        seen.extend(zip(logits, hypotheses))
        return logits

    answer(decode(name, toy, look))
    assert seen and all(np.array_equal(row, toy([h.prefix])[0]) for row, h in seen)


# Constraints


@every_decoder
@few
@given(seeds, seeds)
def test_the_output_obeys_a_function_of_the_prefix(name, seed, rule):
    def allowed(prompt, output):
        return np.flatnonzero(ToyModel(seed=rule, forbidden=0.7)([prompt + output]) > -np.inf)

    for h in answer(decode(name, ToyModel(seed=seed), constrain(allowed))):
        assert all(token in allowed(PROMPT, h.tokens[:i]) for i, token in enumerate(h.tokens))


@every_decoder
@few
@given(seeds, st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=1, max_size=4))
def test_the_output_is_one_of_the_answers(name, seed, choices):
    answers = {(*choice, 0) for choice in choices}
    found = {
        h.tokens
        for h in answer(
            decode(name, ToyModel(seed=seed), towards(dict.fromkeys(answers, -1.0), True))
        )
    }
    assert found and found <= answers


@every_decoder
def test_a_constraint_that_cannot_be_met_is_an_error(name):
    with pytest.raises(ValueError, match="ban"):
        answer(decode(name, ToyModel(), constrain(lambda prompt, output: [] if output else [1])))


@pytest.mark.parametrize("token", [-1, 4])
def test_a_constraint_must_name_real_tokens(token):
    with pytest.raises(ValueError, match="ids from 0 to 3"):
        answer(decode("greedy", ToyModel(), constrain(lambda prompt, output: [token])))


# Contrast


def test_contrast_prefers_what_the_amateur_misses_but_only_if_plausible():
    def pick(plausibility):
        adjust = contrast(lambda _: np.log([[0.7, 0.2999, 0.0001]]), plausibility=plausibility)
        return answer(greedy(lambda _: np.log([[0.6, 0.39, 0.01]]), (), Stopping(1), adjust))[0]

    assert [pick(plausibility).token for plausibility in (1.0, 0.1, 0.0)] == [0, 1, 2]


@pytest.mark.parametrize(("prompt", "first"), [(None, math.inf), ((3,), 2)])
def test_beam_search_ranks_by_the_contrasted_total(prompt, first):
    expert, amateur = ToyModel(seed=1), ToyModel(seed=2)
    adjust = contrast(amateur, 0.5, prompt=prompt, first=first)
    for h in answer(beam_search(expert, PROMPT, FOUR, 5, adjust)):
        theirs = token_logprobs(amateur, [(prompt or PROMPT, h.tokens)])[0][: min(first, 4)]
        assert h.score == pytest.approx(h.logprob - 0.5 * sum(theirs))


def test_contrast_survives_tokens_that_either_model_forbids():
    scores = np.array([[0.0, -np.inf, -1.0]])
    adjust = contrast(lambda _: np.array([[0.0, -np.inf, -np.inf]]))
    assert softmax(adjust(scores, [Hypothesis(())])).tolist() == [[0, 0, 1]]
    assert scores.tolist() == [[0, -np.inf, -1]]


# Batching


def run_together(names, step, prompts):
    decoders = [partial(decode, name, prompt=prompt) for name, prompt in zip(names, prompts)]
    return list(together(step, decoders, prompts))


@few
@given(seeds, st.lists(st.sampled_from(list(DECODERS)), min_size=1, max_size=4))
def test_decoders_give_the_same_records_together_as_alone(seed, names):
    toy, prompts = ToyModel(seed=seed), [PROMPT, (2,), PROMPT, (3, 3)][: len(names)]
    records = run_together(names, toy, prompts)
    for i, (name, prompt) in enumerate(zip(names, prompts)):
        shared = [record for number, record in records if number == i]
        for ours, alone in zip(shared, decode(name, toy, prompt=prompt), strict=True):
            assert np.array_equal(ours.logits, alone.logits)
            assert [h.tokens for h in ours.finished] == [h.tokens for h in alone.finished]


def test_together_the_model_is_called_once_a_round():
    calls = []

    def step(prefixes):
        calls.append(prefixes)
        return ToyModel()(prefixes)

    records = run_together(["greedy", "beam", "sample", "diverse"], step, [PROMPT] * 4)
    rounds = max(Counter(number for number, _ in records).values())
    assert len(calls) == rounds and calls[0] == [PROMPT]


# Reranking


def test_minimum_bayes_risk_picks_the_consensus_and_not_the_mode():
    samples = ["ok", "ok", "the cat sat down", "the cat sat", "a cat sat down", "the cat sat up"]
    assert samples[np.argmax(expected_utilities(samples, overlap))] == "the cat sat down"


def test_a_utility_is_given_the_candidate_first():
    assert expected_utilities(["a", "ab", "ab", "b"], str.startswith) == [0.25, 0.75, 0.75, 0.25]


def test_minimum_bayes_risk_needs_no_spaces():
    samples = ["再见", "我今天很高兴", "我今天非常高兴", "我今天真高兴"]
    utilities = expected_utilities(samples, overlap)
    assert utilities[0] < min(utilities[1:])


def test_overlap_counts_runs_of_characters_as_often_as_they_come():
    assert overlap("aab", "Ab") == 2 * 3 / (6 + 3)
    assert (overlap("", ""), overlap("a", ""), overlap("a", "b")) == (1, 0, 0)


@given(st.text("ab ,", max_size=9), st.text("ab ,", max_size=9))
def test_overlap_is_symmetric_and_greatest_for_equal_texts(a, b):
    assert 0 <= overlap(a, b) == overlap(b, a) <= overlap(a, a) == 1


def test_teacher_forcing_scores_each_token_after_those_before_it():
    toy = ToyModel()
    rows = log_softmax(toy([(1,), (1, 3)]))
    assert token_logprobs(toy, [((1,), (3, 0))])[0] == pytest.approx([rows[0, 3], rows[1, 0]])
