import numpy as np
from numpy.random import Generator

from minidecode import filters
from minidecode.homework.answers import as_distribution
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake
from minidecode.homework.exercises import common
from minidecode.homework.inputs import Function, Inputs, clear_of_rounding, logits_and_shares
from minidecode.step import Array, softmax


def top_p(logits: Array, p: float) -> Array:
    """Keep the nucleus of the distribution. Return the logits (V,), -inf for tokens outside it.

        nucleus = the fewest likeliest tokens whose probabilities add up to p or more

    The probabilities are softmax(logits) = exp(logits) / sum(exp(logits)). p is from 0 to 1. The
    likeliest token always stays, even at p = 0. p = 1 keeps every token, even one so unlikely that
    rounding hides it in the sum. If tokens tie for the last place, choose any of them. Apart from 0
    and 1, the grader keeps p away from the sums themselves, so rounding cannot count against you.

    >>> np.exp(top_p(np.log([0.3, 0.05, 0.15, 0.5]), 0.7)).round(2).tolist()
    [0.3, 0.0, 0.0, 0.5]
    """
    return filters.top_p(logits, p)


def ordinary_inputs(rng: Generator) -> Inputs:
    yield from [(np.array([1.0, 0.0]), p) for p in (0.9, 0.5)]
    yield np.array([2.0, 1.0, 3.0, 0.0]), 0.8
    yield from clear_of_rounding(top_p, logits_and_shares(rng))


def edge_cases(rng: Generator) -> Inputs:
    """p = 0, p = 1, logits of -inf, and a tie for the last place."""
    yield from [(np.array([1.0, 0.0]), 0.0), (np.array([0.0, -40.0]), 1.0)]
    yield from [(np.array([1, 0, -np.inf]), 0.9), (np.array([2.0, 1.0, 1.0, 0.0]), 0.6)]


def cutting(count: Function, mass: Function = softmax, sign: int = -1) -> Function:
    """A wrong filter, which keeps the first count(the running sums of the mass, p) tokens."""

    def wrong(logits: Array, p: float) -> Array:
        order = np.argsort(sign * logits)
        logits = logits.copy()
        logits[order[count(mass(logits)[order].cumsum(), p) :]] = -np.inf
        return logits

    return wrong


def reaching(sums: Array, p: float) -> int:
    return int(np.append(sums >= p, True).argmax()) + 1


EXERCISE = Exercise(
    top_p,
    aspects=[ordinary_inputs, edge_cases, common.on_real_logits(0.8)],
    compare=as_distribution,
    mistakes=[
        *common.filter_mistakes(top_p),
        *common.sorting_mistakes(top_p),
        common.masks_with_zero(top_p),
        Mistake(
            "drops the token that crosses p",
            "Add up the probabilities of what you keep. Do they reach p?",
            cutting(lambda sums, p: sum(sums <= p)),
            cutting(lambda sums, p: max(1, sum(sums <= p))),
        ),
        Mistake(
            "adds up logits, or mass that is not normalised",
            "p is a probability. Do the numbers that you add up come to 1?",
            cutting(reaching, mass=np.asarray),
            cutting(lambda sums, p: sums.searchsorted(p) + 1, mass=np.asarray),
            cutting(reaching, mass=np.exp),
            cutting(reaching, mass=lambda logits: np.exp(logits - logits.max())),
        ),
        Mistake(
            "keeps the least likely tokens",
            "Which way does NumPy sort?",
            cutting(reaching, sign=1),
        ),
        Mistake(
            "can leave the nucleus empty",
            "However small p is, there must be a token to draw.",
            lambda logits, p: top_p(logits, p) if p else logits - np.inf,
        ),
        Mistake(
            "loses tokens at p = 1",
            "In floating point, a running sum can reach 1 before the tokens run out.",
            lambda logits, p: top_p(logits, min(p, 1 - 1e-12)),
        ),
        EXP_OVERFLOWS,
    ],
)
