"""The frames of particles hold the numbers of the decoder's records."""

import io
import math
from collections import Counter

import numpy as np
import pytest

from minidecode import show
from minidecode.decoders.constraints import constrain
from minidecode.decoders.hypothesis import Stopping
from minidecode.decoders.particles import sequential_monte_carlo
from minidecode.decoders.sampling import seeded
from minidecode.models.table import Table
from minidecode.testing import tiny_model

TOY = Table(
    {
        "": {"the": 0.5, "Paris": 0.2, "a": 0.1, ".": 0.1, "nice": 0.1},
        "the": {"capital": 0.95, "moon": 0.05},
        "Paris": {".": 0.9, "again": 0.1},
    }
)
ALLOWED = {"": "the Paris a .", "the": "moon", "Paris": ".", "the moon": ".", "a": "moon"}
FACTORS = {"(prompt)": 0.9, "the": 0.05, "Paris": 0.9, "the moon": 1, "a": 0}


def decoded(seed, size=32):
    rule = constrain(lambda prompt, output: TOY.encode(ALLOWED[TOY.decode(output)]))
    stopping = Stopping(5, TOY.eos)
    records = list(sequential_monte_carlo(TOY, (), stopping, seeded(seed), size, rule, count=5))
    return records, show.replay_records(records, TOY)


@pytest.mark.parametrize("seed", range(20))
def test_each_row_has_its_count_factor_weight_share_and_fate(seed):
    records, replay = decoded(seed)
    resamplings = 0
    for record, frame in zip(records, replay.frames[:-1], strict=True):
        resampled = record.notes["resamplings"] > resamplings
        resamplings = record.notes["resamplings"]
        total = 32 * math.exp(record.notes["constraint_logprob"])
        copies, squares = Counter(h.tokens for h in (*record.live, *record.finished)), 0
        for (count, after, factor, _, weight, share, fate), h in zip(frame.rows, frame.links):
            assert not factor or float(factor) == FACTORS[after]
            assert (fate == "✕ dead end") == (after == "a")
            assert float(share) == pytest.approx(int(count) * float(weight) / total, abs=0.01)
            squares += float(share) ** 2 / int(count)
            if resampled and record.live and after != "a":
                assert f": {copies[h.tokens]} cop" in fate or fate == "✕ dropped"
                assert (fate == "✕ dropped") == (h.tokens not in copies)
        effective = record.notes["effective_sample_size"]
        assert 1 / squares == pytest.approx(effective, rel=0.01)
        assert f"size is {effective:.1f} of 32" in frame.notes[-1]
        assert ("no resampling" not in frame.notes[-1]) == resampled
    assert sum(int(row[0]) for row in replay.frames[1].rows) == 32

    draws = Counter(TOY.decode(h.tokens) for h in records[-1].finished)
    final = replay.frames[-1].rows
    assert {row[0]: row[-1] for row in final if "✓" in row[-1]} == {
        text: f"✓ drawn {count}×" for text, count in draws.items()
    }
    assert sum(float(row[2]) for row in final) == pytest.approx(1, abs=0.002)
    assert replay.winner is None and "score" not in replay.steps()[-1]["columns"]


def test_the_drawing_counts_particles_and_their_copies():
    records, replay = decoded(seed=0, size=200)
    moon = TOY.encode("the moon")
    weighted = [h for h in records[1].children if h.tokens == moon]
    share = sum(math.exp(h.score - records[1].notes["constraint_logprob"]) for h in weighted) / 200
    copies = sum(h.tokens == moon for h in records[1].live)
    assert 0 < copies < len(weighted)
    assert f">{len(weighted)}× {share:.0%} → {copies}<" in replay.svg()


def test_a_run_names_its_filter_and_shows_weights_too_small_for_a_float():
    model, printed = tiny_model(12), io.StringIO()
    settings = {"particles": 4, "top_k": 11, "seed": 0, "min_new_tokens": 3}
    run = model.start("w1", 3, adjust=[lambda scores, prompt, output: scores - 400], **settings)
    show.explain(run, printed)
    exponent = math.floor(run.completions()[0].notes["constraint_logprob"] / np.log(10))
    [line] = [line for line in printed.getvalue().splitlines() if "The mean weight" in line]
    assert exponent < -400 and f"e{exponent}." in line
    replay = show.replay(model, "w1", 3, **settings | {"top_k": 2})
    assert "top_k removed" in replay.frames[0].notes[2] and replay.greedy is None
    assert replay.title == "Sequential Monte Carlo"
