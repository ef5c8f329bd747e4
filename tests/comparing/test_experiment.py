import csv
import sys

import numpy as np
import pytest
from checkpoints import edit_json

import minidecode
from minidecode.comparing import compare
from minidecode.testing import tiny_model

PROMPTS = ["w1", "w2 w3", "w4"]


@pytest.fixture
def model():
    return tiny_model(30)


def test_outputs_are_generates_and_a_methods_settings_beat_the_shared_ones(model):
    methods = {"nucleus": {"top_p": 0.9}, "short": {"num_beams": 3, "max_new_tokens": 2}}
    results = compare(model, PROMPTS, methods, max_new_tokens=6, seed=1).results
    for name, own in methods.items():
        expected = model.generate(PROMPTS, **{"max_new_tokens": 6, "seed": 1} | own)
        assert results[name].outputs == [[output] for output in expected]
        assert results[name].seconds > 0


def test_samples_are_independent_runs_and_never_runners_up(model):
    methods = {"beam": {"num_beams": 3}, "best of 2": {"best_of": 2, "min_new_tokens": 5}}
    results = compare(model, PROMPTS, methods, samples=3, max_new_tokens=5, seed=0).results
    for prompt, outputs in zip(PROMPTS, results["beam"].outputs, strict=True):
        [best] = model.generate(prompt, 5, num_beams=3)
        assert [output.tokens for output in outputs] == [best.tokens] * 3
    assert [len({o.tokens for o in outputs}) for outputs in results["best of 2"].outputs] == [3] * 3


def test_the_prompts_share_batches(model, monkeypatch):
    sizes, step = [], model.step()
    monkeypatch.setattr(
        model, "step", lambda: lambda rows: (sizes.append(len(rows)), step(rows))[1]
    )
    compare(model, PROMPTS, {"greedy": {}}, max_new_tokens=4, min_new_tokens=4)
    assert sizes[-4:] == [3] * 4 and len(sizes) == 5  # the first call is the warm-up


def test_a_chat_gives_the_replies_of_model_chat_and_shows_the_users_text(folder):
    template = "{% for m in messages %}[{{ m.role }}: {{ m.content }}]{% endfor %}"
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    model, texts = minidecode.load(folder), ["Hi ", "Why?"]
    chats = [[{"role": "user", "content": text}] for text in texts]
    methods = {"long": {}, "short": {"max_new_tokens": 3}}
    comparison = compare(model, texts, methods, chat=True, logit_bias={1: -np.inf})
    assert comparison.prompts == texts
    assert [result.measures["length"].value for result in comparison.results.values()] == [256, 3]
    short = comparison.results["short"].outputs
    assert [output.text for [output] in short] == ["".join(model.chat(chat, 3)) for chat in chats]

    from_ids = compare(model, list(map(model.encode_chat, chats)), {"short": methods["short"]})
    assert [o.tokens for [o] in from_ids.results["short"].outputs] == [o.tokens for [o] in short]
    assert from_ids.prompts == ["[user: Hi ]", "[user: Why?]"]


def test_t5_gives_each_source_the_outputs_that_it_gives_alone(tiny_t5):
    sources, methods = ["a", "a longer one"], {"greedy": {}, "beam": {"num_beams": 3}}
    results = compare(tiny_t5, sources, methods, samples=2, max_new_tokens=5).results
    for name, settings in methods.items():
        for source, outputs in zip(sources, results[name].outputs, strict=True):
            [alone] = tiny_t5.generate(source, 5, **settings)
            assert [output.tokens for output in outputs] == [alone.tokens] * 2
            assert outputs[0].logprob == pytest.approx(alone.logprob, abs=1e-4)


def test_the_table_has_a_row_for_each_method_and_names_stay_text(model):
    methods = {"a\x1b[2J": {}, "two": {"num_beams": 2, "num_return_sequences": 2}}
    comparison = compare(model, PROMPTS, methods, max_new_tokens=4)
    heading, first, second, _, *notes = str(comparison).splitlines()
    value, margin = comparison.results["two"].measures["logprob_per_token"]
    assert second.split()[:3] == ["two", f"{value:.2f}", f"±{margin:.2f}"]
    assert first.startswith(r"a\x1b[2J ") and len(heading) == len(first) == len(second)
    assert "3 prompts" in notes[0] and "more outputs than others" in notes[1]
    assert "±" not in str(compare(model, (1, 2), max_new_tokens=2))


def test_the_csv_has_every_output_and_text_stays_text(tiny, tmp_path):
    prompts, formula = ['é, "so"\nthen', " +1\x1b"], "=1+1"
    comparison = compare(tiny, prompts, {"@mine": {"choices": [formula]}}, samples=2)
    comparison.save_csv(tmp_path / "outputs.csv")
    with open(tmp_path / "outputs.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["prompt"] for row in rows] == [prompts[0]] * 2 + [r"' +1\x1b"] * 2
    assert {(row["method"], row["output"]) for row in rows} == {("'@mine", "'=1+1")}
    assert [row["prompt_number"] + row["output_number"] for row in rows] == ["11", "12", "21", "22"]
    logprobs = [[output.logprob for output in own] for own in comparison.results["@mine"].outputs]
    assert [float(row["logprob"]) for row in rows] == np.ravel(logprobs).tolist()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"prompts": []}, "no prompts"),
        ({"prompts": ["w1", "w1 " * 99], "samples": 3}, "prompt 2: "),
        ({"chat": True}, "no chat template"),
        ({"prompts": [(1, 2)], "chat": True}, "text of a user's message"),
        ({"measures": [len]}, "map names to functions"),
        ({"measures": {"mine": 3}}, "'mine' must be a function of"),
        ({"measures": {"mine": lambda output: 1}}, "'mine' must be a function of"),
        ({"samples": 0}, "samples must be"),
        ({"samples": 10**9}, "at most 100,000"),
        ({"references": ["a", "b"]}, "3 prompts, but references for 2"),
        ({"references": "abc"}, "list of texts"),
        ({"references": ["a", [], "c"]}, "list of texts"),
        ({"references": ["a", None, "c"]}, "list of texts"),
        ({"methods": [{"top_p": 0.9}]}, "map names to settings"),
        ({"methods": {"top_p": 0.9}}, "map names to settings"),
        ({"methods": {"a": {}, "b": {"top_p": 2}}}, "method 'b': top_p must be"),
        ({"methods": {"a": {}, "b": {"mmi": "bidi", "num_beams": 2}}}, "mmi needs a model"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_decoded(model, monkeypatch, given, message):
    monkeypatch.setattr(model, "step", lambda: lambda prefixes: pytest.fail("it decoded"))
    with pytest.raises(ValueError, match=message):
        compare(model, **{"prompts": PROMPTS} | given)


def test_prompts_may_have_unequally_many_references(tiny, tmp_path):
    pytest.importorskip("sacrebleu")
    text = "今天天气很好"
    methods, references = {"fixed": {"choices": [text]}}, [text, ["下雨了", text]]
    comparison = compare(tiny, ["a", "b"], methods, references=references, bleu_tokenizer="zh")
    assert comparison.results["fixed"].measures["bleu"].value == pytest.approx(100)
    comparison.save_csv(tmp_path / "outputs.csv")
    with open(tmp_path / "outputs.csv", encoding="utf-8-sig", newline="") as file:
        saved = [[row["reference"], row["reference_2"]] for row in csv.DictReader(file)]
    assert saved == [[text, ""], ["下雨了", text]]


def accuracy(prompt, output, references):
    return output.text in references


def test_a_measure_of_ones_own_has_the_mean_and_interval_and_needs_no_sacrebleu(tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "sacrebleu", None)
    measures = {"accuracy": accuracy, "the prompt's length": lambda prompt, *_: len(prompt)}
    given = {"samples": 2, "references": ["yes", ["no", "yes"], "no"], "measures": measures}
    comparison = compare(tiny, ["a", "bb", "cccccc"], {"yes": {"choices": ["yes"]}}, **given)
    found = comparison.results["yes"].measures
    t = 4.302653  # for two degrees of freedom
    assert found["accuracy"] == pytest.approx((2 / 3, t / 3), rel=1e-5)
    assert found["the prompt's length"] == pytest.approx((3, t * (7 / 3) ** 0.5), rel=1e-5)
    heading, row, *_, note = str(comparison).splitlines()
    assert heading.endswith("      accuracy the prompt's length  seconds")
    assert row[:-9].endswith("  0.667 ±1.434        3.000 ±6.572") and len(row) == len(heading)
    assert "BLEU and chrF are left out" in note


def test_a_measure_of_ones_own_is_saved_for_each_output(model, tmp_path):
    measures = {"=first": lambda prompt, output, references: output.tokens[0] + len(references)}
    methods = {"sample": {"do_sample": True}}
    comparison = compare(model, PROMPTS, methods, samples=2, measures=measures, seed=0)
    comparison.save_csv(tmp_path / "outputs.csv")
    with open(tmp_path / "outputs.csv", encoding="utf-8-sig", newline="") as file:
        saved = [float(row["'=first"]) for row in csv.DictReader(file)]
    expected = [o.tokens[0] for own in comparison.results["sample"].outputs for o in own]
    assert saved == expected and len(set(saved)) > 3


@pytest.mark.parametrize("value", [None, "1", float("nan"), float("inf"), [1]])
def test_a_measure_must_return_a_number(model, value):
    with pytest.raises(ValueError, match=r"'mine' must return a finite number.* for prompt 1"):
        compare(model, PROMPTS, max_new_tokens=1, measures={"mine": lambda *_: value})


def test_only_references_need_sacrebleu(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "sacrebleu", None)
    assert "bleu" not in compare(model, "w1", max_new_tokens=1).results["greedy"].measures
    with pytest.raises(ModuleNotFoundError, match=r"\[bleu\]"):
        compare(model, "w1", references=["w2"])
