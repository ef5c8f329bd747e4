from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from minidecode import filters
from minidecode.homework.exercise import Exercise, Mistake
from minidecode.homework.exercises.top_p import EXERCISE as TOP_P
from minidecode.homework.inputs import Function, Inputs
from minidecode.step import Array


def test_top_p(top_p: Callable[[Array, float], Array]) -> None:
    """Write a test that passes every right top-p filter and fails every wrong one.

    The grader calls your function many times, each with another `top_p`. Call it on inputs of your
    own, and `assert` what must be true of its results. Returning passes it; any exception fails it.

    top_p(logits, p) takes a float array (V,) and a p from 0 to 1. A right one leaves that array
    alone, and returns a copy with -inf for every token outside the nucleus:

        nucleus = the fewest likeliest tokens whose probabilities add up to p or more

    The probabilities are exp(logits) / sum(exp(logits)). The likeliest token always stays, even at
    p = 0. p = 1 keeps every token, even one so unlikely that rounding hides it in the sum. Right
    filters differ in which of several tied tokens they keep, and in what they do when any other p
    is within 1e-5 of one of the sums. If you draw random inputs, fix the seed.

    >>> try:
    ...     test_top_p(lambda logits, p: logits)
    ... except AssertionError:
    ...     print("caught a filter that removes nothing")
    caught a filter that removes nothing
    """
    logits = np.log([0.3, 0.1, 0.4, 0.1, 0.1]) + 5
    assert top_p(np.array([0.0, -50.0]), 1)[1] == -50
    for p, size in [(0, 1), (0.5, 2), (0.75, 3)]:
        given = logits.copy()
        result = top_p(given, p)
        kept = result > -np.inf
        assert (given == logits).all() and (result[kept] == logits[kept]).all()
        assert sorted(logits[kept]) == sorted(logits)[-size:]


vars(test_top_p)["__test__"] = False  # or pytest would run it as one of minidecode's own tests


def overwriting(logits: Array, p: float) -> Array:
    logits[:] = filters.top_p(logits, p)
    return logits


def rounding(error: float) -> Function:
    """A right filter, whose sums are off by less than the task allows."""
    return lambda logits, p: filters.top_p(logits, p + error if 1e-5 < p < 1 - 1e-5 else p)


# What each filter does, and the filter. The right ones differ in each way that the task allows.
RIGHT: list[tuple[str, Function]] = [
    ("is right", filters.top_p),
    ("is right, and of equal tokens keeps the last", lambda x, p: filters.top_p(x[::-1], p)[::-1]),
    ("is right, and keeps one token more if p is within 1e-5 of a sum", rounding(5e-6)),
    ("is right, and keeps one token fewer if p is within 1e-5 above a sum", rounding(-5e-6)),
]
FILTERS = [
    *RIGHT,
    ("overwrites its input", overwriting),
    *[(m.name, f) for m in TOP_P.mistakes if isinstance(m, Mistake) for f in m.versions],
]
SUBTLE = "overwrites", "ties", "empty", "p = 1"


def ordinary_filters(rng: Generator) -> Inputs:
    yield from shuffled(rng, subtle=False)


def subtle_filters(rng: Generator) -> Inputs:
    """Filters that are wrong only at an edge, or that write to their input."""
    yield from shuffled(rng, subtle=True)


def shuffled(rng: Generator, subtle: bool) -> Inputs:
    """Each filter's index. A random number goes with it, which keeps hidden cases distinct."""
    for index in rng.permutation(len(FILTERS)).tolist():
        if any(word in FILTERS[index][0] for word in SUBTLE) == subtle:
            yield ((index, rng.random()),)


def try_filter(test: Function, chosen: tuple[int, float]) -> str:
    _, function = FILTERS[chosen[0]]
    try:
        test(lambda logits, p: function(np.asarray(logits), p))
    except Exception as error:
        if chosen[0] < len(RIGHT) or isinstance(error, NotImplementedError):
            raise  # so that the student sees their own line
        return "fails"
    return "passes"


EXERCISE = Exercise(
    test_top_p,
    aspects=[ordinary_filters, subtle_filters],
    call=try_filter,
    describe=lambda chosen: f"top_p = a filter that {FILTERS[chosen[0]][0]}",
)
