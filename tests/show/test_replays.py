"""The frames, the tree and the files. The page's behaviour is in test_browser.py."""

import html
import inspect
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

from minidecode import filters, load, show
from minidecode.cli.main import main
from minidecode.decoders.beam import beam_search
from minidecode.decoders.greedy import greedy
from minidecode.decoders.hypothesis import Stopping, answer
from minidecode.models.table import GARDEN_PATH as toy
from minidecode.show.labels import Labels
from minidecode.show.runs import record_replay
from minidecode.show.svg import depth_first_rows, rows_of
from minidecode.step import softmax
from minidecode.testing import tiny_model

MODEL, DRAFT = tiny_model(12), tiny_model(12, seed=1)
PROMPT = "w1 w2 w3 w1 w2"
DECODERS = {
    "greedy": {},
    "penalised": {"repetition_penalty": 2.0, "no_repeat_ngram_size": 2},
    "choices": {"choices": ["w4 w5", "w6"]},
    "sampling": {"temperature": 1.5, "top_k": 6, "top_p": 0.8},
    "samples": {"do_sample": True, "num_return_sequences": 5},
    "own filter": {"filters": [lambda logits: filters.top_k(logits, 2)]},
    "gumbel": {"sampler": "gumbel"},
    "mirostat": {"mirostat": 1.5, "num_return_sequences": 3},
    "best of": {"best_of": 4},
    "mbr": {"mbr": 4},
    "mbr over beams": {"mbr": 3, "num_beams": 4},
    "contrastive": {"amateur": DRAFT},
    "draft": {"draft": DRAFT, "do_sample": True, "num_return_sequences": 3},
    "lookup": {"prompt_lookup_num_tokens": 3},
    "beam": {"num_beams": 4, "length_penalty": 1.0, "num_return_sequences": 2},
    "diverse": {"num_beams": 4, "num_beam_groups": 2},
    "stochastic beam": {"sampler": "stochastic-beam", "num_return_sequences": 3},
    "exact": {"exact_search": 200},
    "best first": {"best_first": 200},
    "particles": {"particles": 8, "top_k": 2},
    "draws from particles": {"particles": 8, "top_k": 2, "num_return_sequences": 3},
    "mbr over particles": {"particles": 8, "top_k": 2, "mbr": 3},
}


def recorded(**settings):
    return show.replay(MODEL, PROMPT, **{"max_new_tokens": 8, "seed": 0} | settings)


def drawn(svg, kind):
    """The tokens of the nodes of a class, from left to right."""
    nodes = ElementTree.fromstring(svg).findall("{*}g")
    return [node.find("{*}text").text for node in nodes if kind in node.get("class").split()]


def traced(model, results, settings):
    """The tokens of the answer. Several samples have no winner, unless they are reranked."""
    if len(results) > 1 and "num_beams" not in settings:
        return []
    return [Labels(model).token(token) for token in results[0].tokens]


def garden_path():
    stopping = Stopping(5, toy.eos)
    [rival] = answer(greedy(toy, (), stopping))
    return show.replay_records(beam_search(toy, (), stopping, width=2), toy, greedy=rival)


@pytest.mark.parametrize("settings", DECODERS.values(), ids=DECODERS)
def test_every_decoder_is_shown_and_is_not_disturbed(settings):
    settings = settings | {"max_new_tokens": 8, "seed": 0}
    run, tables = MODEL.start(PROMPT, **settings), io.StringIO()
    finish = record_replay(run)
    show.explain(run, tables)
    results, replay = run.completions(), finish()
    assert results == MODEL.generate(PROMPT, **settings)
    # Scoring the choices that lost is two tokens' work, which the decoder never sees.
    assert replay.steps()[-1]["cost"][0] == run.step.computed - 2 * ("choices" in settings)

    assert drawn(replay.svg(), "winner") == traced(MODEL, results, settings)
    printed = tables.getvalue()
    assert all(str(frame) in printed for frame in replay.frames)
    last = json.loads(re.search(r'application/json">(.*?)</script>', replay.html())[1])[-1]
    logprob = last["rows"][0][last["columns"].index("logprob")]
    assert float(logprob) == pytest.approx(results[0].logprob, abs=0.005)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("shakespeare", {"num_beams": 3}),
        ("dialogue", {"num_beams": 5, "mmi": "bidi"}),
        ("dialogue", {"mmi": "antilm", "top_k": 5}),
        ("dialogue-latent", {"num_beams": 2}),
        ("dialogue-latent", {"do_sample": True, "num_return_sequences": 3}),
    ],
)
def test_an_rnn_is_shown_with_the_answer_that_generate_gives(name, settings):
    model, message = load(name), "Where are you going?"
    replay = show.replay(model, message, seed=0, **settings)
    results = model.generate(message, seed=0, **settings)
    shown = replay.outcome.results[: len(results)]
    assert [(r.text, r.hypothesis.tokens) for r in shown] == [(c.text, c.tokens) for c in results]
    assert drawn(replay.svg(), "winner") == traced(model, results, settings)
    assert f"<bdi>{message}&lt;bom&gt;</bdi>" in replay.html()
    for text in (replay.html(), replay.svg()):
        assert "&lt;bom&gt; marks where" in text and "&lt;eom&gt; is the token with which" in text


@pytest.mark.parametrize(
    "settings", [{}, {"num_beams": 3}, {"do_sample": True, "num_return_sequences": 3}]
)
def test_t5_is_shown_with_the_answer_that_generate_gives(tiny_t5, settings):
    replay = show.replay(tiny_t5, "a b", 5, seed=0, **settings)
    results = tiny_t5.generate("a b", 5, seed=0, **settings)
    assert [r.text for r in replay.outcome.results[: len(results)]] == [c.text for c in results]
    assert drawn(replay.svg(), "winner") == traced(tiny_t5, results, settings)
    start = Labels(tiny_t5).token(tiny_t5.bos[0])
    assert f"{html.escape(start)} marks where" in replay.html()


def test_the_cost_without_a_cache_is_the_length_of_every_prefix_asked():
    spy = show.Spy(MODEL.step(), MODEL)
    run = MODEL.start(PROMPT, step=spy, num_beams=3, max_new_tokens=6)
    finish = record_replay(run)
    run.completions()
    asked = sum(len(prefix) for call in spy.calls for prefix in call)  # before greedy's path
    assert finish().steps()[-1]["cost"][1] == asked


def test_a_search_worked_by_hand():
    replay = garden_path()
    assert replay.frames[1].rows == [
        ["a", "dog", "0.900", "-0.82", "✓ kept"],
        ["the", "cat", "0.400", "-1.59", "✓ kept"],
        ["the", "dog", "0.350", "-1.72", "✕ passed over"],
        ["the", "bird", "0.250", "-2.06", "✕ passed over"],
        ["a", "cat", "0.100", "-3.02", "✕ passed over"],
    ]
    assert drawn(replay.svg(), "winner") == ["a", "dog", "."]
    assert drawn(replay.svg(), "greedy") == ["greedy", "the", "cat", "."]


def test_a_node_is_dropped_at_the_step_that_leaves_it_no_descendant():
    run = MODEL.start(PROMPT, num_beams=4, max_new_tokens=10, length_penalty=1.0)
    finish, records = record_replay(run), list(run.records)
    replay = finish()
    lasting = [
        {replay.tree.node(h) for end in (*record.live, *record.finished) for h in end.path()}
        for record in records
    ]
    expected = {}
    for step, alive in enumerate(lasting, 1):
        for node in replay.tree.nodes.values():
            if node.made_at <= step and node not in alive:
                expected.setdefault(node, step)
    assert expected and replay.tree.dropped_at() == expected


def test_no_nodes_overlap_and_no_edges_cross():
    rows = rows_of(recorded(num_beams=8, max_new_tokens=30, min_new_tokens=30).tree)
    assert max(rows.values()) == 7
    for depth in range(1, 31):
        edges = sorted(
            (row, rows[node.parent]) for node, row in rows.items() if node.depth == depth
        )
        own, parents = zip(*edges)
        assert len(set(own)) == len(own) and list(parents) == sorted(parents)


def test_a_depth_first_search_has_a_row_for_each_leaf():
    rows = depth_first_rows(recorded(exact_search=200, min_new_tokens=3).tree)
    leaves = rows.keys() - {node.parent for node in rows}
    assert len(leaves) > 3 and sorted(rows[leaf] for leaf in leaves) == list(range(len(leaves)))
    assert depth_first_rows(garden_path().tree) is None


def test_the_greedy_path_obeys_the_same_settings():
    settings = {"no_repeat_ngram_size": 1, "min_new_tokens": 3, "max_new_tokens": 5}
    [expected] = MODEL.generate(PROMPT, **settings)
    assert recorded(num_beams=3, **settings).greedy.hypothesis.tokens == expected.tokens


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 2.0, "top_p": 0.9, "repetition_penalty": 1.5, "num_return_sequences": 150},
        {"do_sample": True, "choices": ["w4 w5", "w4 w6", "w7"], "num_return_sequences": 20},
        {"mirostat": 2.0, "num_return_sequences": 20},
        {"do_sample": True, "seed": None},
    ],
)
def test_the_uniform_shown_lands_on_the_token_drawn(settings):
    draws = [frame for frame in recorded(**settings).frames if frame.word]
    assert draws
    for frame in draws:
        [(label, start, length, _)] = [span for span in frame.landing.spans if span[3]]
        assert label == frame.word.label
        assert start - 2e-4 <= frame.landing.uniform <= start + length + 2e-4


def test_each_removed_token_names_its_filter():
    logits = MODEL.step()([MODEL.encode(PROMPT)])[0]
    final = softmax(filters.top_p(filters.top_k(logits, 5), 0.5))
    frame, kept = recorded(top_k=5, top_p=0.5).frames[0], np.count_nonzero(final)
    fates = [row[-1] if "✕" in row[-1] else "" for row in frame.rows[:8]]
    assert fates == [""] * kept + ["✕ top_p"] * (5 - kept) + ["✕ top_k"] * 3
    assert float(frame.rows[0][2]) == pytest.approx(final.max(), abs=1e-3)
    assert frame.notes[0].startswith("top_k removed 7 tokens")
    for column in (1, 2):
        assert sum(float(row[column]) for row in frame.rows) == pytest.approx(1, abs=0.01)


def test_accepted_guesses_add_up_to_the_decoders_own_count():
    settings = DECODERS["draft"] | {"max_new_tokens": 30, "min_new_tokens": 30, "seed": 0}
    words = [frame.word for frame in recorded(**settings).frames]
    for i, result in enumerate(MODEL.generate(PROMPT, **settings)):
        own = [word for word in words if word.sample == i]
        rejected = sum(len(word.rejected) for word in own)
        assert sum(word.accepted for word in own) == result.notes["accepted"] > 0
        # A guess at the 30th token is never asked about, so up to three have no text to show.
        assert 0 <= result.notes["drafted"] - result.notes["accepted"] - rejected <= 3 < rejected


def test_replay_takes_the_arguments_of_generate():
    assert inspect.signature(show.replay).parameters.keys() >= (
        inspect.signature(MODEL.generate).parameters.keys()
    )
    for prompt in (PROMPT, [PROMPT], MODEL.encode(PROMPT)):
        [expected] = MODEL.generate(prompt, 5, min_new_tokens=5)
        assert show.replay(MODEL, prompt, 5, min_new_tokens=5).winner.tokens == expected.tokens


def test_records_that_are_used_up_are_refused():
    with pytest.raises(ValueError, match="no records to replay"):
        show.replay_records(iter([]), toy)


def test_each_byte_of_a_character_is_visible(byte_model):
    labels = map(Labels(byte_model).token, byte_model.encode("€ \n\r\x00"))
    assert list(labels) == [r"\xe2", r"\x82", r"\xac", "␣", "↵", r"\r", r"\x00"]


def test_too_much_is_refused_before_any_decoding():
    spy = show.Spy(MODEL.step(), MODEL)
    for settings in ({"num_beams": 201}, {"exact_search": 10_001}, {"best_of": 201}):
        with pytest.raises(ValueError, match="at most 10,000 prefixes"):
            show.replay(MODEL, PROMPT, step=spy, **settings)
    with pytest.raises(ValueError, match="at most 10,000 prefixes"):
        spy([(1,)] * 10_001)
    assert not spy.calls


@pytest.fixture
def generate(monkeypatch, tmp_path):
    """Run the command on the tiny model, in an empty folder. `loads` lists the models it opened."""

    def load_tiny(name, device, fast):
        invoke.loads.append(name)
        return MODEL

    def invoke(*arguments):
        return CliRunner().invoke(main, ["generate", PROMPT, "--max-new-tokens", "4", *arguments])

    invoke.loads = []
    monkeypatch.setattr("minidecode.cli.generate.load", load_tiny)
    monkeypatch.chdir(tmp_path)
    return invoke


@pytest.mark.parametrize("more", [[], ["--num-beams", "3"], ["--json"]])
def test_the_command_writes_files_and_prints_the_same(generate, more):
    result = generate(*more, "--html", "page.html", "--svg", "tree.svg")
    assert result.exit_code == 0 and result.stdout == generate(*more).stdout
    assert sorted(path.name for path in Path().iterdir()) == ["page.html", "tree.svg"]
    assert Path("page.html").read_text(encoding="utf-8").startswith("<!doctype html>")
    assert drawn(Path("tree.svg").read_text(encoding="utf-8"), "winner")


def test_explain_decodes_the_run_and_keeps_its_results(capsys):
    run = MODEL.start(PROMPT, 3, min_new_tokens=3)
    show.explain(run)
    assert re.findall(r"Token (\d):", capsys.readouterr().out) == ["1", "2", "3"]
    assert run.completions() == MODEL.generate(PROMPT, 3, min_new_tokens=3)
    with pytest.raises(ValueError, match="this run has begun"):
        show.explain(run)


def test_explain_prints_tables_and_then_the_text_but_keeps_json_clean(generate):
    explained = generate("--explain").stdout
    assert explained.startswith("Token 1:") and explained.endswith("\n\n" + generate().stdout)
    result = generate("--explain", "--json", "--num-beams", "2")
    assert json.loads(result.stdout)["tokens"] and result.stderr.startswith("Step 1:")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--html", "missing/page.html"], "there is no folder"),
        (["--svg", "."], "not a file"),
        (["--html", "same", "--svg", "./same"], "also an input"),
        (["--html", "prompts.txt", "--prompts", "prompts.txt"], "also an input"),
    ],
)
def test_a_bad_path_is_refused_before_the_model_loads(generate, arguments, message):
    Path("prompts.txt").write_text("w1", encoding="utf-8")
    result = generate(*arguments)
    assert result.exit_code and message in result.stderr and not generate.loads


@pytest.mark.parametrize("option", [["--explain"], ["--html", "page.html"]])
def test_several_prompts_are_refused(generate, option):
    result = generate("w3", *option)
    assert result.exit_code and "one prompt, not 2" in result.stderr and not result.stdout


def test_a_failed_write_leaves_the_old_file(monkeypatch, tmp_path):
    def half(path, text, encoding):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    (page := tmp_path / "page.html").write_text("old", encoding="utf-8")
    monkeypatch.setattr(Path, "write_text", half)
    with pytest.raises(OSError, match=r"page\.html: No space left"):
        garden_path().save_html(page)
    assert list(tmp_path.iterdir()) == [page] and page.read_text(encoding="utf-8") == "old"


def toy_records():
    return beam_search(toy, (), Stopping(5, toy.eos), width=2)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: show.replay(toy, ""), r"not Table.*replay_records.*Spy"),
        (lambda: show.replay(MODEL.step(), PROMPT), r"replay_records.*Spy"),
        (lambda: show.replay("shakespeare", PROMPT), r"minidecode\.load"),
        (lambda: show.explain(MODEL), r"model\.start"),
        (lambda: show.explain(MODEL.generate(PROMPT, 1)), r"model\.start"),
        (lambda: show.explain(toy_records()), "replay_records"),
        (lambda: show.replay_records(MODEL, PROMPT), r"use show\.replay"),
        (lambda: show.replay_records(MODEL.start(PROMPT), MODEL), r"\.records"),
        (lambda: show.replay_records(answer(toy_records()), toy), r"not Hypothesis.*Spy"),
        (lambda: show.replay_records(toy_records(), MODEL.step()), "a model or a toy table"),
        (lambda: show.replay_records(toy_records(), toy, greedy=toy_records()), r"\[0\]"),
        (lambda: show.Spy(MODEL, MODEL), r"model\.step\(\)"),
        (lambda: show.Spy(MODEL.step(), MODEL.step()), "a model or a toy table"),
    ],
)
def test_an_argument_of_the_wrong_kind_gets_an_error_that_says_what_to_pass(call, advice):
    with pytest.raises(ValueError, match=advice):
        call()
