import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from minidecode.cli.main import main


@pytest.fixture
def run(tiny):
    def run(command, *arguments, stdin=None):
        return CliRunner().invoke(main, [command, "--model", tiny.name, *arguments], input=stdin)

    return run


@pytest.fixture
def command(tiny):
    return [sys.executable, "-m", "minidecode", "generate", "é", "--model", tiny.name]


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_generate_prints_the_prompt_and_then_the_text(run, tiny):
    result = run("generate", "ab", "--top-p", "0.9", "--seed", "0")
    text = tiny.generate("ab", top_p=0.9, seed=0)[0].text
    assert (result.stdout_bytes.decode(), result.stderr) == (f"ab{text}\n", "")


def test_json_has_the_fields_of_a_completion(run, tiny):
    flags = ["--num-beams", "3", "--num-return-sequences", "2", "--early-stopping", "true"]
    printed = lines(run("generate", "a", "b", "--json", "--logit-bias", "c=2", *flags))
    settings = {"num_beams": 3, "num_return_sequences": 2, "early_stopping": True}
    expected = tiny.generate(["a", "b"], logit_bias={"c": 2}, **settings)
    assert [line["prompt"] for line in printed] == ["a", "a", "b", "b"]
    for line, completion in zip(printed, expected):
        assert (line["text"], line["logprob"]) == (completion.text, completion.logprob)
        assert (tuple(line["tokens"]), line["finish_reason"]) == (
            completion.tokens,
            completion.finish_reason,
        )


@pytest.mark.parametrize("saved", [b"a\nb", b"a\nb\n", b"\xef\xbb\xbfa\r\nb\r\n"])
def test_prompts_as_people_save_them(run, tmp_path, saved):
    assert lines(run("generate", "-", "--json", stdin=saved))[0]["prompt"] == "a\nb"
    (tmp_path / "prompts").write_bytes(saved + b"\n \n")
    printed = lines(run("generate", "--prompts", str(tmp_path / "prompts"), "--json"))
    assert [line["prompt"] for line in printed] == ["a", "b"]


def test_score(run, tiny):
    expected = tiny.score("bc", "a")
    assert lines(run("score", "bc", "--prompt", "a", "--json"))[0]["logprob"] == expected.logprob
    piped = run("score", "bc", "--prompt", "-", "--json", stdin="a\n")
    assert lines(piped)[0]["logprob"] == expected.logprob
    assert f"perplexity {expected.perplexity:.2f}" in run("score", "bc", "--prompt", "a").stdout


def test_compare(run, tiny):
    printed = {line["method"]: line for line in lines(run("compare", "a", "--json", "--seed", "0"))}
    assert printed["beam 4"]["text"] == tiny.generate("a", num_beams=4)[0].text
    assert printed["top-p 0.9"]["text"] == tiny.generate("a", top_p=0.9, seed=0)[0].text
    assert all(method in run("compare", "a").stdout for method in printed)


def test_speculation_and_exact_search_report_on_standard_error(run):
    assert "drafted tokens" in run("generate", "abab", "--prompt-lookup-num-tokens", "3").stderr
    assert (
        "budget ran out"
        in run("generate", "a", "--exact-search", "3", "--max-new-tokens", "3").stderr
    )


def test_chat_from_a_pipe_answers_each_line(run):
    result = run("chat", "--model", "dialogue", stdin="Do you like music?\r\n\r\nWho?\r\n")
    assert result.exit_code == 0 and len(result.stdout.splitlines()) == 2


@pytest.mark.parametrize(
    "arguments, stdin, named",
    [
        (["generate", "a", "--top-p", "nan"], None, "top_p"),
        (["generate", "a", "--top-k", "2", "--no-do-sample"], None, "do_sample"),
        (["generate", "a", "--model", "./nowhere"], None, "not a folder"),
        (["generate", "-"], "a".encode("utf-16"), "not UTF-8"),
        (["generate", "--prompts", "nowhere.txt"], None, "nowhere.txt"),
        (["chat", "--model", "dialogue"], b"caf\xe9\n", "not UTF-8"),
        (["generate", "a", "--model", "~nobody-at-all/x"], None, "not a folder"),
        (["score", ""], None, "no text"),
        (["chat"], "hello\n", "no chat template"),
    ],
)
def test_bad_input_gets_one_message(run, arguments, stdin, named):
    result = run(*arguments, stdin=stdin)
    assert (result.exit_code, result.stdout) == (1, "")
    assert named in result.stderr and len(result.stderr.splitlines()) == 1


def test_a_terminal_that_is_not_utf8(command):
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert done.returncode == 0 and done.stdout.startswith(rb"\xe9")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("more", [[], ["--json"], ["--help"]])
def test_a_full_disk(command, more):
    with open("/dev/full", "w") as full:
        done = subprocess.run(command + more, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: [Errno 28] No space left on device\n")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("how, message", [("close", b""), ("interrupt", b"Aborted!")])
def test_a_closed_pipe_and_ctrl_c(command, how, message):
    def hear_ctrl_c():  # a background job inherits "ignore"
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "preexec_fn": hear_ctrl_c}
    with subprocess.Popen([*command, "--min-new-tokens", "2000"], **pipes) as process:
        process.stdout.read(3)
        process.stdout.close() if how == "close" else process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip() == message
    assert process.returncode == 1
