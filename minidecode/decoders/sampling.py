"""Ancestral sampling: draw each token at random, with the probability that the model gives it.

By the chain rule, the whole output is then drawn with the probability that the model gives to it.

To draw, lay the probabilities end to end along [0, 1), and see where a uniform number u lands. A
token's stretch is as long as its probability, so that is how often it is hit:

    token = the first i with p_0 + ... + p_i > u

The running sum is called the cumulative distribution function (CDF), and so this is its inverse.

Chance enters only through `choose`. So a test can pass one that tries every branch in turn, and get
a decoder's exact distribution with no seeds at all.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from minidecode.decoders.hypothesis import (
    Adjust,
    Hypothesis,
    Record,
    Stopping,
    require_positive,
    unchanged,
)
from minidecode.step import Array, Step, Tokens, checked, log_softmax, softmax

# choose(probabilities (B, V), sequences) -> one index for each row. Samples are numbered, and
# `sequences` has each row's number, so that a sample can keep to its own stream of random numbers.
Choose = Callable[[Array, Sequence[int]], Sequence[int]]
Seed = int | Sequence[int]


def inverse_cdf(probs: Array, uniform: Array | float) -> Array:
    """The index on which `uniform` lands, for each row. Never one of probability 0.

    >>> int(inverse_cdf(np.array([0.5, 0.0, 0.3, 0.2]), 0.6))
    2
    """
    # In float32, tiny terms would round away, and their tokens could never be drawn.
    running_sum = probs.cumsum(axis=-1, dtype=np.float64)
    # Rounding leaves the total a little off 1, so scale the point to it.
    point = np.asarray(uniform, like=probs)[..., None] * running_sum[..., -1:]
    return (running_sum > point).argmax(axis=-1)  # the first True


def sample(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    choose: Choose,
    adjust: Adjust = unchanged,
    sequences: Sequence[int] = (0,),
) -> Iterator[Record]:
    """Draw one sample for each number in `sequences`, side by side."""
    require_positive(sequences=len(sequences))
    samples = {number: Hypothesis(prompt, sequence=number) for number in sequences}
    live = list(samples.values())
    while live:
        parents = live
        logits = checked(step([parent.prefix for parent in parents]))
        logprobs = log_softmax(logits)
        probs = softmax(checked(adjust(logits, parents)))
        tokens = choose(probs, [parent.sequence for parent in parents])
        children = [
            parent.extend(token, row[token], stopping)
            for parent, token, row in zip(parents, tokens, logprobs)
        ]
        samples |= {child.sequence: child for child in children}
        live = [child for child in children if not child.finish_reason]
        finished = [each for each in samples.values() if each.finish_reason]
        yield Record(parents, logits, children, live, finished, final=True)


def random_streams(seed: Seed) -> Callable[[int], np.random.Generator]:
    """A generator for each sequence, so that sample i is the same however many others are drawn."""
    return cache(lambda i: np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[i])))


def seeded(seed: Seed) -> Choose:
    """The usual `choose`: a uniform number for each row, then `inverse_cdf`."""
    stream = random_streams(seed)

    def choose(probs: Array, sequences: Sequence[int]) -> Sequence[int]:
        uniforms = np.array([stream(number).random() for number in sequences])
        return inverse_cdf(probs, uniforms).tolist()

    return choose
