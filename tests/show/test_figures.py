"""Each figure draws the numbers that it was given."""

import io

import numpy as np
import pytest

import minidecode
from minidecode import filters
from minidecode.models.table import Table
from minidecode.testing import Mismatch, assert_counts_match, tiny_model

pytest.importorskip("matplotlib")

from minidecode.show import figures


def rendered(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure.axes


def texts(labels):
    return [label.get_text() for label in labels]


def test_filtering_shows_before_and_after_and_keeps_dollars_as_text():
    toy = Table({"": {"c": 0.2, r"$\nonsense$": 0.5, "b": 0.3}})
    chosen = {"top $^$ 2": lambda logits: filters.top_k(logits, 2)}
    [panel] = rendered(figures.filtering(toy([()])[0], chosen, toy))
    assert [bar.get_width() for bar in panel.patches] == pytest.approx(
        [0.5, 0.3, 0.2, 0.625, 0.375, 0]
    )
    assert texts(panel.get_yticklabels()) == [r"$\nonsense$", "b", "c"]
    assert panel.get_title().endswith("keeps 2 of 4")
    with pytest.raises(ValueError, match="one row"):
        figures.filtering(toy([()]), chosen, toy)


def test_token_probabilities_has_a_panel_for_each_output():
    model = tiny_model(12)
    outputs = model.generate("w1", 8, do_sample=True, num_return_sequences=2, seed=0)
    panels = rendered(figures.token_probabilities(dict(zip("ab", outputs)), model))
    for panel, output in zip(panels, outputs, strict=True):
        heights = [bar.get_height() for bar in panel.patches]
        assert np.log(heights).sum() == pytest.approx(output.logprob)


def test_attention_has_a_row_for_each_output_token_and_a_column_for_each_source_token():
    model, prompt = minidecode.load("shakespeare"), "Where is my father?"
    [output] = model.generate(prompt)
    panel = rendered(figures.attention(model, prompt, output))[0]
    weights = np.asarray(panel.images[0].get_array())
    assert weights.shape == (len(output.tokens), len(model.encode(prompt)))
    assert weights.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert "".join(texts(panel.get_xticklabels())) == "␣Where␣is␣my␣father?<eom>"
    with pytest.raises(ValueError, match="not an RNN"):
        figures.attention(tiny_model(), "w1", output)


def test_counts_marks_failures_outside_their_bands():
    with pytest.raises(Mismatch) as caught:
        assert_counts_match([5600, 2400, 1999, 1], [0.5, 0.3, 0.2, 0])
    report = caught.value.report
    left, right = rendered(figures.counts(report))
    bands = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in left.patches]
    assert bands == [(event.low, event.high) for event in report.events]
    assert list(left.lines[2].get_xdata()) == [event.observed for event in report.failures]
    assert abs(right.lines[1].get_xdata()).max() <= 1 < abs(right.lines[2].get_xdata()).min()
