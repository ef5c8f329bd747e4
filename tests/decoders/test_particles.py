"""Sequential Monte Carlo, proved on toy models by walking every branch."""

import math
from itertools import pairwise

import numpy as np
import pytest

import minidecode
from minidecode.decoders.constraints import constrain
from minidecode.decoders.hypothesis import Stopping, answer
from minidecode.decoders.particles import sequential_monte_carlo
from minidecode.decoders.sampling import sample, seeded
from minidecode.models.table import Table
from minidecode.step import DeadEnd, softmax
from minidecode.testing import (
    ToyModel,
    decoder_distribution,
    sequence_distribution,
    total_variation,
)

FRANCE = Table(
    {
        "": {"the": 0.6, "Paris": 0.3, "nice": 0.1},
        "the": {"capital": 0.95, "moon": 0.05},
        "Paris": {".": 0.9, "again": 0.1},
    }
)
TOY = Table(
    {
        "": {"a": 0.3, "b": 0.6, ".": 0.1},
        "a": {"a": 0.9, ".": 0.1},
        "b": {"a": 0.02, "b": 0.98},
        "a a": {"b": 0.5, ".": 0.5},
    }
)


def only(table, *sentences):
    paths = [table.encode(sentence) for sentence in sentences]
    return constrain(lambda _, out: [p[len(out)] for p in paths if p[: len(out)] == out])


def without_b_b(scores, hypotheses):
    """A rule that a particle can run into, with no way on."""
    dead = np.array([[h.tokens == TOY.encode("b")] for h in hypotheses])
    return np.where(dead, -np.inf, scores)


def favour_a(scores, hypotheses):
    return scores + np.log([1, 3, 1])


def truth(table, factor):
    """Each sequence's probability times its factor, and their sum."""
    whole = sequence_distribution(table, (), Stopping(4, table.eos))
    weights = {tokens: p * factor(table.decode(tokens)) for tokens, p in whole.items()}
    return weights, sum(weights.values())


CASES = {
    "a mask": (
        FRANCE,
        only(FRANCE, "Paris .", "the moon ."),
        {"Paris .", "the moon ."}.__contains__,
    ),
    "resampling": (TOY, only(TOY, "a a .", "b a ."), {"a a .", "b a ."}.__contains__),
    "a dead end": (TOY, without_b_b, lambda text: not text.startswith("b")),
    "a bonus": (TOY, favour_a, lambda text: 3 ** text.count("a")),
}


def outcomes(table, adjust, size):
    """The exact distribution of (the result, the estimate, how often it resampled)."""

    def run(choose):
        stopping = Stopping(4, table.eos)
        try:
            *_, last = sequential_monte_carlo(table, (), stopping, choose, size, adjust)
        except DeadEnd:
            return None, 0.0, 0
        estimate = math.exp(last.notes["constraint_logprob"])
        return last.finished[0].tokens, estimate, last.notes["resamplings"]

    return decoder_distribution(run, limit=100_000)


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("case", CASES)
def test_the_estimate_is_unbiased_and_so_is_each_weighted_result(case, size):
    table, adjust, factor = CASES[case]
    weights, total = truth(table, factor)
    found = outcomes(table, adjust, size)
    assert sum(p * estimate for (_, estimate, _), p in found.items()) == pytest.approx(total)
    for tokens, weight in weights.items():
        mean = sum(p * estimate for (own, estimate, _), p in found.items() if own == tokens)
        assert mean == pytest.approx(weight, abs=1e-12)
    if (case, size) == ("resampling", 3):
        assert any(resamplings for _, _, resamplings in found)


@pytest.mark.parametrize("case", ["a mask", "resampling"])
def test_the_distance_from_the_conditional_falls_from_that_of_masking(case):
    table, adjust, factor = CASES[case]
    weights, total = truth(table, factor)
    conditional = {tokens: weight / total for tokens, weight in weights.items()}
    stopping = Stopping(4, table.eos)
    masked = decoder_distribution(lambda choose: sample(table, (), stopping, choose, adjust))
    distances = []
    for size in range(1, 5):
        drawn = decoder_distribution(
            lambda choose, n=size: sequential_monte_carlo(table, (), stopping, choose, n, adjust)
        )
        distances.append(total_variation(drawn, conditional))
    assert distances[0] == pytest.approx(total_variation(masked, conditional))
    assert all(later < 0.9 * earlier for earlier, later in pairwise(distances))


def test_many_particles_are_close_to_the_conditional():
    table, adjust, _ = CASES["a mask"]
    decoder = sequential_monte_carlo(table, (), Stopping(4, (0,)), seeded(0), 1000, adjust, 5000)
    results = [table.decode(h.tokens) for h in answer(decoder)]
    assert results.count("Paris .") / 5000 == pytest.approx(0.27 / (0.27 + 0.03), abs=0.03)


def test_with_no_rule_the_particles_are_plain_samples():
    toy, stopping = ToyModel(), Stopping(2, [0])
    drawn = decoder_distribution(
        lambda choose: sequential_monte_carlo(toy, (), stopping, choose, 2)
    )
    assert total_variation(drawn, sequence_distribution(toy, (), stopping)) < 1e-9
    *_, last = sequential_monte_carlo(toy, (), stopping, seeded(0), 7)
    notes = {"constraint_logprob": 0, "effective_sample_size": 7, "resamplings": 0}
    assert last.notes == pytest.approx(notes, abs=1e-6)


def test_a_filter_counts_by_what_it_cuts_from_the_tempered_distribution(tiny):
    [cut] = tiny.generate("ab", 1, particles=3, top_k=2, temperature=0.5)
    tempered = softmax(tiny.step()([tiny.encode("ab")])[0] / 0.5)
    kept = np.log(np.sort(tempered)[-2:].sum())
    assert cut.notes["constraint_logprob"] == pytest.approx(kept, abs=1e-4)


def test_a_dead_particle_does_not_trouble_the_filters(tiny):
    def allowed(prompt, output):
        return {(): [5, 6], (5,): [7]}.get(output, [])

    settings = {"temperature": 50, "top_p": 0.99, "num_return_sequences": 20, "seed": 0}
    results = tiny.generate("ab", 2, particles=16, allowed_tokens=allowed, **settings)
    assert [c.tokens for c in results] == [(5, 7)] * 20
    with pytest.raises(DeadEnd, match=r"every particle .* allowed_tokens"):
        tiny.generate("ab", 3, particles=16, allowed_tokens=allowed)


def test_a_batch_gives_what_one_at_a_time_gives(folder):

    settings = {"particles": 5, "top_k": 3, "num_return_sequences": 3, "seed": 0}
    default, plain = (
        [c.tokens for c in minidecode.load(folder, fast=fast).generate(["a", "bc"], 9, **settings)]
        for fast in (True, False)
    )
    assert default == plain and len(default) == 6
