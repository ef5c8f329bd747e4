"""Ancestral sampling: draw each token from the (filtered) distribution.

To draw, lay the probabilities end to end along [0, 1) and see where a uniform number lands:

    token = the first i with p_0 + ... + p_i > u            (the inverse CDF)

Chance enters only through `choose`. So a test can pass one that walks every branch, and get a
decoder's exact distribution with no seeds at all.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from minidecode.decoders.hypothesis import Adjust, Hypothesis, Record, Stopping, unchanged
from minidecode.step import Array, Step, Tokens, checked, logprobs_of, softmax

# choose(probabilities (B, V), sequences) -> one index a row. `sequences` numbers the rows' samples,
# [0, 2] once sample 1 has ended, so that each sample keeps to its own random stream.
Choose = Callable[[Array, Sequence[int]], Sequence[int]]
Seed = int | Sequence[int]


def inverse_cdf(probs: Array, uniform: Array | float) -> Array:
    """The index on which `uniform` lands, for each row. Never one of probability 0.

    >>> int(inverse_cdf(np.array([0.5, 0.0, 0.3, 0.2]), 0.6))
    2
    """
    # In float32 the sum would stall, and tokens in the tail could never be drawn.
    cdf = probs.cumsum(axis=-1, dtype=np.float64)
    # Rounding leaves the total a little off 1, so scale the point to it.
    point = np.asarray(uniform, like=probs)[..., None] * cdf[..., -1:]
    return (cdf > point).argmax(axis=-1)


def random_streams(seed: Seed) -> Callable[[int], np.random.Generator]:
    """A generator for each sequence, so that sample i is the same however many others are drawn."""
    return cache(lambda i: np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[i])))


def seeded(seed: Seed) -> Choose:
    stream = random_streams(seed)

    def choose(probs: Array, sequences: Sequence[int]) -> Sequence[int]:
        uniforms = np.array([stream(i).random() for i in sequences])
        possible = np.flatnonzero(probs.max(axis=0) > 0)  # after a filter, few are left to add up
        return possible[inverse_cdf(probs.take(possible, axis=-1), uniforms)].tolist()

    return choose


def sample(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    choose: Choose,
    adjust: Adjust = unchanged,
    sequences: Sequence[int] = (0,),
) -> Iterator[Record]:
    """Draw one sample for each number in `sequences`, side by side."""
    samples = dict.fromkeys(sequences, Hypothesis(prompt))
    while rows := [i for i in sequences if not samples[i].finish_reason]:
        parents = [samples[i] for i in rows]
        logits = step([h.prefix for h in parents])
        probs = softmax(checked(adjust(logits, parents)))
        tokens = choose(probs, rows)
        logprobs = logprobs_of(logits, tokens)
        children = [
            h.extend(t, logprob, stopping) for h, t, logprob in zip(parents, tokens, logprobs)
        ]
        samples.update(zip(rows, children))
        live = [h for h in children if not h.finish_reason]
        yield Record(
            parents, logits, children, live, [h for h in samples.values() if h.finish_reason]
        )
