"""The decoders on encoder-decoders with random weights, through `generate`."""

import math

import numpy as np
import pytest

from minidecode.loading.checkpoint import of_rnn
from minidecode.loading.codec import RNNCodec
from minidecode.model import Model
from minidecode.models.rnn.common import BOM, RNNConfig
from minidecode.models.rnn.network import ARCHITECTURES, RNN
from minidecode.testing import (
    Stopping,
    assert_independent,
    assert_samples_from,
    assert_step_contract,
    sequence_distribution,
    tiny_model,
)

SIZE = 9
PROMPT = (6, 7, 8, 6, 7, BOM)


def random_rnn(architecture, seed=0):
    config = RNNConfig(architecture, SIZE, 8, latent_size=3 * (architecture == "latent"))
    rng, shapes = np.random.default_rng(seed), ARCHITECTURES[architecture].shapes(config)
    weights = {name: rng.normal(0, 0.7, shape).astype(np.float32) for name, shape in shapes.items()}
    network, tokenizer = RNN(config, weights), tiny_model(SIZE).tokenizer
    return Model(of_rnn(network, RNNCodec(f"rnn-{seed}", tokenizer, network)))


def truth(model, length, prompt=PROMPT):
    return sequence_distribution(model.step(cache=False), prompt, Stopping(length, model.eos))


@pytest.fixture(params=ARCHITECTURES)
def model(request):
    return random_rnn(request.param)


def test_the_memo_keeps_the_step_contract(model):
    assert_step_contract(model.step(), model.step(cache=False), prompt=PROMPT)


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 4, "num_return_sequences": 4},
        {"num_beams": 4, "num_beam_groups": 2},
        {"exact_search": 200},
        {"amateur": random_rnn("attention", seed=1)},
        {"sampler": "stochastic-beam", "num_return_sequences": 4},
        {"mirostat": 2.0},
        {"best_of": 4},
        {"mbr": 4},
    ],
    ids=" ".join,
)
def test_each_decoder_reports_the_true_probability(settings):
    model = random_rnn("attention")
    probs = truth(model, 3)
    for result in model.generate(PROMPT, 3, seed=0, **settings):
        assert result.logprob == pytest.approx(math.log(probs[result.tokens]), abs=1e-4)


def test_greedy_speculation_is_greedy(model):
    settings = {"max_new_tokens": 12, "min_new_tokens": 12}
    [plain] = model.generate(PROMPT, **settings)
    for guesser in ({"draft": random_rnn("attention", seed=1)}, {"prompt_lookup_num_tokens": 4}):
        [result] = model.generate(PROMPT, **settings, **guesser)
        assert result.tokens == plain.tokens and result.notes["drafted"]


def test_exact_search_shows_the_errors_of_beam_search():
    errors = 0
    for seed in range(12):
        model = random_rnn("attention", seed)
        probs = truth(model, 3)
        [best] = model.generate(PROMPT, 3, exact_search=200)
        assert best.notes["proved"] and best.tokens == max(probs, key=probs.get)
        errors += model.generate(PROMPT, 3, num_beams=2)[0].tokens != best.tokens
    assert errors


def sampled(model, rng, count, length):
    seed = int(rng.integers(2**32))
    results = model.generate(PROMPT, length, do_sample=True, num_return_sequences=count, seed=seed)
    return [result.tokens for result in results]


def test_samples_follow_the_rnn():
    model = random_rnn("attention")
    assert_samples_from(lambda rng, n: sampled(model, rng, n, 3), truth(model, 3), draws=5000)


def test_each_sample_draws_its_own_latent():
    model = random_rnn("latent")
    prompts = [model.codec.with_latent(PROMPT, [seed]) for seed in range(1000)]
    each = [truth(model, 1, prompt) for prompt in prompts]
    mixture = {tokens: np.mean([probs[tokens] for probs in each]) for tokens in each[0]}

    def draw(rng, n):
        tokens = sampled(model, rng, 2 * n, 1)
        return list(zip(tokens[::2], tokens[1::2]))

    # The mixture is itself an estimate, from 1,000 latents: far finer than these draws can resolve.
    assert_independent(draw, mixture, mixture, draws=1000)
