import json
import os
import signal
import subprocess
import sys
import traceback
from types import SimpleNamespace

import pytest
from checkpoints import edit_json, write_llama
from click.testing import CliRunner

from minidecode.cli.main import main
from minidecode.escaping import printable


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
    expected = (printable(f"ab{text}") + "\n").replace("\n", os.linesep)
    assert (result.stdout_bytes.decode(), result.stderr) == (expected, "")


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


def test_score_says_how_it_read_a_long_text(run):
    assert (
        "3 windows of 8 tokens, with a stride of 4"
        in run("score", "a" * 15, "--window", "8").stdout
    )


@pytest.mark.parametrize("more", [[], ["--num-beams", "2"], ["--model", "nowhere/\x1b[2J/x"]])
def test_escape_codes_stay_text(run, tmp_path, more):
    (tmp_path / "prompts").write_text("a\x1b]0;title\x07\x9bb", "utf-8")
    flags = ["--prompts", str(tmp_path / "prompts"), "--logit-bias", "\x1b=99"]
    printed = run("generate", *flags, *more).output
    assert r"\x1b" in printed and not set(printed) & set("\x1b\x07\x9b")


def test_a_chat_that_outgrows_the_context_drops_its_oldest_turns(run, tmp_path):
    folder = write_llama(tmp_path, max_position_embeddings=40)
    template = "{{ mark }}{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    flags = ["--model", str(folder), "--system", "S", "--choices", "ok", "--max-new-tokens", "5"]
    flags += ["--chat-template-kwargs", '{"mark": "!"}']
    result = run("chat", *flags, stdin="a message\n" * 6)
    assert (result.exit_code, result.stdout) == (0, "ok\n" * 6)
    assert result.stderr.count("2 oldest messages were dropped") == 4


OWN = """
from functools import partial
from minidecode.decoders.beam import beam_search
from minidecode.filters import logit_bias, top_k

wide = partial(beam_search, width=3)

def favour(scores, prompt, output):
    return logit_bias(scores, {70: 3.0})

def three(logits):
    return top_k(logits, 3)

def broken(scores, prompt, output):
    return 1 / 0
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN)
    (tmp_path / "bad.py").write_text("def f(:")


@pytest.mark.parametrize(
    ("flags", "builtin"),
    [
        (["--adjust", "mine.py:favour"], ["--logit-bias", "70=3"]),
        (["--filter", "mine.py:three"], ["--top-k", "3"]),
        (["--decoder", "mine.py:wide"], ["--num-beams", "3"]),
    ],
)
def test_own_methods_from_a_file(run, own, tmp_path, flags, builtin):
    common = ["generate", "ab", "--seed", "0", "--max-new-tokens", "8"]
    result = run(*common, *flags, "--html", "page.html")
    assert result.exit_code == 0 and result.stdout == run(*common, *builtin).stdout
    name = flags[1].removeprefix("mine.py:").replace("wide", "beam_search")
    assert f"={name}</code>" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("mine.py", "FILE.py:NAME"),
        ("other.py:f", "no file other.py"),
        ("mine.py:nothing", "no function named nothing"),
        ("mine.py:three", "not three"),
    ],
)
def test_a_faulty_file_of_methods_is_named(run, own, value, named):
    result = run("generate", "a", "--adjust", value)
    assert result.exit_code and named in result.stderr


@pytest.mark.parametrize(("value", "file"), [("mine.py:broken", "mine.py"), ("bad.py:f", "bad.py")])
def test_an_error_in_the_users_own_file_comes_with_its_traceback(run, own, value, file):
    result = run("generate", "a", "--adjust", value)
    assert result.exit_code and file in "".join(traceback.format_exception(result.exception))


@pytest.mark.parametrize("option", ["--html", "--svg"])
@pytest.mark.parametrize("target", ["mine.py", "beside.py", "prompts.txt", "draft/config.json"])
def test_no_output_replaces_an_input(run, own, tmp_path, monkeypatch, option, target):
    monkeypatch.delitem(sys.modules, "beside", raising=False)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "mine.py").write_text("from beside import favour")
    (tmp_path / "beside.py").write_text(OWN)
    (tmp_path / "prompts.txt").write_text("a")
    write_llama(tmp_path / "draft")
    before = (tmp_path / target).read_bytes()
    inputs = ["--prompts", "prompts.txt", "--adjust", "mine.py:favour", "--draft", "draft"]
    result = run("generate", *inputs, option, target)
    assert result.exit_code == 2 and "is also an input" in result.stderr
    assert (tmp_path / target).read_bytes() == before


def test_a_second_file_of_prompts_is_not_dropped(run):
    assert "only once" in run("generate", "--prompts", "a.txt", "--prompts", "b.txt").stderr


def test_no_fast_runs_the_plain_cache(run, monkeypatch):
    expected = run("generate", "a").stdout
    monkeypatch.setattr("minidecode.fast.tree.TreeCache.__call__", None)
    assert run("generate", "a", "--no-fast").stdout == expected != run("generate", "a").stdout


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
        (["generate", "-"], b"caf\xe9", "not UTF-8"),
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


def test_a_pipe_gets_utf8_whatever_the_code_page(command):
    how = {"capture_output": True, "env": os.environ | {"PYTHONIOENCODING": "cp1252"}}
    done = subprocess.run(
        [*command, "--explain", "--logit-bias", " =50", "--max-new-tokens", "2"], **how
    )
    assert done.returncode == 0 and {"é", "␣"} <= set(done.stdout.decode())


def test_windows_does_not_expand_a_prompt(tiny, tmp_path, monkeypatch, capsys):
    prompts = ["*", "~", "100%%", "$PATH %PATH%"]
    arguments = ["generate", *prompts, "--model", tiny.name, "--json", "--stop", "*"]
    (tmp_path / "file").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("click.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["minidecode", *arguments])
    main(standalone_mode=False)
    assert [json.loads(line)["prompt"] for line in capsys.readouterr().out.splitlines()] == prompts


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_chat_reads_lines_as_windows_saves_them(encoding):
    def chat(text):
        return CliRunner().invoke(main, ["chat", "--model", "dialogue"], input=text).stdout

    clean = chat("Café?\nWho won?\n".encode())
    assert chat("Café?\r\nWho won?\r\n".encode(encoding)) == clean and clean.count("\n") == 2


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("more", [[], ["--json"], ["--help"]])
def test_a_full_disk(command, more):
    with open("/dev/full", "w") as full:
        done = subprocess.run(command + more, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: [Errno 28] No space left on device\n")


@pytest.mark.parametrize("more", [[], ["--json"]])
def test_a_closed_pipe(command, more):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command + more, **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 1


@pytest.mark.parametrize("how, message", [("close", b""), ("interrupt", b"Aborted!")])
def test_a_closed_pipe_and_ctrl_c_while_streaming(command, how, message):
    def hear_ctrl_c():  # a background job inherits "ignore"
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if how == "interrupt":
        if sys.platform == "win32":
            pytest.skip("needs POSIX signals")
        pipes["preexec_fn"] = hear_ctrl_c
    with subprocess.Popen([*command, "--min-new-tokens", "2000"], **pipes) as process:
        process.stdout.read(3)
        process.stdout.close() if how == "close" else process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip() == message
    assert process.returncode == 1


def test_a_regex_and_a_schema(run, tmp_path):
    pytest.importorskip("llguidance")
    assert run("generate", "a", "--regex", " b{2}").stdout == "a bb\n"
    schema = tmp_path / "schema.json"
    schema.write_text('{"const": {"é": 1}}\r\n', "utf-16")
    [result] = lines(run("generate", "a", "--json-schema", str(schema), "--json"))
    assert result["text"] == '{"é": 1}'
    assert "also an input" in run("generate", "a", "--json-schema", schema, "--svg", schema).stderr
    for content, message in ("[]", "one JSON object"), ("{'a': 1}", "is not JSON"):
        schema.write_text(content)
        assert message in run("generate", "a", "--json-schema", str(schema)).stderr


@pytest.mark.parametrize("more", [[], ["--json"], ["--num-beams", "2"], ["--particles", "2"]])
def test_a_result_cut_short_of_a_match_is_printed_and_is_a_failure(run, more):
    pytest.importorskip("llguidance")
    result = run("generate", "a", "--regex", "b{9}", "--max-new-tokens", "3", *more)
    assert result.exit_code == 1 and "bbb" in result.stdout
    assert "before matching the regex" in result.stderr


def test_compare_says_when_an_output_is_cut_short_of_a_match(run):
    pytest.importorskip("llguidance")
    result = run("compare", "a", "--method", "regex= b{1,2}", "--method", "greedy")
    assert result.exit_code == 0
    result = run("compare", "a", "b", "--method", "regex=b{9}", "--max-new-tokens", "3")
    assert result.exit_code == 1 and "2 of 2 outputs reached" in result.stderr


def test_a_chat_goes_on_after_a_reply_that_is_cut_short(run):
    pytest.importorskip("llguidance")
    options = "--model", "dialogue", "--regex", "[0-9]{9}", "--max-new-tokens", "2"
    result = run("chat", *options, stdin="Hi\nBye\n")
    assert (result.exit_code, result.stderr.count("before matching")) == (1, 2)


def test_several_texts_are_scored(run):
    assert len(lines(run("score", "a", "bc", "--prompt", "d", "--json"))) == 2
