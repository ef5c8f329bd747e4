"""The right answers: the library's own code, behind the exercises' simpler signatures.

Where a solution takes `rng`, its reference gives the exact distribution of its results.
"""

from typing import Any

import numpy as np

from minidecode.decoders import beam, sampling, speculative
from minidecode.decoders import greedy as greedy_decoder
from minidecode.decoders.hypothesis import Stopping, answer
from minidecode.decoders.rerank import token_logprobs
from minidecode.homework.standins import forward
from minidecode.models import layers
from minidecode.models.rnn import gru
from minidecode.step import Array, Step, Tokens, softmax
from minidecode.testing import decoder_distribution


def greedy(step: Step, prompt: Tokens, most: int, eos: int) -> Tokens:
    return answer(greedy_decoder.greedy(step, prompt, Stopping(most, [eos])))[0].tokens


def gumbel_max(logits: Array, rng: object) -> dict[int, float]:
    return dict(enumerate(softmax(logits).tolist()))


def sample(step: Step, prompt: Tokens, most: int, eos: int, rng: object) -> dict[Tokens, float]:
    stopping = Stopping(most, [eos])
    return decoder_distribution(lambda choose: sampling.sample(step, prompt, stopping, choose))


def score(step: Step, prompt: Tokens, tokens: Tokens) -> float:
    return sum(token_logprobs(step, prompt, tokens))


def beam_search(
    step: Step, prompt: Tokens, most: int, eos: int, width: int, alpha: float = 0
) -> list[tuple[Tokens, float]]:
    search = beam.beam_search(step, prompt, Stopping(most, [eos]), width, length_penalty=alpha)
    return [(hypothesis.tokens, hypothesis.score) for hypothesis in answer(search)]


def speculative_accept(
    guesses: Tokens, q: Array, p: Array, eos: int, rng: object
) -> dict[Tokens, float]:
    def first_round(choose: sampling.Choose) -> Tokens:
        records = speculative.speculate(
            lambda prefixes: np.log(p[[len(prefix) for prefix in prefixes]]),
            (),
            Stopping(len(p), [eos]),
            choose,
            lambda hypothesis, draw: zip(guesses, q),
        )
        return next(records).children[-1].tokens

    return decoder_distribution(first_round)


def gru_step(x: Array, h: Array, *weights: Array) -> Array:
    return gru.gru_step(x, h, *weights)


def causal_attention(queries: Array, keys: Array, values: Array) -> Array:
    return grouped_query_attention(queries[None], keys[None], values[None])[0]


def grouped_query_attention(queries: Array, keys: Array, values: Array) -> Array:
    n, slots = queries.shape[1], keys.shape[1]
    mask = layers.causal_mask(np.arange(slots - n, slots), slots)
    return layers.grouped_query_attention(queries, keys, values, mask)


def rope(x: Array, positions: Array, frequencies: Array) -> Array:
    return layers.rope(x, positions, frequencies)


def kv_cache(prefixes: list[Tokens]) -> list[Array]:
    """The library's cache is a tree, so the reference is to have no cache at all."""
    results = []
    for prefix in prefixes:
        past: list[Any] = []
        for position, token in enumerate(prefix):
            logits, entry = forward(token, position, past)
            past.append(entry)
        results.append(logits)
    return results
