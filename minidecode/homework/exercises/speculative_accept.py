import numpy as np
from numpy.random import Generator

from minidecode.decoders.hypothesis import Stopping
from minidecode.decoders.speculative import speculate
from minidecode.homework.exercise import Exercise, Mistake
from minidecode.homework.exercises.sample import choosing
from minidecode.homework.inputs import Draws, Function, Inputs, some_tokens
from minidecode.step import Array, Tokens, softmax


def speculative_accept(guesses: Tokens, q: Array, p: Array, eos: int, rng: Generator) -> Tokens:
    """Check a small model's k guesses. The output is then distributed as a large model's own.

    guesses[i] was drawn from the small model's probabilities q[i]. The large model's probabilities
    at the same place are p[i]. q is (k, V), and p is (k + 1, V): its last row follows all k
    guesses. Go through the guesses in order:

    - Keep guess x with probability min(1, p[i, x] / q[i, x]).
    - If you do not keep it, draw its replacement in proportion to max(p[i] - q[i], 0), and stop.
    - If you keep it and it is `eos`, stop.

    If you get past all k, draw one more token from p[k]. Return the tokens: 1 to k + 1 of them.
    Take all randomness from `rng`, a NumPy Generator. The grader calls you thousands of times, and
    judges how often each result comes.

    >>> q = np.array([[0.0, 0.5, 0.5]])
    >>> p = np.array([[0.0, 0.25, 0.75], [1.0, 0.0, 0.0]])
    >>> rng = np.random.default_rng(0)
    >>> sorted({tuple(map(int, speculative_accept((1,), q, p, 0, rng))) for _ in range(100)})
    [(1, 0), (2,)]
    """
    rounds = speculate(
        lambda prefixes: np.log(p[[len(prefix) for prefix in prefixes]]),
        (),
        Stopping(len(p), [eos]),
        choosing(rng),
        lambda hypothesis, draw: zip(guesses, q),
    )
    with np.errstate(divide="ignore"):  # a probability of 0 is a logit of -inf
        return next(rounds).children[-1].tokens


Q = np.array([[0.1, 0.8, 0.05, 0.05], [0.5, 0.1, 0.2, 0.2], [0.3, 0.3, 0.3, 0.1]])
P = np.array([[0.3, 0.4, 0.2, 0.1], [0.25, 0.1, 0.6, 0.05], [0.1, 0.2, 0.3, 0.4], [0, 0, 1, 0]])


def ordinary_inputs(rng: Generator) -> Inputs:
    yield (1,), Q[:1], P[:2], 0, Draws(4000)
    yield (1, 0, 0), Q, P, 3, Draws(4000)  # any guess may fail, so shared randomness shows
    yield (2, 0, 1), Q, P, 0, Draws(2000)
    yield (0,), Q[:1], P[:2], 0, Draws(300)
    tables = rng.multinomial(16, [0.25] * 4, size=7) / 20 + 0.05
    yield some_tokens(rng, 3, 3), tables[:3].round(2), tables[3:].round(2), 3, Draws(2000)


def edge_cases(rng: Generator) -> Inputs:
    """Models that agree exactly, and a guess that the large model rules out."""
    yield (1,), P[:1], P[:2], 0, Draws(300)
    yield (1,), Q[:1], P[[3, 0]], 0, Draws(300)


def redrawing_from(weights: Function) -> Function:
    """A wrong solution, which replaces a guess by a draw from weights(p[i], q[i])."""

    def wrong(guesses: Tokens, q: Array, p: Array, eos: int, rng: Generator) -> Tokens:
        tokens = speculative_accept(guesses, q, p, eos, rng)
        i = len(tokens) - 1
        if i == len(guesses) or tokens[i] == guesses[i]:
            return tokens
        return (*tokens[:i], int(rng.choice(p.shape[1], p=weights(p[i], q[i]))))

    return wrong


def inverting(guesses: Tokens, q: Array, p: Array, eos: int, rng: Generator) -> Tokens:
    for i, guess in enumerate(guesses):
        keep = min(1, q[i, guess] / p[i, guess])
        if rng.choice(2, p=[keep, 1 - keep]):
            uncovered = np.maximum(p[i] - q[i], 0)
            return (*guesses[:i], int(rng.choice(len(uncovered), p=uncovered / uncovered.sum())))
        if guess == eos:
            return guesses[: i + 1]
    return (*guesses, int(rng.choice(p.shape[1], p=p[-1])))


EXERCISE = Exercise(
    speculative_accept,
    aspects=[ordinary_inputs, edge_cases],
    mistakes=[
        Mistake(
            "inverts the ratio",
            "Which guesses should always be kept: those that the small model likes too much?",
            inverting,
        ),
        Mistake(
            "redraws from p, not from the residual",
            "The guesses that were kept have already supplied part of p.",
            redrawing_from(lambda p, q: p),
        ),
        Mistake(
            "takes a softmax of the residual",
            "The residual is already a mass. What does softmax do to its zeros?",
            redrawing_from(lambda p, q: softmax(np.maximum(p - q, 0))),
            redrawing_from(lambda p, q: softmax(p - q)),
        ),
        Mistake(
            "draws no bonus token",
            "Why does p have one more row than q?",
            lambda guesses, *others: speculative_accept(guesses, *others)[: len(guesses)],
        ),
        Mistake(
            "does not stop at EOS",
            "Nothing may follow EOS, whatever the small model guessed next.",
            lambda guesses, q, p, eos, rng: speculative_accept(guesses, q, p, -1, rng),
        ),
    ],
)
