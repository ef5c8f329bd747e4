import numpy as np
from numpy.random import Generator

from minidecode import filters
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake
from minidecode.homework.inputs import REAL_OFFSETS, Draws, Inputs, real_logits, small_logits
from minidecode.step import Array, softmax


def gumbel_max(logits: Array, rng: Generator) -> int:
    """Draw a token from softmax(logits), with no softmax and no running sum. Return its id.

        token = argmax over i of  logits[i] - log(-log(u[i]))

    Each u[i] is its own uniform number from 0 to 1. `logits` is (V,), and may hold -inf. Take all
    randomness from `rng`, a NumPy Generator: rng.random(n) gives n uniform numbers. The grader
    calls you thousands of times, and judges how often each token comes.

    >>> rng = np.random.default_rng(0)
    >>> round(sum(int(gumbel_max(np.log([0.8, 0.2]), rng)) for _ in range(2000)) / 2000, 1)
    0.2
    """
    return int(rng.choice(len(logits), p=softmax(logits.astype(float))))


def ordinary_inputs(rng: Generator) -> Inputs:
    yield np.array([2.0, 0, 0, 0, 0, 0]), Draws(8000)
    yield small_logits(rng, 5) / 2, Draws(4000)


def edge_cases(rng: Generator) -> Inputs:
    """Logits of -inf."""
    yield np.array([1, -np.inf, 0]), Draws(2000)


def numerical_range(rng: Generator) -> Inputs:
    """A real model's logits: in float32, and so far from 0 that exp fails."""
    yield from [(np.array([0, 1, -1], np.float32) + offset, Draws(300)) for offset in REAL_OFFSETS]
    yield filters.top_k(real_logits()[0], 3), Draws(1)


def subtracting_noise(logits: Array, rng: Generator) -> int:
    noise = np.random.default_rng(0).gumbel(size=(50_000, min(len(logits), 6)))
    wins = np.bincount((logits - noise).argmax(axis=1), minlength=len(logits))
    return int(rng.choice(len(logits), p=wins / wins.sum()))


EXERCISE = Exercise(
    gumbel_max,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    mistakes=[
        Mistake(
            "gives the noise the wrong sign",
            "Count the minus signs. Two tokens cannot show this mistake; three can.",
            subtracting_noise,
        ),
        Mistake(
            "always picks the likeliest token",
            "Does each token get its own noise? The same noise for all cannot change the argmax.",
            lambda logits, rng: logits.argmax(),
        ),
        Mistake(
            "adds the noise to probabilities",
            "The noise is on the scale of logarithms.",
            lambda logits, rng: gumbel_max(softmax(logits), rng),
        ),
        EXP_OVERFLOWS,
    ],
)
