"""Each figure draws the numbers that it was given."""

import io

import numpy as np
import pytest

import minidecode
from minidecode import filters
from minidecode.comparing import compare
from minidecode.models.table import Table
from minidecode.step import softmax
from minidecode.testing import Mismatch, assert_counts_match, tiny_model

pytest.importorskip("matplotlib")

from minidecode.show import figures
from minidecode.show.figures.common import token_names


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
    with pytest.raises(ValueError, match="give an output"):
        figures.attention(model, prompt)


def test_attention_draws_the_mean_of_t5s_cross_attention(tiny_t5):
    [output] = tiny_t5.generate("a b a", 4, min_new_tokens=4)
    prefix = tiny_t5.encode("a b a")
    weights = tiny_t5.checkpoint.cross_attention(prefix + output.tokens)
    assert weights.shape == (2, 3, 4, len(prefix) - 1)  # the start token is no part of the source
    for how, expected in [
        ({}, weights.mean(axis=(0, 1))),
        ({"layer": 1, "heads": [2]}, weights[1, 2]),
        ({"heads": [0, 1]}, weights[:, :2].mean(axis=(0, 1))),
    ]:
        panel = rendered(figures.attention(tiny_t5, "a b a", output, **how))[0]
        np.testing.assert_allclose(panel.images[0].get_array(), expected, atol=1e-6)
    assert texts(panel.get_xticklabels()) == token_names(tiny_t5, prefix[:-1])
    assert texts(panel.get_yticklabels()) == token_names(tiny_t5, output.tokens)
    with pytest.raises(ValueError, match="from 0 to 1"):
        figures.attention(tiny_t5, "a b a", output, layer=2)


def test_the_other_figures_take_t5_or_say_why_not(tiny_t5):
    [output] = tiny_t5.generate("a b", 4)
    [panel] = rendered(figures.token_probabilities({"greedy": output}, tiny_t5))
    assert np.log([bar.get_height() for bar in panel.patches]).sum() == pytest.approx(
        output.logprob
    )
    logits = tiny_t5.step()([tiny_t5.encode("a b")])[0]
    [panel] = rendered(figures.filtering(logits, {"all": lambda z: z}, tiny_t5))
    assert texts(panel.get_yticklabels())[:1] == token_names(tiny_t5, output.tokens[:1])
    with pytest.raises(ValueError, match="continues its prompt"):
        figures.logit_lens(tiny_t5, "a b")


def test_attention_has_a_panel_for_each_head_of_a_transformers_layer():
    model = tiny_model(depth=2)
    weights = model.trace("w1 w3 w2").attention
    for how, expected in [
        ({}, weights[0]),
        ({"layer": 1, "heads": [4, 0, 2]}, weights[1, [4, 0, 2]]),
    ]:
        panels = rendered(figures.attention(model, "w1 w3 w2", **how))
        drawn = [image.get_array() for panel in panels for image in panel.images]
        np.testing.assert_array_equal(drawn, expected)
        assert texts(panels[0].get_yticklabels()) == ["␣w1", "␣w3", "␣w2"]
    assert panels[0].get_title() == "layer 1, head 4"
    for wrong in [{"layer": 2}, {"layer": -1}, {"heads": [6]}, {"heads": []}, {"heads": 1}]:
        with pytest.raises(ValueError, match="from 0 to"):
            figures.attention(model, "w1", **wrong)


@pytest.mark.parametrize(("prompt", "healing"), [("a$ ", None), ("a$ ", False), ("a$b", True)])
def test_attention_over_an_output_shows_the_tokens_that_the_model_read(tiny, prompt, healing):
    run = tiny.start(prompt, 2, token_healing=healing)
    [output] = run.completions()
    panel = rendered(figures.attention(tiny, prompt, output, heads=[0]))[0]
    expected = tiny.trace(run.starts[0].prefix + output.tokens).attention[0, 0]
    np.testing.assert_array_equal(panel.images[0].get_array(), expected)


def test_the_logit_lens_has_a_row_for_each_depth_and_ends_in_the_real_prediction():
    model, prompt = tiny_model(9, depth=3), "w1 w3 w2 w5"
    panel = rendered(figures.logit_lens(model, prompt, last=2))[0]
    trace = model.trace(prompt)
    chances = [softmax(trace.logit_lens(blocks))[-2:].max(axis=-1) for blocks in range(4)]
    np.testing.assert_allclose(panel.images[0].get_array(), chances, atol=1e-5)
    assert texts(panel.get_xticklabels()) == ["␣w2", "␣w5"]
    assert panel.texts[-1].get_text() == model.generate(prompt, 1)[0].text.replace(" ", "␣")
    with pytest.raises(ValueError, match="looks inside a transformer"):
        figures.logit_lens(minidecode.load("shakespeare"), "Hello")


@pytest.mark.parametrize("prompts", [["w1"], ["w1", "w2", "w3"]])
def test_likelihood_and_diversity_has_a_point_for_each_method(prompts):
    methods = {r"_$\nonsense$": {}, "sampling": {"do_sample": True}}
    comparison = compare(tiny_model(12), prompts, methods, max_new_tokens=5, seed=0)
    figure = figures.likelihood_and_diversity(comparison)
    [panel] = rendered(figure)
    for point, result in zip(panel.containers, comparison.results.values(), strict=True):
        x, y = result.measures["distinct_2"], result.measures["logprob_per_token"]
        assert point.lines[0].get_xydata().tolist() == [[x.value, y.value]]
        lengths = [np.ptp(bar.get_segments()[0], axis=0).max() for bar in point.lines[2]]
        assert lengths == pytest.approx([2 * x.margin, 2 * y.margin] if prompts[1:] else [])
    assert texts(figure.legends[0].get_texts()) == list(methods)


def test_counts_marks_failures_outside_their_bands():
    with pytest.raises(Mismatch) as caught:
        assert_counts_match([5600, 2400, 1999, 1], [0.5, 0.3, 0.2, 0])
    report = caught.value.report
    left, right = rendered(figures.counts(report))
    bands = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in left.patches]
    assert bands == [(event.low, event.high) for event in report.events]
    assert list(left.lines[2].get_xdata()) == [event.observed for event in report.failures]
    assert abs(right.lines[1].get_xdata()).max() <= 1 < abs(right.lines[2].get_xdata()).min()


def test_an_argument_of_the_wrong_kind_gets_an_error_that_says_what_to_pass():
    model, toy = tiny_model(12), Table({"": {"a": 1.0}})
    outputs, logits, cuts = model.generate("w1", 2), toy([()])[0], {"none": lambda z: z}
    report = assert_counts_match([50, 50], [0.5, 0.5])
    for draw, arguments, advice in [
        (figures.attention, (toy, "a"), "minidecode.load"),
        (figures.attention, (model, "w1", outputs), "one output"),
        (figures.logit_lens, (model.step(), "w1"), "minidecode.load"),
        (figures.filtering, (toy, cuts, toy), "one row of logits"),
        (figures.filtering, (logits, [filters.top_k], toy), "names to filters"),
        (figures.filtering, (logits, cuts, model.step()), "a model or a toy table"),
        (figures.token_probabilities, (outputs, model), "names to outputs"),
        (figures.token_probabilities, ({"a": outputs}, model), "one output for each name"),
        (figures.token_probabilities, ({"a": outputs[0]}, model.step()), "a model or a toy table"),
        (figures.likelihood_and_diversity, (model,), "compare"),
        (figures.counts, ([50, 50],), "frequency test"),
        (figures.evidence, (report,), "audit_outputs"),
    ]:
        with pytest.raises(ValueError, match=advice):
            draw(*arguments)
