"""Measure the audit: how many tokens it needs to catch a fault, and how often it is wrong.

Prints the tables of docs/audit.md. The engine under test is minidecode's own `generate`.
"""

import argparse
import math

import numpy as np
from measure_power import table

import minidecode
from minidecode.testing import audit_outputs, tiny_model

PROMPTS = [
    *("Once upon a time", "The weather today is", "My plan is", "Researchers have shown that"),
    *("Here is a recipe for", "The history of", "She opened the door and", "In this lesson, we"),
    *("The best way to", "According to the report,", "Dear neighbours,", "def main():"),
]
# The engine's real settings, and how many outputs of what length each run gets.
FAULTS = {
    "A hidden top-k 50": ({"top_k": 50}, 6, 50),
    "A hidden min-p 0.05": ({"min_p": 0.05}, 4, 50),
    "A repetition penalty of 1.1": ({"repetition_penalty": 1.1}, 4, 100),
    "A temperature of 0.9": ({"temperature": 0.9}, 15, 100),
}


def runs_of(model, prompts, runs, outputs, length, settings):
    """The outputs for each run. They are drawn together, but each from its own random stream."""
    chosen = np.random.default_rng(0).choice(prompts, runs * outputs).tolist()
    results = model.generate(chosen, length, do_sample=True, seed=0, **settings)
    pairs = [(prompt, result.tokens) for prompt, result in zip(chosen, results)]
    return [pairs[start : start + outputs] for start in range(0, len(pairs), outputs)]


def power(model, runs):
    rows = []
    for name, (settings, outputs, length) in FAULTS.items():
        drawn = runs_of(model, PROMPTS, runs, outputs, length, settings)
        reports = [audit_outputs(model, each) for each in drawn]
        needed = sorted(math.inf if report.passed else report.tokens for report in reports)
        fewest, median, most = (
            f"over {outputs * length:,}" if tokens == math.inf else f"{tokens:,.0f}"
            for tokens in (needed[0], np.median(needed), needed[-1])
        )
        named = sum(report.best_fit == settings for report in reports)
        rows.append([name, median, fewest, most, f"{named} of {runs}", f"{outputs * length:,}"])
    table(["Fault", "Median tokens", "Fewest", "Most", "Named exactly", "Tokens given"], rows)


def false_alarms(model, runs):
    """A run fails at a given alpha if its evidence ever reaches 1 / alpha."""
    claim, alphas, rows = {"temperature": 0.8, "top_p": 0.9}, (0.5, 0.2, 0.05), []
    cases = [(model, PROMPTS, runs * 4, 1), (tiny_model(50), ["w1", "w2 w3"], runs * 20, 4)]
    for engine, prompts, count, outputs in cases:
        drawn = runs_of(engine, prompts, count, outputs, 50, claim)
        # The smallest allowance, because a larger one can only make false alarms rarer.
        reports = [audit_outputs(engine, each, rounding=1e-6, **claim) for each in drawn]
        peaks = np.array([report.log_evidence.max() for report in reports])
        tokens = np.mean([report.tokens for report in reports])
        shares = [f"{np.mean(peaks >= -math.log(alpha)):.1%}" for alpha in alphas]
        rows.append([f"{engine.name}: {count} runs of about {tokens:.0f} tokens", *shares])
    table(["Correct engine", *(f"alpha {alpha}" for alpha in alphas)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=minidecode.model.DEFAULT_MODEL)
    parser.add_argument("--runs", type=int, default=25, help="runs for each fault")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    loaded = minidecode.load(arguments.model)
    power(loaded, arguments.runs)
    false_alarms(loaded, arguments.runs)
