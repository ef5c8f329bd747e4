"""Sampling as search: add Gumbel noise to the log-probabilities, and take the best.

    argmax_i (log p_i + g_i)  is a draw from p,  where g_i = -log(-log(uniform))

The k best are k draws without replacement. Stochastic beam search (Kool et al. 2019) does that over
whole sequences without listing them: it gives each prefix the best noisy score of any sequence
below it, so a plain beam finds the k best for certain.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from minidecode.decoders.candidates import by_score, ranked
from minidecode.decoders.hypothesis import (
    Adjust,
    Hypothesis,
    Record,
    Stopping,
    require_positive,
    unchanged,
)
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
    require_positive(width=width)
    live = [Hypothesis(prompt)]
    finished: list[Hypothesis] = []
    path_logprobs = {live[0]: 0.0}  # of each live hypothesis, under the adjusted model
    while live:
        parents = live
        logits = checked(step([h.prefix for h in parents]))
        logprobs = log_softmax(logits)
        totals = log_softmax(checked(adjust(logits, parents)))
        totals = totals + np.asarray([[path_logprobs[h]] for h in parents], like=logits)
        parent_scores = np.asarray([[h.score] for h in parents], like=logits)
        noisy = _with_maximum(_with_noise(totals, rng), parent_scores)

        children = list(islice(ranked(parents, logprobs, noisy, stopping), width))
        beam = by_score(finished + children)[:width]  # the finished keep their places
        live = [h for h in beam if not h.finish_reason]
        finished = [h for h in beam if h.finish_reason]
        rows = {parent: row for row, parent in enumerate(parents)}
        path_logprobs = {h: float(totals[rows[h.parent], h.token]) for h in live if h.parent}
        yield Record(parents, logits, children, live, finished, final=width == 1)


def _with_noise(scores: Array, rng: np.random.Generator) -> Array:
    """Add Gumbel noise. An exponential draw is -log(uniform), so this is -log(-log(uniform))."""
    return scores - np.log(np.asarray(rng.standard_exponential(scores.shape), like=scores))


def _with_maximum(noisy: Array, parent_score: Array) -> Array:
    """Move each row's Gumbels so that the largest equals the parent's, keeping their order.

    new = -log(exp(-parent_score) - exp(-largest) + exp(-noisy)), rearranged not to overflow.
    """
    with np.errstate(divide="ignore"):
        gap = parent_score - noisy + np.log(-np.expm1(shifted(noisy)))
    return parent_score - np.maximum(gap, 0) - np.log1p(np.exp(-np.abs(gap)))
