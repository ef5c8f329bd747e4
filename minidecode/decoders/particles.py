"""Sequential Monte Carlo: sample from the model, given a rule (Lew et al. 2023; Loula et al. 2025).

Masking bans the tokens that break a rule, and renormalises the rest. That forgets how much
probability was removed, so a path that the model would almost never finish counts as much as any.

A particle is a masked sample that remembers. It draws a token from the masked distribution q, and
its weight is multiplied by what renormalising divided by:

    weight *= p(token) / q(token) = the probability that the mask left

Its chance of being drawn, times its weight, is then the model's own probability of its output. So
the mean weight is an unbiased estimate of p(the rule holds), and a particle picked by weight is a
draw from p(output | the rule holds), ever more exactly as the particles grow in number. Any
adjustment can stand in for the mask: the target is then the product of the adjusted probabilities.

Work on a particle of tiny weight is wasted. So when the weights grow uneven, resample: draw a new
set by weight, which copies the heavy particles and drops the light, and give each the mean weight.
Finished particles take part too. On average, every output keeps the weight that it had.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from minidecode.decoders.hypothesis import (
    Adjust,
    Hypothesis,
    Record,
    Stopping,
    require_positive,
    unchanged,
)
from minidecode.decoders.sampling import Choose
from minidecode.step import Array, DeadEnd, Step, Tokens, checked, logsumexp, softmax


def sequential_monte_carlo(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    choose: Choose,
    size: int,
    adjust: Adjust = unchanged,
    count: int = 1,
    must_end: bool = False,
) -> Iterator[Record]:
    """`count` draws, all from one set of `size` particles. A `score` is the log of a weight.

    If the rule is that an output `must_end` by itself, one that is cut short has a weight of 0.
    """
    require_positive(size=size, count=count)
    particles = [Hypothesis(prompt, sequence=number) for number in range(size)]
    live, resamplings = particles, 0
    while live:
        # Extend each particle that is still going, and weigh it.
        parents = live
        logits = step([parent.prefix for parent in parents])
        children = []
        for parent, row, masked in zip(parents, logits, adjust(logits, parents)):
            if masked.max() == -np.inf:  # a dead end: its weight is 0, and it is gone
                continue
            q = softmax(checked(masked))
            [token] = choose(q[None], [parent.sequence])
            normaliser = logsumexp(checked(row))[0]
            log_p = float(masked[token] - normaliser)  # the model's own, unless `adjust` moved it
            log_weight = parent.score + log_p - math.log(q[token])
            child = parent.extend(token, row[token] - normaliser, stopping, log_weight)
            is_cut_short = child.finish_reason in ("length", "context")
            children.append(replace(child, score=-np.inf) if must_end and is_cut_short else child)
        particles = [each for each in particles if each.finish_reason] + children
        if not particles:
            raise DeadEnd("every particle reached a dead end")

        log_weights = np.array([particle.score for particle in particles])
        # The mean is over `size`, because a particle that is gone counts as a weight of 0.
        log_mean_weight = float(np.logaddexp.reduce(log_weights)) - math.log(size)
        shares = softmax(np.nan_to_num(log_weights))  # equal, if all were cut short
        effective_size = effective_sample_size(shares)

        # Resample, if the weights are too uneven.
        if effective_size < size / 2 and not all(each.finish_reason for each in particles):
            copies = resample(particles, shares, size, choose)
            particles = [replace(copy, score=log_mean_weight) for copy in copies]
            shares, resamplings = np.full(size, 1 / size), resamplings + 1

        live = [each for each in particles if not each.finish_reason]
        finished = [each for each in particles if each.finish_reason]
        if not live:  # the results are draws from the last particles
            finished = resample(particles, shares, count, choose)
        notes = {
            "constraint_logprob": log_mean_weight,
            "effective_sample_size": effective_size,
            "resamplings": resamplings,
        }
        yield Record(parents, logits, children, live, finished, notes)


def effective_sample_size(shares: Array) -> float:
    """How many equal particles these are worth: 1 / sum(share ** 2), for shares that add up to 1.

    >>> effective_sample_size(np.array([0.25] * 4)), effective_sample_size(np.array([1.0, 0, 0, 0]))
    (4.0, 1.0)
    """
    return float(1 / (shares**2).sum())


def resample(
    particles: Sequence[Hypothesis], shares: Array, count: int, choose: Choose
) -> list[Hypothesis]:
    """Draw `count` of the particles, with replacement, each with its share of the weight."""
    drawn = choose(np.tile(shares, (count, 1)), range(count))
    return [replace(particles[index], sequence=number) for number, index in enumerate(drawn)]
