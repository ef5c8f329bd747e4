"""A replay says why each row won or lost, on the page and in the terminal."""

import io
from functools import partial
from itertools import product

import numpy as np
import pytest

from minidecode import filters, load, show
from minidecode.decoders.astar import a_star
from minidecode.decoders.beam import beam_search
from minidecode.decoders.greedy import greedy
from minidecode.decoders.hypothesis import Stopping, answer
from minidecode.decoders.sampling import sample, seeded
from minidecode.models.table import GARDEN_PATH as toy
from minidecode.models.table import Table
from minidecode.show.labels import output_label, width
from minidecode.show.runs import record_replay
from minidecode.show.wording import cut_short, reranking_rule, search_rules
from minidecode.testing import tiny_model

MODEL, PROMPT = tiny_model(12), "w1 w2 w3 w1 w2"


def watch(model=MODEL, prompt=PROMPT, **settings):
    """The page's steps, with each row as a dictionary; what --explain prints; and the run."""
    run, printed = model.start(prompt, **{"max_new_tokens": 8, "seed": 0} | settings), io.StringIO()
    finish = record_replay(run)
    show.explain(run, printed)
    steps = finish().steps()
    for step in steps:
        step["rows"] = [dict(zip(step["columns"], row, strict=True)) for row in step["rows"]]
        step["notes"] = " ".join(step["notes"])
    return steps, printed.getvalue(), run


def numbers(step, column):
    return [float(row[column]) for row in step["rows"] if row[""] != "greedy"]


def fates(steps):
    return {row[""] for step in steps for row in step["rows"]}


@pytest.fixture(scope="module")
def dialogue():
    return load("dialogue")


def test_bidi_lists_every_beam_with_the_parts_of_its_score(dialogue):
    settings = {"num_beams": 20, "mmi": "bidi", "max_new_tokens": 20}
    (*_, last), printed, run = watch(dialogue, "Where are you going?", **settings)
    [ranking] = run.rankings()
    assert [row["output"] for row in last["rows"][:-1]] == [
        output_label(c.text) for c, _ in ranking
    ]
    assert [row[""] for row in last["rows"]] == ["✓ answer", *["✕ outranked"] * 19, "greedy"]
    for name in ranking[0].terms:
        assert numbers(last, name) == pytest.approx([p[name] for _, p in ranking], abs=0.005)
    assert numbers(last, "score") == pytest.approx([c.score for c, _ in ranking], abs=0.005)
    for text in (last["notes"], printed):
        assert reranking_rule(run.settings) in text
        assert "score = beam score + 3 × log p(message | reply)" in text
    assert reranking_rule(run.settings) in show.replay(dialogue, "Hello.", **settings).svg()
    assert printed.count("<eom> is the token with which the model ends") == 1


@pytest.mark.parametrize(
    ("settings", "part"),
    [({"best_of": 4}, "mean log-probability"), ({"mbr": 6}, "expected utility")],
)
def test_reranked_samples_keep_their_numbers(settings, part):
    (*_, last), printed, run = watch(**settings)
    samples = MODEL.generate(
        PROMPT, 8, do_sample=True, num_return_sequences=run.settings.count, seed=0
    )
    rows = sorted(last["rows"], key=lambda row: int(row["sample"]))
    assert [row["output"] for row in rows] == [
        output_label(each.text) or "(empty)" for each in samples
    ]
    scores = [completion.score for completion, _ in run.rankings()[0]]
    assert numbers(last, "score") == pytest.approx(scores, abs=0.005)
    for text in (last["notes"], printed):
        assert reranking_rule(run.settings) in text and f"score = {part}" in text


def test_equal_samples_are_still_listed_apart():
    (*_, last), _, _ = watch(top_k=1, best_of=3)
    assert [row["sample"] for row in last["rows"]] == ["1", "2", "3"]
    assert last["links"] == ["sample-0", "sample-1", "sample-2"]


def test_a_close_win_does_not_look_like_a_tie():
    rewards = iter([0.501, 0.502])
    (*_, last), _, _ = watch(best_of=2, reward=lambda completion: next(rewards))
    assert [row["score"] for row in last["rows"]] == ["0.502", "0.501"]


@pytest.mark.parametrize(
    "settings", [{"do_sample": True}, {"sampler": "stochastic-beam"}, {"decoder": sample}]
)
def test_no_sample_is_ticked_as_a_winner(settings):
    (*_, last), _, run = watch(num_return_sequences=4, **settings)
    assert [row["sample"] for row in last["rows"]] == ["1", "2", "3", "4"]
    assert numbers(last, "logprob") == pytest.approx(
        [c.logprob for c in run.completions()], abs=0.005
    )
    assert last["heading"] == "The samples" and fates([last]) == {"■ finished"}


def test_samples_from_records_have_no_winner():
    records = sample(toy, (), Stopping(5, toy.eos), seeded(0), sequences=range(3))
    assert show.replay_records(records, toy).winner is None


def test_no_two_rows_of_a_long_search_read_the_same():
    steps, _, _ = watch(num_beams=8, max_new_tokens=50, min_new_tokens=50)
    for step in steps[:-1]:
        assert len({(row["after"], row["token"]) for row in step["rows"]}) == len(step["rows"])
    assert len({row["output"] for row in steps[-1]["rows"][:8]}) == 8


def test_hypotheses_that_differ_only_long_ago_show_where():
    same = [f"word{i}" for i in range(20)]
    rows = {"": {"cats": 0.6, "dogs": 0.4}}
    for first in rows[""].copy():
        rows |= {" ".join([first, *same[:i]]): {word: 1.0} for i, word in enumerate(same)}
    table = Table(rows)
    replay = show.replay_records(beam_search(table, (), Stopping(30, table.eos), 2), table)
    assert [row[0] for row in replay.frames[-1].rows] == [
        "cats … word17 word18 word19",
        "dogs … word17 word18 word19",
    ]


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"no_repeat_ngram_size": 1}, "no_repeat_ngram_size"),
        ({"no_repeat_ngram_size": 1, "repetition_penalty": 1.5}, "no_repeat_ngram_size"),
        ({"allowed_tokens": lambda prompt, output: [3, 4, 5]}, "allowed_tokens"),
    ],
)
def test_a_likelier_row_that_was_banned_names_the_ban(settings, name):
    steps, printed, _ = watch(num_beams=2, max_new_tokens=4, **settings)
    assert f"✕ {name}" in fates(steps) and f"✕ {name}" in printed


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 3},
        {"num_beams": 3, "no_repeat_ngram_size": 2},
        {"num_beams": 3, "frequency_penalty": 1.0, "logit_bias": {4: 2.0}},
        {"num_beams": 3, "length_penalty": 2.0},
        {"num_beams": 3, "length_penalty": 1.0, "early_stopping": True},
        {"num_beams": 4, "num_beam_groups": 2},
        {"sampler": "stochastic-beam", "num_return_sequences": 3, "temperature": 0.7},
        {"exact_search": 100, "min_new_tokens": 2},
    ],
)
def test_a_row_never_loses_to_a_worse_one_without_a_reason(settings):
    steps, _, run = watch(**settings)
    rules = search_rules(run.settings)
    for step in steps[:-1]:
        parts = [name for name in step["columns"] if name == "logprob" or name.startswith("+ ")]
        totals = [(sum(float(row[name]) for name in parts), row[""]) for row in step["rows"]]
        worst_taken = min((total for total, fate in totals if "✕" not in fate), default=np.inf)
        for total, fate in totals:
            if fate in ("✕ passed over", "✕ dropped") and total > worst_taken + 0.03:
                assert any(rule in step["notes"] for rule in rules)


def test_a_length_penalty_is_spelled_out():
    (*_, last), printed, _ = watch(num_beams=3, length_penalty=2.0, frequency_penalty=0.5)
    columns = (numbers(last, name) for name in ("logprob", "+ frequency_penalty", "length"))
    expected = [(logprob + added) / length**2 for logprob, added, length in zip(*columns)]
    assert numbers(last, "score") == pytest.approx(expected, abs=0.02)
    assert "total / length ** 2" in last["notes"] and "total / length ** 2" in printed


@pytest.mark.parametrize(
    ("policy", "reason"),
    [(True, "might have won"), (False, "if it ended now"), ("never", "could ever beat")],
)
def test_an_early_stop_gives_its_policy(dialogue, policy, reason):
    steps, printed, _ = watch(
        dialogue, "Hello.", num_beams=3, early_stopping=policy, max_new_tokens=40
    )
    assert "✕ dropped" in fates(steps[-2:-1])
    assert reason in steps[-2]["notes"] and reason in steps[-1]["notes"] and reason in printed


def test_an_exact_search_says_when_it_is_not_proved():
    (*_, last), printed, _ = watch(exact_search=4, min_new_tokens=2)
    assert last["rows"][0][""] == "✓ best found, not proved"
    assert "budget of 4 prefixes ran out" in last["notes"] and "not proved" in printed
    (*_, last), _, _ = watch(exact_search=500, min_new_tokens=2)
    assert last["rows"][0][""] == "✓ answer" and "budget" not in last["notes"]


def test_a_likelier_greedy_output_is_accounted_for():
    rows = {"": {"a": 0.4, "b": 0.31, "c": 0.29}, "a": dict.fromkeys("wxyz", 0.25)}
    rows |= {"b": {"d": 0.5, "e": 0.5}, "b d": dict.fromkeys("wxyz", 0.25)}
    table = Table(rows | {"b e": dict.fromkeys("wxyz", 0.25)})
    stopping = Stopping(5, table.eos)
    [rival] = answer(greedy(table, (), stopping))
    replay = show.replay_records(beam_search(table, (), stopping, 2), table, greedy=rival)
    assert "the search left its path at token 2" in replay.steps()[-1]["notes"][-1]


def dislike_four(scores, prompt, output):
    scores[4] -= 0.5
    return scores


def best_three(logits):
    return filters.top_k(logits, 3)


def narrow_beam(step, prompt, stopping, adjust):
    return beam_search(step, prompt, stopping, 5, adjust)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_beams": 3},
        {"exact_search": 50},
        {"filters": [best_three]},
        {"decoder": narrow_beam},
    ],
)
def test_a_users_own_methods_appear_by_name(settings):
    steps, printed, _ = watch(adjust=[dislike_four], **settings)
    page = show.replay(MODEL, PROMPT, 3, adjust=[dislike_four], **settings).html()
    assert "dislike_four" in steps[0]["notes"] and "adjust=dislike_four" in page
    names = ["dislike_four", *["best_three"] * ("filters" in settings)]
    for name in names + ["The decoder narrow_beam"] * ("decoder" in settings):
        assert name in printed and name in page


def test_a_users_filter_is_named_under_a_users_search():
    steps, printed, _ = watch(decoder=partial(beam_search, width=5), filters=[best_three])
    assert "✕ best_three" in fates(steps[:1]) and printed.startswith("The decoder beam_search\n")


@pytest.mark.parametrize("settings", [{}, {"sampler": "stochastic-beam"}, {"decoder": narrow_beam}])
def test_watching_runs_no_filter_again(settings):
    calls = []

    def counted(logits, rng):
        calls.append(rng.random())
        return logits

    MODEL.generate(PROMPT, 8, seed=0, filters=[counted], **settings)
    alone, calls = calls, []
    watch(filters=[counted], **settings)
    assert calls == alone != []


@pytest.mark.parametrize("settings", [{}, {"num_beams": 3}, {"best_of": 3}])
def test_the_text_is_cut_at_a_stop_string_as_the_command_cuts_it(settings):
    stop = MODEL.generate(PROMPT, 8, seed=0, min_new_tokens=8, **settings)[0].text.split()[2]
    (*_, last), _, run = watch(stop=stop, min_new_tokens=8, **settings)
    assert last["rows"][0]["output"] == (output_label(run.completions()[0].text) or "(empty)")
    assert not any(stop in row["output"] for row in last["rows"])
    assert "stop string" in last["notes"]


@pytest.mark.parametrize("settings", [{}, {"num_beams": 2}])
def test_the_choices_are_compared_whole(settings):
    choices = [" w4 w5", " w6", " w7 w7 w7"]
    (first, *_, last), printed, run = watch(choices=choices, **settings)
    ids = [MODEL.encode_after((1,), choice) + MODEL.eos for choice in choices]
    wholes = sorted((MODEL.score(tokens, PROMPT).logprob for tokens in ids), reverse=True)
    for step in (first, last):
        assert numbers(step, "whole answer") == pytest.approx(wholes, abs=0.006)
        assert step["rows"][0]["output"] == output_label(run.completions()[0].text)
        assert "compared whole" in step["notes"] and "compared whole" in printed


def test_choices_that_were_not_scored_to_their_end_are_counted():
    choices = [" w6", *(f" w{a} w{b} w{c} w7" for a, b, c in product(range(3, 9), repeat=3))]
    (first, *_), _, _ = watch(choices=choices)
    assert f"{len(choices) - len(first['rows'])} more fell below the best" in first["notes"]


def test_sampled_choices_show_their_chances():
    (first, *_), _, _ = watch(choices=[" w4 w5", " w6", " w7"], temperature=2.0)
    weights = np.exp(np.array(numbers(first, "whole answer")) / 2)
    assert numbers(first, "p final") == pytest.approx(weights / weights.sum(), abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"num_beams": 2}, {"choices": ["Paris", "the moon"]}])
def test_a_healed_prompt_is_shown_whole_and_its_space_only_once(from_hub, settings):
    smol, prompt = from_hub(), "The capital of France is "
    (first, *_, last), printed, run = watch(smol, prompt, max_new_tokens=3, **settings)
    assert last["rows"][0]["output"] == run.completions()[0].text
    assert not any(row["output"].startswith("␣") for row in last["rows"])
    assert "Token healing took ␣ off" in first["notes"] and printed.count("Token healing took") == 1
    assert "France is<mark>␣</mark>" in show.replay(smol, prompt, 3, **settings).html()


def test_right_to_left_tokens_stay_in_their_columns_in_a_terminal():
    table = Table({"": {"שלום": 0.6, "word": 0.4}})
    [frame, _] = show.replay_records(beam_search(table, (), Stopping(3, (0,)), 2), table).frames
    _, _, hebrew, latin = str(frame).splitlines()
    assert "\N{FIRST STRONG ISOLATE}שלום\N{POP DIRECTIONAL ISOLATE}" in hebrew
    assert width(hebrew) == len(latin)


def fixed(**probs):
    """Settings under which each step starts from these probabilities, such as w3=0.5."""
    logits = np.full(MODEL.vocab_size, -np.inf)
    for word, p in probs.items():
        logits[int(word[1:])] = np.log(p)
    return {"step": lambda prefixes: np.tile(logits, (len(prefixes), 1)), "max_new_tokens": 2}


def quarter_three(scores, prompt, output):
    scores[3] -= np.log(4)
    return scores


def quarter_three_ban_five(scores, prompt, output):
    scores[5] = -np.inf
    return quarter_three(scores, prompt, output)


@pytest.mark.parametrize(
    ("settings", "notes"),
    [
        (
            {"adjust": [quarter_three], "top_p": 0.8},
            [
                "quarter_three removed nothing. It moved most: ␣w3 from 0.600 to 0.273, "
                "␣w4 from 0.320 to 0.582, ␣w5 from 0.080 to 0.145",
                "top_p removed 1 token (14.5% of the mass) and left 2. It moved most: "
                "␣w5 from 0.145 to 0, ␣w4 from 0.582 to 0.681, ␣w3 from 0.273 to 0.319",
            ],
        ),
        (
            {"adjust": [quarter_three_ban_five]},
            ["and left 2. It moved most: ␣w4 from 0.320 to 0.681, ␣w3 from 0.600 to 0.319"],
        ),
        (
            {"adjust": [quarter_three_ban_five], "num_beams": 2},
            ["score of 1 of the candidates. It moved most: ␣w3 (-1.39), ␣w5 (banned)"],
        ),
        ({"logit_bias": {5: 0.001}}, ["It moved no probability by more than 0.001"]),
    ],
)
def test_each_stage_names_the_tokens_that_it_moved_most(settings, notes):
    (first, *_), printed, _ = watch(**fixed(w3=0.6, w4=0.32, w5=0.08), **settings)
    for note in notes:
        assert note in first["notes"] and note in printed


@pytest.mark.parametrize("more", [{}, {"num_beams": 2}, {"top_k": 1}])
def test_an_adjustment_is_named_beside_the_choices_that_it_moved(more):
    settings = fixed(w0=0.5, w3=0.3, w4=0.2) | {"choices": [" w3", " w4"]}
    (first, *_), printed, _ = watch(adjust=[quarter_three], **settings, **more)
    assert numbers(first, "logprob") == pytest.approx(np.log([0.1, 0.15]), abs=0.005)
    assert numbers(first, "+ quarter_three") == [0, -1.39]
    for text in (first["notes"], printed):
        assert "w3 from 0.600 to 0.273" in text
        assert ("top_k removed 1 choice (27.3% of the mass)" in text) == ("top_k" in more)


@pytest.mark.parametrize("more", [{}, {"early_stopping": False}, {"num_beam_groups": 2}])
def test_a_reranked_search_does_not_claim_that_a_dropped_beam_would_lose(dialogue, more):
    settings = {"num_beams": 4, "mmi": "bidi", "max_new_tokens": 40} | more
    steps, printed, _ = watch(dialogue, "Hello.", **settings)
    for text in (steps[-2]["notes"], steps[-1]["notes"], printed):
        assert "might have won the reranking" in text
        assert "could ever beat" not in text and "none would win" not in text


def test_choices_that_differ_by_a_space_at_an_edge_look_different(byte_model):
    choices = ["a b", " a b", "a b ", "  a b"]
    (first, *_), printed, _ = watch(byte_model, "c", choices=choices, top_k=4)
    expected = {"a b", "␣a b", "a b␣", "␣␣a b"}
    assert {row["output"] for row in first["rows"]} == expected
    assert all(f"  {label}  " in printed for label in expected)
    (*_, last), _, _ = watch(byte_model, "c", choices=choices, num_beams=4)
    assert {row["output"] for row in last["rows"]} == expected


def test_an_adjustment_adds_nothing_to_an_impossible_choice():
    settings = fixed(w0=0.5, w3=0.5) | {"choices": [" w3", " w4"], "adjust": [quarter_three]}
    (first, *_), _, _ = watch(**settings)
    assert numbers(first, "+ quarter_three") == [-1.39, 0]


def test_best_first_search_keeps_prefixes_waiting_and_visits_one_again():
    words = {f"w{i}": (30 - i) / 294 for i in range(12)}
    table = Table({"": words} | {word: {"x": 0.5, "y": 0.5} for word in words})
    records = list(a_star(table, (), Stopping(5, table.eos), budget=100))
    replay = show.replay_records(records, table)
    first, second, *_ = replay.frames
    assert [row[-1] for row in first.rows] == ["✓ next", *["waiting"] * 7, *["not made"] * 3]
    assert f"Next is w1, which waited with a total of {np.log(29 / 294):.2f}." in second.notes
    assert "Next it goes back to (prompt), to make more children." in replay.frames[8].notes
    assert replay.frames[9].heading == "Step 10: visit (prompt) again"
    assert [row[1] for row in replay.frames[9].rows] == ["w8", "w9", "w10", "w11"]
    assert set(replay.tree.dropped_at().values()) == {len(records)}
    assert "That is proved" in replay.outcome.notes[0]


@pytest.mark.parametrize("more", [{}, {"heuristic": lambda prompt, output: 0.0}])
def test_best_first_search_says_whether_it_is_proved_and_has_a_greedy_rival(more):
    (first, *_, last), printed, _ = watch(best_first=500, min_new_tokens=2, **more)
    assert [row[""] for row in last["rows"]] == ["✓ answer", "greedy"]
    assert "That is proved" in last["notes"] and "budget" not in printed
    assert ("heuristic" in first["notes"]) == ("heuristic" in last["notes"]) == bool(more)
    (*_, last), _, _ = watch(best_first=20, min_new_tokens=2, **more)
    assert last["rows"][0][""] == "✓ best found, not proved"
    assert "budget of 20 prefixes ran out" in last["notes"]
    svg = show.replay(MODEL, PROMPT, 8, best_first=20, min_new_tokens=2, **more).svg()
    assert "Best-first search" in svg and "a better one may exist" in svg


def test_waiting_prefixes_count_towards_the_limit_of_a_replay(monkeypatch):
    monkeypatch.setattr("minidecode.show.replays.MAX_PREFIXES", 20)
    with pytest.raises(ValueError, match="at most 20 prefixes"):
        show.replay(MODEL, PROMPT, 8, best_first=10, min_new_tokens=8)


@pytest.mark.parametrize("name", ["mbr", "best_of"])
def test_reranked_beams_show_the_new_score_and_say_which_took_part(name):
    (*_, last), _, run = watch(num_beams=4, length_penalty=1.0, **{name: 3})
    scores = [completion.score for completion, _ in run.rankings()[0]]
    assert numbers(last, "score") == pytest.approx(scores, abs=0.005)
    assert "Only the best 3 of the 4 beams" in last["notes"] and "length" not in last["notes"]


@pytest.mark.parametrize(
    "settings", [{}, {"do_sample": True}, {"num_beams": 2}, {"particles": 4}, {"best_first": 200}]
)
@pytest.mark.parametrize(
    "grammar", [{"regex": "[ab]{6}"}, {"json_schema": {"enum": ["aaaa", "bbbb"]}}]
)
def test_an_output_that_was_cut_short_is_not_shown_as_a_match(byte_model, grammar, settings):
    pytest.importorskip("llguidance")
    [name] = grammar
    steps, printed, _ = watch(byte_model, "c", max_new_tokens=3, **grammar, **settings)
    assert f"{name} removed" in printed or f"✕ {name}" in fates(steps)
    assert steps[-1]["rows"][0][""] == "✕ answer, cut short" and "■ finished" not in fates(steps)
    svg = show.replay(byte_model, "c", 3, **grammar, **settings).svg()
    assert all(cut_short(name) in text for text in (steps[-1]["notes"], printed, svg))
    steps, printed, _ = watch(byte_model, "c", max_new_tokens=9, **grammar, **settings)
    assert steps[-1]["rows"][0][""] == "✓ answer"
    assert "cut short" not in printed


@pytest.mark.parametrize("search", ["exact_search", "best_first"])
def test_a_penalty_is_counted_when_a_search_goes_back(search):
    bias = dict.fromkeys(range(1, 12), -0.5)
    steps, _, _ = watch(logit_bias=bias, min_new_tokens=2, max_new_tokens=4, **{search: 200})
    rows = [row for step in steps for row in step["rows"] if row.get("score")]
    assert len(rows) > 10
    for row in rows:
        total = float(row["logprob"]) + float(row["+ logit_bias"])
        assert total == pytest.approx(float(row["score"]), abs=0.011)


def test_particles_that_are_all_cut_short_have_no_weight(byte_model):
    pytest.importorskip("llguidance")
    steps, printed, _ = watch(byte_model, "c", max_new_tokens=2, regex="a{9}", particles=3)
    assert [(row["weight"], row["share"]) for row in steps[1]["rows"]] == [("0", "0")]
    assert "The mean weight is 0." in printed and "nan" not in printed
