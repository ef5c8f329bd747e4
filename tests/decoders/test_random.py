"""The random decoders on toy models: by walking every branch wherever that is possible."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minidecode import filters
from minidecode.decoders.adjustments import chain, each_row, filtered
from minidecode.decoders.greedy import greedy
from minidecode.decoders.gumbel import gumbel_max, stochastic_beam_search
from minidecode.decoders.hypothesis import Hypothesis, Stopping, answer
from minidecode.decoders.mirostat import mirostat
from minidecode.decoders.sampling import sample, seeded
from minidecode.decoders.speculative import accept_or_redraw, draft_model, prompt_lookup, speculate
from minidecode.step import log_softmax, softmax
from minidecode.testing import (
    ToyModel,
    assert_independent,
    assert_samples_from,
    assert_without_replacement,
    decoder_distribution,
    sequence_distribution,
    strategies,
    total_variation,
)

THREE = Stopping(3, eos=[0])
GREEDY = filtered(partial(filters.top_k, k=1))
toys = strategies.toy_models(3)
prompts = st.lists(st.integers(0, 2), min_size=2, max_size=8).map(tuple)
few = settings(max_examples=40)


@st.composite
def adjustments(draw):
    """Any filters, after a penalty that reads the history."""
    penalty = draw(st.sampled_from([0.0, 0.8]))
    penalise = each_row(lambda row, prompt, output: filters.frequency_penalty(row, output, penalty))
    return chain(penalise, filtered(*strategies.filters_of(draw(strategies.filter_settings()))))


def assert_exact(decode, truth):
    found = decoder_distribution(decode)
    assert total_variation(found, truth) < 1e-9
    assert found.keys() <= truth.keys()


# Sampling


@few
@given(strategies.toy_models(), adjustments())
def test_sampling_is_exact(toy, adjust):
    truth = sequence_distribution(toy, (1,), THREE, adjust=adjust)
    assert_exact(lambda choose: sample(toy, (1,), THREE, choose, adjust), truth)


def test_samples_side_by_side_are_exactly_independent():
    toy = ToyModel(3)
    truth = sequence_distribution(toy, (), THREE)
    pairs = {(a, b): truth[a] * truth[b] for a in truth for b in truth}
    assert_exact(lambda choose: sample(toy, (), THREE, choose, sequences=[0, 1]), pairs)


def test_a_sample_is_the_same_in_any_company():
    def samples(sequences):
        decoder = sample(ToyModel(6), (), Stopping(9, [0]), seeded(7), sequences=sequences)
        return [h.tokens for h in answer(decoder)]

    assert samples(range(8)) == [samples([i])[0] for i in range(8)]
    assert len(set(samples(range(8)))) > 4


# Speculation


@few
@given(toys, toys, adjustments(), st.integers(1, 3))
def test_speculation_with_a_draft_is_exact(target, draft, adjust, most):
    propose = draft_model(draft, most, adjust)
    truth = sequence_distribution(target, (), THREE, adjust=adjust)
    assert_exact(lambda choose: speculate(target, (), THREE, choose, propose, adjust), truth)


@few
@given(toys, prompts, adjustments(), st.integers(1, 4))
def test_speculation_by_prompt_lookup_is_exact(target, prompt, adjust, most):
    stopping, propose = Stopping(4, [0]), prompt_lookup(most)
    truth = sequence_distribution(target, prompt, stopping, adjust=adjust)
    assert_exact(lambda choose: speculate(target, prompt, stopping, choose, propose, adjust), truth)


@pytest.mark.parametrize(
    "stopping",
    [
        Stopping(4, [0]),
        Stopping(9, context=4),
        Stopping(4, stop=lambda prompt, tokens: tokens[-2:] == (1, 2)),
    ],
)
def test_speculation_is_exact_with_an_unfiltered_draft_and_any_stopping(stopping):
    target, propose = ToyModel(3, seed=1), draft_model(ToyModel(3, seed=2), 2)
    adjust = filtered(partial(filters.top_k, k=2))
    truth = sequence_distribution(target, (1,), stopping, adjust=adjust)
    assert_exact(lambda choose: speculate(target, (1,), stopping, choose, propose, adjust), truth)


def test_a_greedy_draft_does_not_bias_the_result():
    def step(prefixes):
        return np.log([[0.6, 0.4]] * len(prefixes))

    propose = draft_model(step, 1, GREEDY)
    assert_exact(
        lambda choose: speculate(step, (), Stopping(1), choose, propose), {(0,): 0.6, (1,): 0.4}
    )


def test_rounding_cannot_let_a_forbidden_guess_through():
    p, q = np.float32([1, 0]), np.float32([1, 1e-9])  # p - q is nowhere positive

    def decode(choose):
        return accept_or_redraw(p, 1, q, lambda probs: choose(probs[None], [0])[0])

    assert decoder_distribution(decode) == {0: 1.0}


@given(toys, toys, prompts, st.integers(1, 5), st.sampled_from([[], [0]]))
def test_greedy_speculation_is_greedy(target, draft, prompt, most, eos):
    stopping = Stopping(12, eos)
    [plain] = answer(greedy(target, prompt, stopping))
    for propose in (draft_model(draft, most, GREEDY), prompt_lookup(most)):
        [h] = answer(speculate(target, prompt, stopping, seeded(0), propose, GREEDY))
        assert (h.tokens, h.finish_reason) == (plain.tokens, plain.finish_reason)
        assert h.logprob == pytest.approx(plain.logprob)


def test_a_perfect_draft_is_always_accepted_and_earns_a_free_token():
    toy = ToyModel()
    records = list(speculate(toy, (), Stopping(12), seeded(0), draft_model(toy, 3)))
    assert [len(record.children) for record in records] == [4, 4, 4]
    assert records[-1].notes == {
        "drafted": 9,
        "accepted": 9,
        "rejected": 0,
        "acceptance_rate": 1.0,
        "alpha": 1.0,
    }


def test_alpha_counts_only_the_guesses_that_were_checked():
    def fixed(*probs):
        return lambda prefixes: np.log([probs] * len(prefixes))

    propose = draft_model(fixed(0.3, 0.7), 7)
    *_, last = speculate(fixed(0.6, 0.4), (), Stopping(1000), seeded(0), propose)
    assert last.notes["alpha"] == pytest.approx(0.70, abs=0.04)
    assert last.notes["acceptance_rate"] == pytest.approx(0.31, abs=0.04)


@pytest.mark.parametrize(("target", "reached"), [(1, 1), (5, 1.75)])
def test_mirostat_reports_the_surprise_that_it_reached(target, reached):
    def step(prefixes):  # plain sampling has 1.75 bits, and the best token alone has 1
        return np.log([[0.5, 0.25, 0.125, 0.125]])

    *_, last = mirostat(step, (), Stopping(500), seeded(0), target)
    assert last.notes["surprise"] == pytest.approx(-last.finished[0].logprob / 500 / np.log(2))
    assert last.notes["surprise"] == pytest.approx(reached, abs=0.1)


def test_the_acceptance_rate_is_the_overlap_of_the_two_distributions():
    target, draft = ToyModel(seed=1), ToyModel(seed=2)

    def rate(choose):
        [record] = speculate(target, (), Stopping(1), choose, draft_model(draft, 1))
        return record.notes["acceptance_rate"]

    overlap = np.minimum(softmax(target([()])), softmax(draft([()]))).sum()
    assert decoder_distribution(rate) == pytest.approx({1: overlap, 0: 1 - overlap})


@pytest.mark.parametrize(
    ("text", "guesses"),
    [
        (
            (1, 2, 3, 4, 5, 6, 7, 9, 3, 8, 1, 2, 3),
            [4, 5, 6, 7],
        ),  # the longest match, not the latest
        ((1, 2, 1, 2, 1), [2, 1, 2, 1]),
        ((1, 2, 3), []),
        ((), []),
    ],
)
def test_prompt_lookup_copies_what_followed(text, guesses):
    assert [token for token, _ in prompt_lookup(4)(Hypothesis(text), None)] == guesses


# Gumbel noise is continuous, so it cannot be walked.


@settings(max_examples=15)
@given(strategies.logits(huge=False))
def test_gumbel_max_samples_from_the_softmax(logits):
    assert_samples_from(lambda rng, n: gumbel_max(np.tile(logits, (n, 1)), rng), softmax(logits))


def test_gumbel_max_is_independent_across_rows():
    logits = ToyModel()([(1,), (2,)])
    assert_independent(lambda rng, n: gumbel_max(np.tile(logits, (n, 1, 1)), rng), *softmax(logits))


@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.slow
def test_stochastic_beam_search_samples_without_replacement(width):
    toy, adjust = ToyModel(3, seed=3), filtered(partial(filters.temperature, t=0.8))
    truth = sequence_distribution(toy, (), THREE, adjust=adjust)

    def draw(rng, n):
        searches = (stochastic_beam_search(toy, (), THREE, width, rng, adjust) for _ in range(n))
        return [[h.tokens for h in answer(search)] for search in searches]

    assert_without_replacement(draw, truth, draws=5000)


@few
@given(toys, st.floats(0, 1), st.integers(1, 20))
def test_stochastic_beams_are_distinct_and_as_many_as_are_possible(toy, p, width):
    adjust = filtered(partial(filters.top_p, p=p))
    truth = sequence_distribution(toy, (), THREE, adjust=adjust)
    search = stochastic_beam_search(toy, (), THREE, width, np.random.default_rng(0), adjust)
    found = [h.tokens for h in answer(search)]
    assert len(set(found)) == len(found) == min(width, len(truth))
    assert set(found) <= truth.keys()


# Mirostat


@pytest.mark.parametrize("target", [0.3, 1.0, 1.5])
def test_mirostat_is_exact(target):
    toy = ToyModel()

    def cut(row, prompt, tokens):
        """mu is a function of the path: its start, less the errors so far."""
        bits = [-log_softmax(toy([tokens[:i]]))[0, t] / math.log(2) for i, t in enumerate(tokens)]
        mu = 2 * target - 0.5 * sum(surprise - target for surprise in bits)
        return np.where((softmax(row) >= 2**-mu) | (row == row.max()), row, -np.inf)

    stopping = Stopping(4)
    truth = sequence_distribution(toy, (), stopping, adjust=each_row(cut))
    assert_exact(lambda choose: mirostat(toy, (), stopping, choose, target, rate=0.5), truth)


@pytest.mark.parametrize("target", [3.5, 5.0, 6.5])
def test_mirostat_settles_at_its_target(target):
    zipf = -np.log(np.arange(1, 2001))[None]  # left alone, 8.1 bits a token
    [h] = answer(mirostat(lambda prefixes: zipf, (), Stopping(800), seeded(0), target))
    settled = (h.path()[299].logprob - h.logprob) / 500 / math.log(2)
    assert settled == pytest.approx(target, abs=0.1)
