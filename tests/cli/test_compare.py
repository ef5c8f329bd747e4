import csv
import json
import sys
from importlib.util import find_spec
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import minidecode
from minidecode.cli.compare import read_prompts
from minidecode.cli.main import main
from minidecode.cli.methods import read_methods
from minidecode.comparing import compare
from minidecode.comparing.results import is_taken
from minidecode.model import CHAT_MODEL, DEFAULT_MODEL

OWN = """
import numpy as np

def only_id_5(logits):
    return np.where(np.arange(logits.shape[-1]) == 5, 0.0, logits - np.inf)

def adjust(scores, prompt, output):
    return only_id_5(scores)

def decoder(step, prompt, stopping, adjust):
    from minidecode.decoders.greedy import greedy
    return greedy(step, prompt, stopping, adjust=lambda scores, hypotheses: only_id_5(scores))

def accuracy(prompt, output, references):
    return output.text in references

def length(prompt, output, references):
    return len(output.text)

def broken(logits):
    return 1 / 0
"""


@pytest.fixture
def run(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("prompts.txt").write_text("ab\ncd\nef\n", "utf-8")
    Path("mine.py").write_text(OWN, "utf-8")

    def run(*arguments):
        shared = ["--model", tiny.name, "--max-new-tokens", "6", "--seed", "0"]
        return CliRunner().invoke(main, ["compare", *shared, *arguments])

    return run


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_the_command_gives_the_numbers_of_the_function(run, tiny):
    methods = {"top_p=0.9": {"top_p": 0.9}, "greedy": {}}
    expected = compare(tiny, ["ab", "cd", "ef"], methods, samples=2, max_new_tokens=6, seed=0)
    arguments = ["--prompts", "prompts.txt", "--samples", "2", *(f"--method={m}" for m in methods)]
    printed = objects(run(*arguments, "--json"))
    for line, result in zip(printed, expected.results.values(), strict=True):
        assert (line["method"], line["prompts"], line["outputs"]) == (result.method, 3, 6)
        assert {name: (line[name], line["margins"][name]) for name in line["margins"]} == (
            result.measures
        )
    tables = [table.splitlines() for table in (run(*arguments).stdout, str(expected))]
    assert [line[:-8] for line in tables[0]] == [line[:-8] for line in tables[1]]  # not the seconds


def test_one_prompt_with_no_methods_gives_the_texts_side_by_side(run):
    lines = objects(run("ab", "--json"))
    keys = "method repetition text tokens logprob token_logprobs finish_reason score notes"
    assert [list(line) for line in lines] == [keys.split()] * 7
    heading, first, *_ = run("ab").stdout.splitlines()
    assert heading == "method           logprob  repeats  output"
    assert first.startswith(f"greedy{lines[0]['logprob']:18.1f}{lines[0]['repetition']:9.0%}  ")


def test_one_prompt_with_methods_shows_the_texts_too(run):
    assert run("ab", "--method", "choices=\x1b!").stdout.endswith("\nchoices=\\x1b!\n  \\x1b!\n")


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("beam 4", {"num_beams": 4}),
        ("Num-Beams = 4, length_penalty=1", {"num_beams": 4, "length_penalty": 1.0}),
        ("do_sample=true,early_stopping=never ", {"do_sample": True, "early_stopping": "never"}),
        ("token_healing=False", {"token_healing": False}),
        ("stop=,,stop= a, b,top_k=3", {"stop": (",", " a, b"), "top_k": 3}),
        ("logit_bias= the=-2,logit_bias=7=1", {"logit_bias": {" the": -2.0, 7: 1.0}}),
        ("draft=org/name", {"draft": "org/name"}),
    ],
)
def test_a_method_is_read_as_generates_options_are(text, settings):
    assert read_methods(click.Context(main), None, (text,)) == {text: settings}


def test_ones_own_methods_take_part(run, tiny):
    methods = ["filter=mine.py:only_id_5", "adjust=mine.py:adjust", "decoder=mine.py:decoder"]
    result = run("--prompts", "prompts.txt", "--csv", "o.csv", *(f"--method={m}" for m in methods))
    assert result.exit_code == 0, result.stderr
    rows = list(csv.DictReader(Path("o.csv").read_text("utf-8-sig").splitlines()))
    assert [row["method"] for row in rows[::3]] == methods
    assert {row["output"] for row in rows} == {tiny.decode([5] * 6)}


def saved(column):
    with open("o.csv", encoding="utf-8-sig", newline="") as file:
        return [row[column] for row in csv.DictReader(file)]


def test_a_prefix_goes_before_each_prompt(run, tiny_t5):
    options = [f"--model={tiny_t5.name}", "--method=greedy", "--csv=o.csv"]
    assert run("--prompts=prompts.txt", "--prefix=task: ", *options).exit_code == 0
    assert saved("prompt") == ["task: ab", "task: cd", "task: ef"]
    expected = [output.logprob for output in tiny_t5.generate(saved("prompt"), 6)]
    assert list(map(float, saved("logprob"))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "name"), [([], CHAT_MODEL), (["--model", DEFAULT_MODEL], DEFAULT_MODEL)]
)
def test_chat_sends_messages_to_the_chat_model_by_default(run, folder, monkeypatch, options, name):
    (folder / "chat_template.jinja").write_text("Q: {{ messages[0].content }} A:")
    model = minidecode.load(folder)
    monkeypatch.setattr("minidecode.cli.compare.load", lambda given, *_: {name: model}[given])
    arguments = ["compare", "Why?", "--chat", "--method=max_new_tokens=3", "--csv=o.csv", *options]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert saved("prompt") == ["Why?"]
    assert float(*saved("logprob")) == pytest.approx(model.generate("Q: Why? A:", 3)[0].logprob)


def test_a_method_that_fails_loses_none_of_the_earlier_results(run):
    result = run("a", "--json", "--csv=o.csv", "--method=greedy", "--method=filter=mine.py:broken")
    assert result.exit_code == 1
    assert [line["method"] for line in objects(result)] == saved("method") == ["greedy"]


def test_a_closed_pipe_loses_no_finished_result(run, monkeypatch):
    def closed(*arguments, **options):
        raise BrokenPipeError

    monkeypatch.setattr("builtins.print", closed)
    assert run("a", "b", "--csv=o.csv", "--method=greedy").exit_code == 1
    assert saved("method") == ["greedy"] * 2


def test_references_add_bleu_and_chrf(run):
    pytest.importorskip("sacrebleu")
    Path("good.txt").write_text("a b c d\n" * 3, "utf-8")
    method = "--method=choices=a b c d,max_new_tokens=9"
    [line] = objects(run("--prompts=prompts.txt", "--references=good.txt", method, "--json"))
    assert (line["bleu"], line["chrf"]) == pytest.approx((100, 100))


def test_a_measure_of_ones_own_is_in_the_table_the_json_and_the_csv(run):
    Path("good.txt").write_text("yes\nno\nyes", "utf-8")
    own = ["--measure=mine.py:accuracy", "--method=choices=yes"]
    files = ["--prompts=prompts.txt", "--references=good.txt"]
    [line] = objects(run(*own, *files, "--json", "--csv=o.csv"))
    assert (line["accuracy"], line["margins"]["accuracy"]) == pytest.approx((2 / 3, 1.434), 1e-3)
    assert ("bleu" in line) == bool(find_spec("sacrebleu"))
    assert saved("accuracy") == ["1.0", "0.0", "1.0"]
    assert "0.667 ±1.434" in run(*own, *files).stdout
    assert "accuracy" in run("a", own[0]).stdout

    with open("o.csv", encoding="utf-8-sig") as file:
        fields = {*line, *next(csv.reader(file))}
    assert [field for field in fields if not is_taken(field)] == ["accuracy"]


def test_several_files_and_empty_references_give_sacrebleus_scores(run):
    sacrebleu = pytest.importorskip("sacrebleu")
    streams = [["a b c d e", "a b c d f", ""], ["x y", "", ""]]
    for name, lines in zip(("first.txt", "second.txt"), streams):
        Path(name).write_text("".join(line + "\n" for line in lines), "utf-16")
    files = ["--prompts=prompts.txt", "--references=first.txt", "--references=second.txt"]
    method = "--method=choices=a b c d e,max_new_tokens=12"
    [line] = objects(run(*files, method, "--json", "--csv=o.csv"))
    outputs = ["a b c d e"] * 3
    assert 10 < line["bleu"] == pytest.approx(sacrebleu.corpus_bleu(outputs, streams).score)
    assert 10 < line["chrf"] == pytest.approx(sacrebleu.corpus_chrf(outputs, streams).score)
    rows = list(csv.DictReader(Path("o.csv").read_text("utf-8-sig").splitlines()))
    assert [[row[name] for row in rows] for name in ("reference", "reference_2")] == streams


def test_chinese_has_a_bleu_tokenizer(run):
    pytest.importorskip("sacrebleu")
    Path("good.txt").write_text("今天天气很好\n" * 3, "utf-8")
    arguments = ["--prompts=prompts.txt", "--references=good.txt"]
    arguments.append("--method=choices=今天天气很好,max_new_tokens=20")
    [line] = objects(run(*arguments, "--bleu-tokenizer=zh", "--json"))
    assert line["bleu"] == pytest.approx(100)
    assert "name a BLEU tokenizer" in run(*arguments).stdout
    assert "must be one of none, zh" in run(*arguments, "--bleu-tokenizer=chinese").stderr


def test_the_plot_is_saved_in_the_format_of_its_name(run):
    pytest.importorskip("matplotlib")
    assert run("a", "b", "--method=greedy", "--plot=plot.PDF").exit_code == 0
    assert Path("plot.PDF").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("prompts", "references", "line"),
    [
        ("a\n b\n", "x\ny", None),
        ("\ufeffa \r\n\r\n\ufeff b\r\n\r\n", "x\r \ry\t\r", None),
        ("a\n b", "Title\nx\ny", 3),
        ("a\n b", "x", 2),
        ("a\n\nb\nc", "x\ny\n\nz", 2),
        ("a\n b\n", "x\n", 2),
        ("a\nb", "\nx\ny", 3),
    ],
)
def test_references_never_shift_against_their_prompts(tmp_path, prompts, references, line):
    paths = tmp_path / "prompts", tmp_path / "references"
    for path, text in zip(paths, (prompts, references)):
        path.write_bytes(text.encode())
    if line is None:
        assert read_prompts(paths[0], paths[1:]) == (["a", " b"], [("x",), ("y",)])
    else:
        with pytest.raises(ValueError, match=f"line {line} has text in"):
            read_prompts(paths[0], paths[1:])


def test_an_accent_is_read_the_same_however_it_was_stored(tmp_path):
    (tmp_path / "prompts").write_text("caf\u00e9\ncafe\u0301", "utf-8")
    assert read_prompts(tmp_path / "prompts", []) == (["caf\u00e9"] * 2, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a PROMPT or"),
        (["a", "--prompts=prompts.txt"], "either a PROMPT or"),
        (["a", "--references=prompts.txt"], "goes with --prompts"),
        (["--prompts=empty.txt"], "has no prompts"),
        (["--prompts=prompts.txt", "--references=empty.txt"], "has no references"),
        (["--prompts=latin.txt"], "not UTF-8"),
        (["--prompts=prompts.txt", "--csv=./prompts.txt"], "is also an input"),
        (["--prompts=prompts.txt", "--csv=linked.txt"], "is also an input"),
        (["a", "--csv=o.png", "--plot=o.png"], "or another output"),
        (["a", "--model=.", "--csv=config.json"], "is also an input"),
        (["--prompts=prompts.txt", "--prompts=mine.txt"], "only once"),
        (["a", "--csv=a.csv", "--csv=b.csv"], "only once"),
        (["a", "--plot=a.png", "--plot=b.png"], "only once"),
        (["a", "--csv=nowhere/o.csv"], "no folder"),
        (["a", "--plot=plot.txt"], ".png"),
        (["a", "--samples=0"], "samples must be"),
        (["a", "--method=top_q=1"], "no setting top_q: try top_"),
        (["a", "--method=beam"], "such as top_p=0.9"),
        (["a", "--method=top_p=0,9"], "'0,9' is not a valid float"),
        (["a", "--method=top_p=2"], "method 'top_p=2': top_p must be"),
        (["a", "--method=top_k=1,top_k=2"], "top_k is given twice"),
        (["a", "--method=greedy", "--method=greedy"], "given twice"),
        (["a", "--method=filter=mine.py:absent"], "no function named absent"),
        (["a", "--measure=accuracy"], "FILE.py:NAME"),
        (["a", "--measure=mine.py:broken"], "function of (prompt, output, references)"),
        (["a", "--measure=mine.py:length"], "already reports 'length'"),
        (["a", "--measure=mine.py:accuracy", "--measure=./mine.py:accuracy"], "two measures"),
        (["a", "--measure=mine.py:accuracy", "--csv=mine.py"], "is also an input"),
        (["--prompts=prompts.txt", "--references=mine.txt"], "[bleu]"),
    ],
)
def test_a_mistake_is_named_before_the_model_is_loaded(run, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "sacrebleu", None)
    Path("empty.txt").write_text(" \n", "utf-8")
    Path("latin.txt").write_text("café\n", "cp1252")
    Path("mine.txt").write_text("x\ny\nz", "utf-8")
    Path("config.json").touch()
    Path("linked.txt").hardlink_to("prompts.txt")
    result = run("--model", "./nowhere", *arguments)
    assert result.exit_code and message in result.stderr
