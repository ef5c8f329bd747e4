import json
import math
import re

import numpy as np
import pytest
from click.testing import CliRunner

from minidecode.cli.main import main
from minidecode.testing import audit_outputs


@pytest.fixture(scope="module")
def run(tiny):
    def run(command, *arguments, stdin=None, model=tiny.name):
        return CliRunner().invoke(main, [command, "--model", model, *arguments], input=stdin)

    return run


@pytest.fixture(scope="module")
def generated(run):
    flags = ["--top-k", "3", "--seed", "0", "--max-new-tokens", "20", "--num-return-sequences", "4"]
    return run("generate", "ab", "cd", "--json", *flags).stdout


def test_the_output_of_generate_passes_its_own_settings(run, generated):
    result = run("audit", "-", "--top-k", "3", stdin=generated)
    assert (result.exit_code, result.stderr) == (0, "")
    assert re.match(r"Passed: the outputs \(\d+ tokens\) fit the claim of top-k 3", result.stdout)
    assert "It would probably have caught" in result.stdout


def test_a_failure_exits_with_1_and_json_has_settings_for_generate(run, generated):
    result = run("audit", "-", "--json", stdin=generated)
    printed = json.loads(result.stdout)
    assert (result.exit_code, printed["passed"], printed["best_fit"]) == (1, False, {"top_k": 3})
    assert 0 < printed["tokens"] < printed["tokens_read"]


@pytest.mark.slow
def test_a_healed_prompt_is_judged_as_it_was_generated(run, from_hub):
    name, flags = from_hub().name, ["--top-k", "2", "--max-new-tokens", "2", "--seed", "0"]
    prompts = ["The capital of France is ", "The link is http:", "Once upon a ti"]
    flags += ["--token-healing", "--num-return-sequences", "6", "--json"]
    printed = run("generate", *prompts, *flags, model=name).stdout
    lines = [json.loads(line) for line in printed.splitlines()]
    assert {line["healed"] for line in lines} == {" ", ":", " ti"}
    assert run("audit", "-", "--top-k", "2", stdin=printed, model=name).exit_code == 0
    unhealed = [(line["prompt"], line["tokens"]) for line in lines]
    assert not audit_outputs(from_hub(), unhealed, top_k=2).passed


def test_a_users_code_and_an_order_may_be_claimed(run, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def sharp(logits):\n    return 5 * logits\n"
        "def likes_7(scores, prompt, output):\n    scores[7] += 2\n    return scores\n",
        "utf-8",
    )
    claim = ["--filter", f"{tmp_path}/mine.py:sharp", "--adjust", f"{tmp_path}/mine.py:likes_7"]
    printed = run("generate", "a", "b", "c", "--json", "--seed", "0", *claim).stdout
    result = run("audit", "-", "--json", "--order", "top-p,temperature", *claim, stdin=printed)
    assert (result.exit_code, json.loads(result.stdout)["best_fit"]) == (0, {})
    assert run("audit", "-", stdin=printed).exit_code == 1


@pytest.mark.parametrize(
    "save",
    [
        lambda lines: "\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)),
        lambda lines: json.dumps(lines, indent=2),
        lambda lines: "".join(json.dumps(line, indent=2) for line in lines),
        lambda lines: "\n".join(json.dumps({k.title(): x[k] for k in x}) for x in lines),
        lambda lines: json.dumps([x | {"tokens": list(map(float, x["tokens"]))} for x in lines]),
    ],
    ids=["from Windows", "one array", "pretty", "capitals", "ids as floats"],
)
def test_a_file_saved_another_way_gives_the_same_result(run, generated, tmp_path, save):
    lines = [json.loads(line) for line in generated.splitlines()]
    (tmp_path / "saved").write_bytes(save(lines).encode())
    clean = run("audit", "-", "--top-k", "3", stdin=generated)
    assert run("audit", str(tmp_path / "saved"), "--top-k", "3").stdout == clean.stdout


def test_a_file_that_powershell_wrote_gives_the_same_result(run, generated, tmp_path):
    (tmp_path / "saved").write_text(generated, "utf-16", newline="\r\n")
    result = run("audit", str(tmp_path / "saved"), "--top-k", "3")
    assert result.exit_code == 0
    assert result.stdout == run("audit", "-", "--top-k", "3", stdin=generated).stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Once upon a time", "line 3 does not start a whole JSON value"),
        ('{"prompt": "a", "tokens": [1,', "line 3 does not start a whole JSON value"),
        ("[" * 100_000, "line 3 does not start a whole JSON value"),
        ('{"prompt": "a", "text": "b"}', "line 3: the audit needs the ids that were drawn"),
        ('{"prompt": "a", "tokens": ["b"]}', '"return_tokens": true'),
        ('{"prompt": "a", "tokens": [true]}', "line 3: found"),
        ('{"prompt": "a", "tokens": [-1]}', "line 3: token ids must be from 0"),
        ('{"prompt": "a", "tokens": [99999]}', "line 3: token ids must be from 0"),
        ('{"tokens": [1]}', "line 3: `prompt` must be text or a list of ids"),
        ('{"prompt": [1], "tokens": [1], "healed": " "}', "line 3: `healed` must be empty"),
        ('{"prompt": "a", "tokens": [1], "healed": "\\u001b"}', "or the prompt's end, 'a'"),
        (json.dumps({"prompt": "a", "tokens": [5] * 9999}), "line 3: it needs"),
        ("[1, 2]", "line 3 must have the fields"),
        ('[{"prompt": "a", "tokens": [1]}, 2]', "line 3, item 2 must have the fields"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_exits_with_2_and_names_the_line(run, line, cause):
    result = run("audit", "-", stdin='{"prompt": "a", "tokens": [1]}\n\n' + line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_no_error_looks_like_a_failed_audit(run, generated, tmp_path):
    (tmp_path / "late.py").write_text("def f(logits):\n    return 1 / 0\n", "utf-8")
    (tmp_path / "early.py").write_text("1 / 0\n", "utf-8")
    for arguments in (
        [str(tmp_path / "missing.jsonl")],
        ["-", "--model", str(tmp_path)],
        ["-", "--top-p", "2"],
        ["-", "--alpha", "nan"],
        ["-", "--figure", str(tmp_path / "evidence.txt")],
        ["-", "--figure", str(tmp_path / "missing" / "evidence.png")],
        ["-", "--figure", str(tmp_path / "a.png"), "--figure", str(tmp_path / "b.png")],
        ["-", "--filter", f"{tmp_path}/late.py:f"],
        ["-", "--filter", f"{tmp_path}/early.py:f"],
    ):
        result = run("audit", *arguments, stdin=generated)
        assert (result.exit_code, result.stdout) == (2, ""), arguments
    assert run("audit", "-", stdin="").exit_code == 2


@pytest.mark.parametrize(
    ("option", "code"),
    [
        ("--adjust", "def f(scores, prompt, output): sys.exit(0)"),
        ("--filter", "def f(logits): sys.exit(1)"),
        ("--filter", "sys.exit()"),
        ("--allowed-tokens", "def f(prompt, output): yield sys.exit(0)"),
    ],
)
def test_sys_exit_in_a_users_code_is_an_error(run, generated, tmp_path, option, code):
    (tmp_path / "mine.py").write_text(f"import sys\n{code}\n", "utf-8")
    function = f"{tmp_path}/mine.py:f"
    result = run("audit", "-", option, function, stdin=generated)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "SystemExit" in result.stderr
    for command in (
        ["generate", "a", option, function],
        ["compare", "a", "--method", f"{option}={function}"],
        ["chat", "--model", "dialogue", option, function],
    ):
        result = run(*command, stdin="Hello\n")
        assert result.exit_code == 1 and "your code called sys.exit" in result.stderr, command


def test_requests_merged_with_replies_need_no_options(run, generated):
    lines = [json.loads(line) for line in generated.splitlines()]
    replies = [
        {"prompt": line["prompt"], "top_k": 3, "choices": [{"token_ids": line["tokens"]}]}
        for line in lines
    ]
    result = run("audit", "-", stdin=json.dumps(replies))
    assert result.exit_code == 0
    assert result.stdout == run("audit", "-", "--top-k", "3", stdin=generated).stdout


def test_the_figure_does_not_replace_the_outputs(run, generated, tmp_path):
    pytest.importorskip("matplotlib")
    path = tmp_path / "outputs.svg"
    path.write_text(generated, "utf-8")
    result = run("audit", str(path), "--figure", str(path))
    assert result.exit_code == 2 and "is also an input" in result.stderr
    assert path.read_text("utf-8") == generated


def test_the_figure_draws_the_evidence(run, generated, tiny, tmp_path):
    pytest.importorskip("matplotlib")
    from minidecode.show import figures

    assert run("audit", "-", "--figure", str(tmp_path / "e.SVG"), stdin=generated).exit_code == 1
    assert "certain after" in (tmp_path / "e.SVG").read_text("utf-8")
    report = audit_outputs(tiny, map(json.loads, generated.splitlines()))
    curve, level, mark = figures.evidence(report).axes[0].lines
    assert curve.get_ydata() == pytest.approx(np.r_[0, report.log_evidence] / math.log(10))
    assert level.get_ydata() == pytest.approx([9, 9])
    assert list(mark.get_xdata()) == [report.tokens]
