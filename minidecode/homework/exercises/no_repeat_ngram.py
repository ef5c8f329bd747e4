import numpy as np  # noqa: F401 (the example in the task uses it)
from numpy.random import Generator

from minidecode import filters
from minidecode.homework.answers import as_distribution
from minidecode.homework.exercise import Exercise, Mistake
from minidecode.homework.exercises import common
from minidecode.homework.inputs import REAL_BEST, Inputs, small_logits, some_tokens
from minidecode.step import Array, Tokens


def no_repeat_ngram(logits: Array, tokens: Tokens, n: int) -> Array:
    """Forbid any run of n tokens from coming twice. Return the logits (V,), -inf for each ban.

        ban token x  if  the last n - 1 tokens, followed by x, already occur in `tokens`

    `tokens` is a tuple of the ids so far, and may be shorter than n, or empty. n is 1 or more, and
    n = 1 bans every token seen. Runs may overlap: after (2, 2), n = 2 bans 2.

    >>> no_repeat_ngram(np.ones(4), (0, 1, 2, 1, 3, 0, 1), 3).tolist()
    [1.0, 1.0, -inf, 1.0]
    """
    return filters.no_repeat_ngram(logits, tokens, n)


def ordinary_inputs(rng: Generator) -> Inputs:
    histories = [((0, 1, 0), 2), ((2, 2), 2)]
    histories += [(some_tokens(rng, 3, length), n) for length in (4, 6, 12, 40) for n in (2, 3, 4)]
    yield from [(small_logits(rng, 4), tokens, n) for tokens, n in histories]


def edge_cases(rng: Generator) -> Inputs:
    """n = 1, and fewer than n tokens so far."""
    for tokens, n in ((1,), 1), ((), 1), ((), 2), ((1, 1), 4), (some_tokens(rng, 3, 6), 1):
        yield small_logits(rng, 4), tokens, n


EXERCISE = Exercise(
    no_repeat_ngram,
    aspects=[ordinary_inputs, edge_cases, common.on_real_logits((7, REAL_BEST[0], 7), 2)],
    compare=as_distribution,
    mistakes=[
        *common.filter_mistakes(no_repeat_ngram),
        common.masks_with_zero(no_repeat_ngram),
        Mistake(
            "has a window that is off by one",
            "List by hand the n-grams of this input. Does your code see the same ones?",
            lambda logits, tokens, n: no_repeat_ngram(logits, tokens, n + 1),
            lambda logits, tokens, n: no_repeat_ngram(logits, tokens, n - 1),
        ),
        Mistake(
            "bans nothing when n = 1",
            "What is tokens[-0:]?",
            lambda logits, tokens, n: no_repeat_ngram(logits, tokens, n) if n > 1 else logits,
        ),
    ],
)
