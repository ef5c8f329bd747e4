import numpy as np
from numpy.random import Generator

from minidecode import filters
from minidecode.homework.answers import as_distribution
from minidecode.homework.exercise import Exercise
from minidecode.homework.exercises import common
from minidecode.homework.inputs import Inputs, clear_of_rounding, logits_and_shares
from minidecode.step import Array


def debug_typical(logits: Array, p: float) -> Array:
    """Find the bug: this typical-sampling filter passes its example, but is wrong. Mend it.

    A token's surprise is -log(its probability), and the entropy is the expected surprise. Take
    tokens in order of |surprise - entropy|, smallest first, until their probabilities add up to p
    or more. Return the logits (V,), with -inf for the tokens not taken. The logits are finite, and
    p is above 0 and below 1.

    >>> np.exp(debug_typical(np.log([0.5, 0.3, 0.15, 0.05]), 0.2)).round(2).tolist()
    [0.0, 0.3, 0.0, 0.0]
    """
    return filters.typical(logits, p)


WITH_A_BUG = """
    probs = np.exp(logits - logits.max())
    probs /= probs.sum()
    surprise = -np.log(probs)
    entropy = (probs * surprise).sum()
    order = np.argsort(np.abs(surprise - entropy))
    before = probs[order].cumsum() - probs[order]
    keep = before < p
    keep = keep[order]
    return np.where(keep, logits, -np.inf)
"""


def ordinary_inputs(rng: Generator) -> Inputs:
    yield np.array([1.0, 0.0, 1.5]), 0.2
    yield from clear_of_rounding(debug_typical, logits_and_shares(rng))


# Finding the mistake is the task, so none is named.
EXERCISE = Exercise(
    debug_typical,
    aspects=[ordinary_inputs, common.on_real_logits(0.5)],
    compare=as_distribution,
    starter=WITH_A_BUG,
)
