"""Sampling as search: add Gumbel noise to the log-probabilities, and take the best.

    argmax_i (log p_i + g_i)  is a draw from p,  where g_i = -log(-log(uniform))

The k best are k draws without replacement. Stochastic beam search (Kool et al. 2019) does that over
whole sequences without listing them: it gives each prefix the best noisy score of any sequence
below it, so a plain beam finds the k best for certain.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from minidecode.decoders.beam import best_first, ranked_children
from minidecode.decoders.hypothesis import Adjust, Hypothesis, Record, Stopping, unchanged
from minidecode.decoders.sampling import Choose, Seed, random_streams
from minidecode.step import Array, Step, Tokens, checked, log_softmax, shifted


def gumbel_max(logits: Array, rng: np.random.Generator) -> Array:
    """One draw from softmax(logits) for each row, with no softmax and no running sum."""
    return _with_noise(logits, rng).argmax(axis=-1)


def seeded_gumbel(seed: Seed) -> Choose:
    stream = random_streams(seed)

    def choose(probs: Array, sequences: Sequence[int]) -> Sequence[int]:
        with np.errstate(divide="ignore"):
            return [int(gumbel_max(np.log(row), stream(i))) for row, i in zip(probs, sequences)]

    return choose


def stochastic_beam_search(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    width: int,
    rng: np.random.Generator,
    adjust: Adjust = unchanged,
) -> Iterator[Record]:
    """Up to `width` distinct sequences, in the order that sampling without replacement gives."""
    live = [Hypothesis(prompt)]
    finished: list[Hypothesis] = []
    paths = {live[0]: 0.0}  # each live prefix's log-probability under the adjusted model
    while live:
        parents = live
        logits = checked(step([h.prefix for h in parents]))
        totals = log_softmax(checked(adjust(logits, parents)))
        totals = totals + np.asarray([[paths[h]] for h in parents], like=logits)
        ceilings = np.asarray([[h.score] for h in parents], like=logits)
        noisy = _with_maximum(_with_noise(totals, rng), ceilings)

        children = list(
            islice(ranked_children(parents, log_softmax(logits), noisy, stopping), width)
        )
        beam = best_first(finished + children)[:width]  # the finished keep their places
        live = [h for h in beam if not h.finish_reason]
        finished = [h for h in beam if h.finish_reason]
        rows = {parent: row for row, parent in enumerate(parents)}
        paths = {h: float(totals[rows[h.parent], h.token]) for h in live if h.parent}
        yield Record(parents, logits, children, live, finished)


def _with_noise(scores: Array, rng: np.random.Generator) -> Array:
    """-log(exponential) is Gumbel noise, and several times faster to draw than `rng.gumbel`."""
    return scores - np.log(np.asarray(rng.standard_exponential(scores.shape), like=scores))


def _with_maximum(noisy: Array, ceiling: Array) -> Array:
    """Move each row's Gumbels so that the largest equals the parent's, keeping their order.

    new = -log(exp(-ceiling) - exp(-largest) + exp(-noisy)), arranged so that nothing overflows.
    """
    with np.errstate(divide="ignore"):
        gap = ceiling - noisy + np.log(-np.expm1(shifted(noisy)))
    return ceiling - np.maximum(gap, 0) - np.log1p(np.exp(-np.abs(gap)))
