"""Measure the audit: how many tokens it needs to catch a fault, and how often it is wrong.

Prints the tables of docs/audit.md. The engine under test is minidecode's own `generate`.
"""

import argparse
import math

import numpy as np
from measure_power import table

import minidecode
from minidecode.step import softmax
from minidecode.testing import audit_outputs, tiny_model
from minidecode.testing.audit.rivals import OFF

PROMPTS = [
    *("Once upon a time", "The weather today is", "My plan is", "Researchers have shown that"),
    *("Here is a recipe for", "The history of", "She opened the door and", "In this lesson, we"),
    *("The best way to", "According to the report,", "Dear neighbours,", "def main():"),
]


def lose_upper_half(logits):
    """What a server does if it drops one of two shards of the vocabulary."""
    logits[..., logits.shape[-1] // 2 :] = -np.inf
    return logits


def add_stray_tokens(logits):
    """Draw one token in 10 from the whole vocabulary, evenly."""
    return np.log(0.9 * softmax(logits) + 0.1 / logits.shape[-1])


# The engine's real settings, and how many outputs of what length each run gets.
FAULTS = {
    "A hidden top-k 50": ({"top_k": 50}, 6, 50),
    "A hidden min-p 0.05": ({"min_p": 0.05}, 4, 50),
    "A repetition penalty of 1.1": ({"repetition_penalty": 1.1}, 4, 100),
    "A temperature of 0.9": ({"temperature": 0.9}, 15, 100),
    "A typical-p of 0.5": ({"typical_p": 0.5}, 4, 50),
    "A frequency penalty of 1": ({"frequency_penalty": 1}, 6, 100),
    "A bias of 4 on one token": ({"logit_bias": {" the": 4}}, 6, 50),
    "Half of the ids lost": ({"filters": [lose_upper_half]}, 20, 50),
    "Stray tokens, one in 10": ({"filters": [add_stray_tokens]}, 8, 50),
}


def runs_of(model, prompts, runs, outputs, length, settings):
    """The outputs for each run. They are drawn together, but each from its own random stream."""
    chosen = np.random.default_rng(0).choice(prompts, runs * outputs).tolist()
    results = model.generate(chosen, length, do_sample=True, seed=0, **settings)
    pairs = [(prompt, result.tokens) for prompt, result in zip(chosen, results)]
    return [pairs[start : start + outputs] for start in range(0, len(pairs), outputs)]


def faulty_runs(model, other, runs):
    """Each fault's name, the outputs of its runs, the real settings, and any suspect."""
    for name, (settings, outputs, length) in FAULTS.items():
        yield name, runs_of(model, PROMPTS, runs, outputs, length, settings), settings, None
    twice = [2 * outputs for outputs in runs_of(model, PROMPTS, runs, 2, 50, {})]
    yield "Each seed used twice", twice, None, None
    yield "Another model, as `--suspect`", runs_of(other, PROMPTS, runs, 4, 50, {}), None, other


def power(model, other, runs):
    rows = []
    for name, drawn, settings, suspect in faulty_runs(model, other, runs):
        reports = [audit_outputs(model, each, suspect=suspect) for each in drawn]
        needed = np.median([math.inf if report.passed else report.tokens for report in reports])
        given = np.mean([sum(len(tokens) for _, tokens in each) for each in drawn])
        caught = sum(not report.passed for report in reports)
        is_listed = settings and set(settings) <= set(OFF)
        named = sum(report.best_fit == settings for report in reports) if is_listed else ""
        rows.append([name, f"{given:,.0f}", f"{caught}", f"{needed:,.0f}", f"{named}"])
    table(["Fault", "Tokens given", "Runs failed", "Median tokens", "Named exactly"], rows)


def false_alarms(model, runs):
    """A run fails at a given alpha if its evidence ever reaches 1 / alpha."""
    claim, alphas, rows = {"temperature": 0.8, "top_p": 0.9}, (0.5, 0.2, 0.05), []
    cases = [(model, PROMPTS, runs * 10, 1), (tiny_model(50), ["w1", "w2 w3"], runs * 20, 4)]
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
    parser.add_argument("--other", default=minidecode.model.CHAT_MODEL, help="a similar model")
    parser.add_argument("--runs", type=int, default=10, help="runs for each fault")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    loaded = minidecode.load(arguments.model)
    power(loaded, minidecode.load(arguments.other), arguments.runs)
    false_alarms(loaded, arguments.runs)
