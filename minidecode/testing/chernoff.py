"""Chernoff's bound: how far a correct sampler can stray in N draws.

Let S be the sum of f(draw) over N independent draws. For any t > 0, Markov's inequality gives

    P(S >= N m) <= exp(-N (t m - ln E[exp(t f)]))

and the same holds for P(S <= N m) with any t < 0. Each function here takes a `limit`, and finds a
band that a correct sampler leaves on a given side with probability at most exp(-limit). Nothing is
an approximation for large N, as a chi-square test is.
"""

import bisect
import math

import numpy as np

from minidecode.step import Array, softmax
from minidecode.testing.reports import MeanLogprob

# A float32 sampler may have the probability of an event wrong by this much.
RELATIVE_SLACK, ABSOLUTE_SLACK = 1e-5, 1e-7
TEMPERATURE_ERRORS = (0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2, 0.3, 0.5)


def count_evidence(counts: Array, probs: Array, draws: int) -> Array:
    """N * KL(count / N || p): the bound's exponent, at its best t, when f counts an event."""
    seen, slack = counts / draws, probs * RELATIVE_SLACK + ABSOLUTE_SLACK
    p = np.clip(seen, probs - slack, probs + slack)  # as near to the count as the slack allows

    def term(a: Array, b: Array) -> Array:
        return a * (np.log(np.maximum(a, 1e-300)) - np.log(np.maximum(b, 1e-300)))

    return draws * (term(seen, p) + term(1 - seen, 1 - p))


def count_bands(probs: Array, draws: int, limit: float) -> tuple[list[int], list[int]]:
    """For each probability, the lowest and the highest count whose evidence is within the limit."""

    def bisection(inside: Array, outside: Array) -> list[int]:
        while (gap := abs(outside - inside) > 1).any():
            middle = np.where(gap, (inside + outside) // 2, inside)
            passes = count_evidence(middle, probs, draws) <= limit
            inside = np.where(passes, middle, inside)
            outside = np.where(passes, outside, middle)
        return inside.astype(int).tolist()

    # Each search starts on the far side of the mean, as either count beside the mean might fail.
    means = np.minimum(probs, 1) * draws
    lows = bisection(np.ceil(means), np.full_like(means, -1))
    highs = bisection(np.floor(means), np.full_like(means, draws + 1))
    return lows, highs


def mean_logprob(probs: Array, counts: Array, draws: int, limit: float) -> MeanLogprob | None:
    """Test f = ln p(draw). A wrong temperature moves its mean more than it moves any count."""
    logprobs = np.log(np.maximum(probs, ABSOLUTE_SLACK / 100))  # one rare draw must not decide
    mean, spread = _mean_and_spread(logprobs, probs)
    if spread < 1e-3 or len(probs) < 3:  # then the mean would say no more than the counts do
        return None

    def edge(t: float) -> float:
        """The m at which the bound for this t equals exp(-limit)."""
        exponents = t * logprobs
        largest = exponents.max()  # taken out, so that exp cannot overflow
        moment = (1 + RELATIVE_SLACK) * (probs @ np.exp(exponents - largest)) + ABSOLUTE_SLACK
        return float(math.log(moment) + largest + limit / draws) / t

    # Every t gives a true bound. Try the one that is best for a bell curve, and some near it.
    ts = math.sqrt(2 * limit / draws) / spread * np.array([0.1, 0.3, 0.6, 1, 1.7])
    low, high = max(edge(-t) for t in ts.tolist()), min(edge(t) for t in ts.tolist())

    def fails(temperature: float) -> bool:
        # Cantelli's inequality: a mean strays 3 standard errors to one side at most 1 time in 10.
        wrong, wrong_spread = _mean_and_spread(logprobs, softmax(np.log(probs) / temperature))
        return max(low - wrong, wrong - high) > 3 * wrong_spread / math.sqrt(draws)

    first = bisect.bisect(TEMPERATURE_ERRORS, False, key=lambda e: fails(1 + e) and fails(1 - e))
    error = TEMPERATURE_ERRORS[first] if first < len(TEMPERATURE_ERRORS) else None
    return MeanLogprob(mean, float(counts @ logprobs / counts.sum()), low, high, error)


def _mean_and_spread(values: Array, probs: Array) -> tuple[float, float]:
    mean = float(probs @ values)
    return mean, math.sqrt(probs @ (values - mean) ** 2)
