"""Every random decoder through `generate`: a real transformer, its cache, the draw and the seeds.

The truth comes from the uncached model, with the filters applied here by hand.
"""

from collections import Counter
from functools import partial

import numpy as np
import pytest

from minidecode import filters
from minidecode.decoders.contrastive import contrast
from minidecode.decoders.mirostat import mirostat
from minidecode.testing import (
    Mismatch,
    Stopping,
    assert_counts_match,
    assert_independent,
    assert_samples_from,
    assert_without_replacement,
    decoder_distribution,
    sequence_distribution,
    tiny_model,
)

MODEL, SMALLER = tiny_model(seed=1), tiny_model(seed=2)
STEP = MODEL.step(cache=False)
PROMPT, LENGTH, DRAWS = (1, 2, 3, 1, 3, 2, 1), 3, 3000
STOPPING = Stopping(LENGTH, MODEL.eos)
WARM_NUCLEUS = [partial(filters.temperature, t=1.5), partial(filters.top_p, p=0.85)]
RANDOM = {
    "inverse CDF": {},
    "gumbel": {"sampler": "gumbel"},
    "draft": {"draft": SMALLER, "num_assistant_tokens": 2},
    "lookup": {"prompt_lookup_num_tokens": 2},
    "mirostat": {"mirostat": 1.5},
}


def truth(*chain, length=LENGTH, **options):
    return sequence_distribution(STEP, PROMPT, Stopping(length, MODEL.eos), chain, **options)


def generate(rng, count, prompt=PROMPT, length=LENGTH, **settings):
    """The tokens of `count` samples for each prompt."""
    settings |= {"do_sample": True, "seed": int(rng.integers(2**32)), "num_return_sequences": count}
    return [completion.tokens for completion in MODEL.generate(prompt, length, **settings)]


def check(expected, **settings):
    return assert_samples_from(partial(generate, **settings), expected, draws=DRAWS)


@pytest.mark.parametrize(
    ("settings", "chain"),
    [
        ({}, []),
        ({"temperature": 0.6}, [partial(filters.temperature, t=0.6)]),
        ({"top_k": 2}, [partial(filters.top_k, k=2)]),
        ({"top_p": 0.85, "temperature": 1.5}, WARM_NUCLEUS),
        ({"min_p": 0.3}, [partial(filters.min_p, p=0.3)]),
        ({"typical_p": 0.7}, [partial(filters.typical, p=0.7)]),
        ({"epsilon_cutoff": 0.15}, [partial(filters.epsilon, cutoff=0.15)]),
        ({"eta_cutoff": 0.2}, [partial(filters.eta, cutoff=0.2)]),
        ({"filters": WARM_NUCLEUS[::-1]}, WARM_NUCLEUS[::-1]),
    ],
)
def test_sampling_follows_each_filter(settings, chain):
    counts = Counter(generate(np.random.default_rng(0), DRAWS, **settings))
    assert_counts_match(counts, truth(*chain))
    with pytest.raises(Mismatch):  # so there are draws enough to tell
        assert_counts_match(counts, truth() if chain else truth(*WARM_NUCLEUS))


@pytest.mark.parametrize("name", ["gumbel", "draft", "lookup"])
@pytest.mark.slow
def test_other_ways_to_draw_give_the_same_distribution(name):
    check(truth(*WARM_NUCLEUS), temperature=1.5, top_p=0.85, **RANDOM[name])


def test_mirostat_follows_its_enumeration():
    check(decoder_distribution(partial(mirostat, STEP, PROMPT, STOPPING, target=1.5)), mirostat=1.5)


@pytest.mark.parametrize("name", ["inverse CDF", "draft"])
@pytest.mark.slow
def test_penalties_come_before_the_filters(name):
    def penalise(row, prompt, output):
        row = filters.repetition_penalty(filters.logit_bias(row, {2: 1.0}), prompt + output, 1.5)
        row = filters.presence_penalty(filters.frequency_penalty(row, output, 0.7), output, 0.6)
        return filters.min_length(row, output, 1, MODEL.eos)

    settings = {"repetition_penalty": 1.5, "frequency_penalty": 0.7, "presence_penalty": 0.6}
    settings |= {"logit_bias": {2: 1.0}, "min_new_tokens": 1, "temperature": 1.5, "top_p": 0.85}

    def adjust(logits, hypotheses):
        return np.stack([penalise(row, h.prompt, h.tokens) for row, h in zip(logits, hypotheses)])

    check(truth(*WARM_NUCLEUS, adjust=adjust), **settings, **RANDOM[name])


def test_contrastive_sampling():
    adjust = contrast(SMALLER.step(cache=False), plausibility=0.2)
    check(truth(adjust=adjust), amateur=SMALLER, plausibility=0.2)


@pytest.mark.parametrize("name", ["inverse CDF", "gumbel", "draft"])
@pytest.mark.parametrize("t", [1.0, 3.0])
@pytest.mark.slow
def test_choices_are_drawn_in_proportion_to_their_whole_probability(name, t):
    weights = {tokens: truth()[tokens] ** (1 / t) for tokens in [(1, 0), (1, 2, 0), (3, 0)]}
    expected = {tokens: weight / sum(weights.values()) for tokens, weight in weights.items()}
    check(expected, choices=["w1", "w1 w2", "w3"], temperature=t, **RANDOM[name])


def test_a_random_adjustment_has_its_own_chance_in_each_sample():
    def sometimes_ban(scores, prompt, output, rng):
        return filters.ban(scores, [1, 2]) if rng.random() < 0.5 else scores

    plain, banned = truth(length=1), truth(partial(filters.ban, tokens=[1, 2]), length=1)
    mixture = {tokens: (p + banned.get(tokens, 0)) / 2 for tokens, p in plain.items()}

    def draw(rng, n):
        tokens = generate(rng, 2 * n, length=1, adjust=[sometimes_ban])
        return list(zip(tokens[::2], tokens[1::2]))

    assert_independent(draw, mixture, mixture, draws=DRAWS)


def test_stochastic_beam_search_samples_without_replacement():
    def draw(rng, n):
        tokens = generate(rng, 2, [PROMPT] * n, sampler="stochastic-beam", temperature=1.5)
        return list(zip(tokens[::2], tokens[1::2]))

    assert_without_replacement(draw, truth(WARM_NUCLEUS[0]), draws=DRAWS)


def test_best_of_two_follows_the_law_of_a_maximum():
    def draw(rng, n):
        return generate(rng, 1, [PROMPT] * n, best_of=2, reward=lambda c: c.logprob)

    worst_first = sorted(truth().items(), key=lambda pair: pair[1])
    at_most = np.cumsum([0] + [p for _, p in worst_first])
    expected = dict(zip(dict(worst_first), np.diff(at_most**2)))
    assert_samples_from(draw, expected, draws=DRAWS)


def test_minimum_bayes_risk_with_an_exact_match_is_a_majority_vote():
    def draw(rng, n):
        return generate(rng, 1, [PROMPT] * n, length=1, mbr=3, utility=str.__eq__)

    p, expected = truth(length=1), Counter()
    for a, b, c in ((a, b, c) for a in p for b in p for c in p):
        expected[b if b == c else a] += p[a] * p[b] * p[c]
    assert_samples_from(draw, expected, draws=DRAWS)


@pytest.mark.parametrize("name", RANDOM)
def test_samples_and_prompts_are_independent(name):
    def draw(rng, n):
        """Two samples of one prompt, and the first of the next."""
        tokens = generate(rng, 2, [PROMPT] * 2 * n, length=1, **RANDOM[name])
        return list(zip(tokens[::4], tokens[1::4], tokens[2::4]))

    first = truth(*[partial(filters.epsilon, cutoff=2**-3)] * (name == "mirostat"), length=1)
    assert_independent(draw, first, first, first, draws=500)


def test_neighbouring_seeds_are_independent():
    def draw(rng, n):
        results = [MODEL.generate(PROMPT, 1, do_sample=True, seed=i) for i in range(2 * n)]
        return [(a.tokens, b.tokens) for [a], [b] in zip(results[::2], results[1::2])]

    assert_independent(draw, truth(length=1), truth(length=1), draws=500)


def test_a_draft_with_another_vocabulary_is_refused():
    with pytest.raises(ValueError, match="another vocabulary"):
        MODEL.generate(PROMPT, draft=tiny_model(vocab_size=5))


@pytest.mark.parametrize("name", RANDOM)
def test_a_seed_fixes_sample_i_however_many_are_drawn(name):
    def samples(seed, count):
        return generate(np.random.default_rng(seed), count, **RANDOM[name])

    assert samples(0, 200)[:20] == samples(0, 20) != samples(1, 20)
