"""The inputs for each exercise, smallest first: a few that expose known mistakes, then random ones.

None depends on rounding or on a tie-break, so right solutions cannot differ on them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from minidecode import filters
from minidecode.homework.exercises import filtering
from minidecode.homework.mistakes import EXPONENTIATES, OVERWRITES, Function, mutants
from minidecode.homework.standins import SWEEP, Draws, Suspect, Toy
from minidecode.step import Array, Tokens
from minidecode.testing import ToyModel

Probe = tuple[Any, ...]  # a solution's arguments
Probes = Iterator[Probe]
SIZES = [2, 3, 3, 4, 4, 5, 5, 6, 8, 8, 12, 12, 30]


def softmax(rng: Generator) -> Probes:
    yield from [(_row(rng, size),) for size in (1, 2, 3, 30)]
    yield from [(np.array(row),) for row in ([0, -np.inf], [1000.0, 999], [-1000.0, -999])]
    yield from [(_normal(rng, *shape),) for shape in [(2, 3), (1, 2), (3, 3), (4, 2)]]
    yield (np.array([[1000.0, 999, 998], [-1000, -998, -np.inf]]),)


def temperature(rng: Generator) -> Probes:
    yield from [(_row(rng, size), t) for size, t in [(2, 0.5), (2, 2.0), (3, 1.0), (3, 0.0)]]
    yield np.array([1, -np.inf, 2]), 0.5
    yield np.array([20, 19], dtype=np.float32), 1e-38
    yield from [(_row(rng, size), round(rng.uniform(0.3, 3), 2)) for size in SIZES]


def top_k(rng: Generator) -> Probes:
    yield from [(np.array([-2.0, -1.0]), 1), (np.array([2.0, 1.0, 3.0, 0.0]), 2)]
    yield from [(np.array([2.0, 1.0, 1.0, 0.0]), 2), (np.array([1, 0, -np.inf]), 2)]
    yield from [(_row(rng, size), int(rng.integers(1, size))) for size in SIZES]
    yield _row(rng, 3), 3


def top_p(rng: Generator) -> Probes:
    yield from [(np.array([1.0, 0.0]), p) for p in (0.9, 0.5, 0.0)]
    yield from [(np.array([0.0, -40.0]), 1.0), (np.array([1, 0, -np.inf]), 0.9)]
    yield from [(np.array([2.0, 1.0, 1.0, 0.0]), 0.6), (np.array([2.0, 1.0, 3.0, 0.0]), 0.8)]
    yield from _clear_of_edges(filters.top_p, rng)


def min_p(rng: Generator) -> Probes:
    yield from [(np.array([1.0, 0.0]), p) for p in (0.3, 0.9, 0.0, 1.0)]
    yield np.array([-1, -np.inf, -2, -4]), 0.2
    yield from _clear_of_edges(filters.min_p, rng)


def debug_typical(rng: Generator) -> Probes:
    yield np.array([1.0, 0.0, 1.5]), 0.2
    yield from _clear_of_edges(filters.typical, rng)


def test_top_p(rng: Generator) -> Probes:
    def overwrites(logits: Array, p: float) -> Array:
        logits[:] = filters.top_p(logits, p)
        return logits

    suspects = [Suspect(wrong, mistake.name) for [mistake], wrong in mutants(filtering.top_p)]
    suspects += [Suspect(overwrites, OVERWRITES.name), Suspect(filtering.top_p)]
    suspects += [Suspect(lambda x, p: filtering.softmax(filters.top_p(x, p)), EXPONENTIATES.name)]
    suspects += [Suspect(filters.top_p), Suspect(lambda x, p: filters.top_p(x[::-1], p)[::-1])]
    yield from [(suspects[i],) for i in rng.permutation(len(suspects))]


def repetition_penalty(rng: Generator) -> Probes:
    yield from [(np.array([2.0, -2.0, 1.0]), seen, 2.0) for seen in [(0,), (1,), (0, 0), ()]]
    for size in SIZES:
        yield _row(rng, size), _tokens(rng, size, size), round(rng.uniform(1, 1.5), 2)


def no_repeat_ngram(rng: Generator) -> Probes:
    histories = [((1,), 1), ((0, 1, 0), 2), ((2, 2), 2), ((), 1), ((), 2), ((1, 1), 4)]
    histories += [(_tokens(rng, 3, length), n) for length in (3, 6, 12, 40) for n in (1, 2, 3, 4)]
    yield from [(_row(rng, 4), tokens, n) for tokens, n in histories]


def inverse_cdf(rng: Generator) -> Probes:
    yield np.array([0.25, 0.75]), SWEEP
    for probs in [0, 1.0, 0], [0.5, 0, 0.5], [0.999998], [0.999998, 0], [0, 0.999998]:
        yield from [(np.array(probs), u) for u in (0.0, 0.5, 0.999999)]
    for size in 3, 5, 12:
        yield rng.multinomial(100, rng.dirichlet(np.ones(size))) / 100, SWEEP


def gumbel_max(rng: Generator) -> Probes:
    yield np.array([1, -np.inf, 0]), _draws(rng, 4000)
    yield np.array([2.0, 0, 0, 0, 0, 0]), _draws(rng, 8000)
    yield _row(rng, 5) / 2, _draws(rng, 8000)


def greedy(rng: Generator) -> Probes:
    for most in (1, 2, 3, 5, 8) * 4:
        yield _toy(rng), _tokens(rng, 4, 1 + most % 3), most, int(rng.integers(4))


def sample(rng: Generator) -> Probes:
    yield Toy(ToyModel(3)), (1,), 1, 0, _draws(rng, 1000)
    yield Toy(ToyModel(3, seed=1, forbidden=0.2)), (1,), 2, 0, _draws(rng, 3000)
    yield _toy(rng, 3), (1, 2), 3, 2, _draws(rng, 2000)


def score(rng: Generator) -> Probes:
    for prompt, length in (1, 1), (2, 1), (1, 2), (2, 2), (3, 5), (5, 3):
        yield _toy(rng), _tokens(rng, 4, prompt), _tokens(rng, 4, length)


def beam_search(rng: Generator) -> Probes:
    yield Toy(ToyModel(3)), (1,), 1, 0, 2
    yield Toy(ToyModel(3, forbidden=1)), (1,), 1, 0, 2
    for most, width in sorted([(2, 1), (2, 2), (3, 2), (4, 3), (6, 2), (8, 3)] * 20):
        size = int(rng.integers(3, 5))
        yield _toy(rng, size), _tokens(rng, size, 2), most, int(rng.integers(size)), width


def length_penalty(rng: Generator) -> Probes:
    yield from [(*probe, [1.0, 0.5, 2.0, 0.0][i % 4]) for i, probe in enumerate(beam_search(rng))]
    yield Toy(ToyModel(3)), (1,), 100, 0, 2, 0.0


def speculative_accept(rng: Generator) -> Probes:
    q = np.array([[0.1, 0.8, 0.05, 0.05], [0.5, 0.1, 0.2, 0.2], [0.3, 0.3, 0.3, 0.1]])
    p = np.array([[0.3, 0.4, 0.2, 0.1], [0.25, 0.1, 0.6, 0.05], [0.1, 0.2, 0.3, 0.4], [0, 0, 1, 0]])
    yield (1,), q[:1], p[:2], 0, _draws(rng, 4000)
    yield (2, 0, 1), q, p, 0, _draws(rng, 3000)
    tables = rng.multinomial(16, [0.25] * 4, size=7) / 20 + 0.05
    yield _tokens(rng, 3, 3), tables[:3].round(2), tables[3:].round(2), 3, _draws(rng, 4000)


def gru_step(rng: Generator) -> Probes:
    for d, w in (1, 1), (2, 1), (3, 2), (4, 5):
        yield tuple(_normal(rng, *s) for s in [[d], [w], [d, 3 * w], [w, 3 * w], [3 * w], [3 * w]])


def causal_attention(rng: Generator) -> Probes:
    for n, s, d in (1, 1, 1), (2, 2, 1), (1, 2, 1), (2, 2, 2), (2, 3, 4), (5, 5, 3), (3, 7, 8):
        yield _normal(rng, n, d), _normal(rng, s, d), _normal(rng, s, d)


def rope(rng: Generator) -> Probes:
    for positions, d in ([0], 2), ([1], 2), ([0, 1], 4), ([3, 4, 5], 6), ([40, 7, 7], 8):
        yield _normal(rng, len(positions), d), np.array(positions), 0.5 ** np.arange(d // 2)


def grouped_query_attention(rng: Generator) -> Probes:
    for h, g, n, s, d in (2, 1, 2, 2, 1), (4, 2, 1, 1, 1), (2, 2, 1, 2, 2), (6, 2, 3, 5, 4):
        yield _normal(rng, h, n, d), _normal(rng, g, s, d), _normal(rng, g, s, d)


def kv_cache(rng: Generator) -> Probes:
    yield ([(7, 8)],)
    for then in (7, 8, 9), (7, 8, 9, 6), (7, 8), (7,), (7, 9, 6), (9, 8, 7):
        yield ([(7, 8), then],)
    yield from [([_tokens(rng, 2, n) for n in rng.integers(1, 7, size=6)],) for _ in range(6)]


def _row(rng: Generator, size: int) -> Array:
    """Logits that are short to print, and all different."""
    return rng.choice(np.arange(-30, 30), size, replace=False) / 10


def _normal(rng: Generator, *shape: int) -> Array:
    return rng.normal(size=shape).round(2)


def _tokens(rng: Generator, vocab_size: int, length: int) -> Tokens:
    return tuple(rng.integers(vocab_size, size=length).tolist())


def _toy(rng: Generator, vocab_size: int = 4) -> Toy:
    return Toy(ToyModel(vocab_size, int(rng.integers(10**6))))


def _draws(rng: Generator, count: int) -> Draws:
    return Draws(count, int(rng.integers(2**62)))


def _clear_of_edges(keep: Function, rng: Generator) -> Probes:
    """Random logits and a p, where moving p a little would change nothing."""
    for size in SIZES:
        logits, p = _row(rng, size), round(rng.uniform(0.05, 0.95), 2)
        if np.array_equal(keep(logits, p - 1e-3), keep(logits, p + 1e-3)):
            yield logits, p
