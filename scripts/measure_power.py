"""Measure `minidecode.testing`: its false alarms, and its power against wrong samplers.

Prints the figures of docs/testing.md. Counts are drawn straight from a multinomial, which is how
the counts of any sampler with those probabilities are distributed.
"""

import argparse

import numpy as np

from minidecode import filters
from minidecode.step import softmax
from minidecode.testing import Mismatch, assert_counts_match

LARGE = 49_152


def zipf(size):
    return -np.log(np.arange(1.0, size + 1))


def failure_rate(actual, expected, draws, trials, alpha=1e-9):
    failures, rng = 0, np.random.default_rng(0)
    actual, expected = softmax(actual), softmax(expected)
    for _ in range(trials):
        try:
            assert_counts_match(rng.multinomial(draws, actual), expected, alpha=alpha)
        except Mismatch:
            failures += 1
    return f"{failures / trials:.1%}"


def table(header, rows):
    for cells in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(cells), "|")
    print()


def false_alarms(trials):
    cases = {
        "A fair coin": np.zeros(2),
        "16 Zipf tokens": zipf(16),
        "1,000 Zipf tokens": zipf(1000),
    }
    columns = [(draws, alpha) for alpha in (0.5, 0.05) for draws in (200, 20_000)]
    table(
        ["Correct sampler", *(f"alpha {alpha}, {draws:,} draws" for draws, alpha in columns)],
        [
            [name, *(failure_rate(x, x, draws, trials, alpha) for draws, alpha in columns)]
            for name, x in cases.items()
        ],
    )


def power(trials):
    small, large = zipf(16), zipf(LARGE)
    mixed = np.random.default_rng(0).permutation(large)  # so that ids say nothing about ranks
    cases = {
        "Temperature 10% too high": (small / 1.1, small),
        "Temperature 5% too high": (small / 1.05, small),
        "Temperature 2% too high": (small / 1.02, small),
        "Top-k 5 keeps 6": (filters.top_k(small, 6), filters.top_k(small, 5)),
        "Top-p 0.9 drops the token that crosses p": (
            filters.top_k(small, np.isfinite(filters.top_p(small, 0.9)).sum() - 1),
            filters.top_p(small, 0.9),
        ),
        "Temperature 2% too high, 49,152 tokens": (large / 1.02, large),
        "The last 1% of the mass is lost, 49,152 tokens": (filters.top_p(large, 0.99), large),
        "The last 1,000 ids are lost, 49,152 tokens": (
            filters.ban(mixed, range(LARGE - 1000, LARGE)),
            mixed,
        ),
    }
    sizes = (2000, 20_000, 200_000)
    table(
        ["Wrong sampler", *(f"{draws:,} draws" for draws in sizes)],
        [
            [name, *(failure_rate(*pair, draws, trials) for draws in sizes)]
            for name, pair in cases.items()
        ],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200, help="runs for each cell of a table")
    trials = parser.parse_args().trials
    if trials < 1:
        parser.error("--trials must be at least 1")
    false_alarms(trials)
    power(trials)
