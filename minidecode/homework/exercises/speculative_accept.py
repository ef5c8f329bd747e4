import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from minidecode.decoders.hypothesis import Stopping
from minidecode.decoders.speculative import speculate
from minidecode.homework.exercise import Exercise
from minidecode.homework.exercises.sample import choosing
from minidecode.homework.feedback import miscounts, shown
from minidecode.homework.inputs import Draws, Inputs, some_tokens
from minidecode.homework.observe import Observation
from minidecode.step import Array, Tokens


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


# No guess is kept with probability 0.5, which would hide a comparison that is reversed.
Q = np.array([[0.1, 0.8, 0.05, 0.05], [0.5, 0.1, 0.2, 0.2], [0.3, 0.3, 0.3, 0.1]])
P = np.array([[0.3, 0.48, 0.12, 0.1], [0.2, 0.1, 0.45, 0.25], [0.1, 0.2, 0.3, 0.4], [0, 0, 1, 0]])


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


KEPT = "the guess is kept"


def diagnose(
    seen: Observation,
    expected: dict[str, float],
    guesses: Tokens,
    q: Array,
    p: Array,
    eos: int,
    draws: Draws,
) -> str:
    """Find the shortest start of a result after which the next token is drawn wrongly."""
    results = [tuple(json.loads(result)) for result in expected]
    starts = {result[:length] for result in results for length in range(len(result) + 1)}
    for start in sorted(starts, key=lambda start: (len(start), start)):
        right, counts = what_follows(start, expected), what_follows(start, seen.answer or {})
        if not differ(counts, right):
            continue
        where = f"after the tokens {list(start)}" if start else "at the first token"
        lines = [f"It first departs {where}.", rule(start, guesses, q, p, eos)]
        i = len(start)
        if i < len(guesses) and start == guesses[:i] and eos not in guesses[: i + 1]:
            right, counts = (
                what_follows(start, each, guesses[i]) for each in (expected, seen.answer)
            )
            ratios = [p[j, x] / q[j, x] for j, x in enumerate(guesses[: i + 1])]
            lines += shared_uniform(counts, ratios)
        lines.append(f"What came next, as shares of the {counts.total():,} calls that got there:")
        for event in sorted(right | counts):
            share, observed = right[event] / right.total(), counts[event] / counts.total()
            if observed or share > 1e-9:
                lines.append(f"    {event}: expected {share:.3f}, observed {observed:.3f}")
        return "\n".join(lines)
    return ""


def differ(counts: Counter[str], weights: Mapping[str, float]) -> bool:
    shares = {event: weight / sum(weights.values()) for event, weight in weights.items()}
    return bool(miscounts(counts, shares, alpha=1e-9))


def what_follows(start: Tokens, results: dict[str, Any], guess: int | None = None) -> Counter[str]:
    """Among the results that begin with `start`, how much weight each next token has.

    A `guess` that is not `eos` was kept if more tokens follow it, and is a replacement if none do.
    """
    events: Counter[str] = Counter()
    for text, weight in results.items():
        result = tuple(json.loads(text))
        if result[: len(start)] != start:
            continue
        rest = result[len(start) :]
        if not rest:
            events["the result ends, with no token added"] += weight
        elif guess is None:
            events[f"token {rest[0]}"] += weight
        elif rest[0] == guess and len(rest) > 1:
            events[KEPT] += weight
        else:
            events[f"the guess is replaced by token {rest[0]}"] += weight
    return events


def shared_uniform(counts: Counter[str], ratios: list[float]) -> list[str]:
    """A hint, if the last guess is kept at the wrong rate, and at the rate that this would give."""
    kept = Counter(yes=counts[KEPT], no=counts.total() - counts[KEPT])
    right, shared = min(1, ratios[-1]), min(1, ratios[-1] / min([1, *ratios[:-1]]))
    if differ(+kept, {"yes": shared, "no": 1 - shared}):
        return []
    if not differ(+kept, {"yes": right, "no": 1 - right}):
        return []
    return [
        f"One uniform number for all guesses would keep this one with probability {shared:.3g}, as",
        "your code does. Each guess needs an independent number.",
    ]


def rule(start: Tokens, guesses: Tokens, q: Array, p: Array, eos: int) -> str:
    """What the task says must happen after some tokens."""
    i = len(start)
    if start != guesses[:i]:
        last = "the extra token" if i > len(guesses) else f"the replacement of guesses[{i - 1}]"
        return f"The last of those is {last}, so the result must stop there."
    if eos in start:
        return f"guesses[{i - 1}] was kept and is `eos`, so the result must stop there."
    if i == len(guesses):
        return f"Every guess was kept, so one more token must come from p[{i}] = {shown(p[i])}."
    x, residual = guesses[i], np.maximum(p[i] - q[i], 0)
    keep = f"min(1, p[{i}, {x}] / q[{i}, {x}]) = {min(1, p[i, x] / q[i, x]):.3g}"
    then = "it is `eos`, so add it to the result and stop" if x == eos else "add it and go on"
    return (
        f"The rule there:\n"
        f"    keep guesses[{i}] = {x} with probability {keep}: {then}\n"
        f"    or else draw in proportion to max(p[{i}] - q[{i}], 0) = {shown(residual)}, and stop"
    )


EXERCISE = Exercise(speculative_accept, aspects=[ordinary_inputs, edge_cases], diagnose=diagnose)
