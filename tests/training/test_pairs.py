"""Pairs in files as people save them."""

import json
import re

import pytest

from minidecode.training.pairs import read_pairs

PAIRS = [("Jan 5, 2020", "2020-01-05"), ('say "é"', "007"), ("a", "b")]
PLAIN = 'Jan 5, 2020\t2020-01-05\nsay "é"\t007\na\tb\n'
QUOTED = '"Jan 5, 2020",2020-01-05\n"say ""é""",007\na,b\n'
TATOEBA = "I see 3 cats.\tJe vois 3 chats.\tCC-BY 2.0 (France) Attribution: #1, #2\n"


def read(folder, name, content, **options):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(source, target) for _, source, target in read_pairs(path, **options)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", PLAIN),
        ("a.txt", "\ufeff" + PLAIN.replace("\n", "\t\r\n\t\t\r\n")),
        ("a.tsv", 'Jan 5, 2020\t2020-01-05\n"say ""é"""\t007\na\tb'),
        ("a.tsv", PLAIN.replace("\n", "\r")),
        ("a.csv", QUOTED),
        ("a.txt", PLAIN.replace("\n", "\r\n").encode("utf-16")),
        ("a.json", json.dumps(PAIRS)),
        ("a.json", json.dumps([{"output": b, "prompt": a} for a, b in PAIRS], indent=2)),
        ("a.CSV", "My pairs,\n,\n Source , TARGET\n" + QUOTED + ",\n"),
        ("a.csv", 'sep=;\nid;target;source\n1;2020-01-05;Jan 5, 2020\n2;007;"say ""é"""\n3;b;a'),
        ("a.csv", PLAIN.replace("\t", ";")),
        ("a.jsonl", '["Jan 5, 2020", "2020-01-05"]\n\n["say \\"é\\"", "007"]\r\n["a", "b"]'),
        (
            "a.JSONL",
            '{"x": "Jan 5, 2020", "y": "2020-01-05"}\n{"y": "007", "x": "say \\"é\\""}\n'
            '{"X": "a", "Y": "b", "note": null}',
        ),
    ],
)
def test_every_spelling_gives_the_same_pairs(tmp_path, name, content):
    assert read(tmp_path, name, content) == PAIRS


def test_quotes_in_a_plain_tab_separated_file_are_text(tmp_path):
    pairs = read(tmp_path, "a.tsv", '"Stop\tone\nnow."\ttwo\n')
    assert pairs == [('"Stop', "one"), ('now."', "two")]


def test_a_quoted_cell_may_hold_several_turns(tmp_path):
    assert read(tmp_path, "a.csv", 'input,output\r\n"hi\r\nyes?",no\r\n') == [("hi\nyes?", "no")]


def test_columns_by_name(tmp_path):
    table = "Plural,Word,Note\nmice,mouse,\n"
    assert read(tmp_path, "a.csv", table, columns=("word", "plural")) == [("mouse", "mice")]
    record = '{"n": 1.50, "word": "x", "id": 1}'
    assert read(tmp_path, "a.jsonl", record, columns=("word", "n")) == [("x", "1.50")]
    with pytest.raises(ValueError, match="no header row has the columns 'word' and 'past'"):
        read(tmp_path, "a.csv", table, columns=("word", "past"))


def test_a_later_row_that_reverses_the_named_columns_is_refused(tmp_path):
    table = "word,plural\nmouse,mice\nplural,word\ncat,cats\n"
    with pytest.raises(ValueError, match="line 3 looks like a header"):
        read(tmp_path, "a.csv", table, columns=("word", "plural"))


def test_columns_by_number(tmp_path):
    english, french = "I see 3 cats.", "Je vois 3 chats."
    assert read(tmp_path, "a.txt", TATOEBA, columns=("1", "2")) == [(english, french)]
    assert read(tmp_path, "a.txt", TATOEBA, columns=("2", "1")) == [(french, english)]
    assert read(tmp_path, "a.jsonl", '["7", "a", "b"]', columns=("2", "3")) == [("a", "b")]
    assert read(tmp_path, "a.csv", "input,output", columns=("1", "2")) == [("input", "output")]


def test_a_named_separator_settles_a_doubt(tmp_path):
    assert read(tmp_path, "a.csv", "1,5;2\n", separator=";") == [("1,5", "2")]


@pytest.mark.parametrize(
    "second",
    [
        "\ufeffsource,target\nc,d",
        '\ufeff"source","target"\nc,d',
        "Source,TARGET\nc,d",
    ],
)
def test_joined_files_may_repeat_the_header(tmp_path, second):
    assert read(tmp_path, "a.csv", "source,target\na,b\n" + second) == [("a", "b"), ("c", "d")]


@pytest.mark.parametrize("other", ["a\tb", '"Hi," I said.\t"Salut', '"a\tb"'])
def test_a_cells_quotes_do_not_depend_on_other_rows(tmp_path, other):
    first, second = read(tmp_path, "a.tsv", '"Run!"\t"Cours !"\n' + other)
    assert first == ("Run!", "Cours !")
    assert second == tuple(other.split("\t"))


def test_a_lone_carriage_return_does_not_shift_aligned_lines(tmp_path):
    targets = tmp_path / "targets.txt"
    targets.write_bytes(b"1\n2\r3\n")
    assert read(tmp_path, "a.txt", "a\rb\nc\n", targets=targets) == [("a\rb", "1"), ("c", "2\r3")]


def test_aligned_files(tmp_path):
    targets = tmp_path / "targets.txt"
    targets.write_text("1\n\n2\n\n", "utf-8")
    assert read(tmp_path, "a.txt", "a\r\n\r\nb\u2028c", targets=targets) == [
        ("a", "1"),
        ("b\u2028c", "2"),
    ]
    with pytest.raises(ValueError, match="have 2 and 3 lines"):
        read(tmp_path, "a.txt", "a\nb", targets=targets)
    with pytest.raises(ValueError, match="line 2 has no target"):
        read(tmp_path, "a.txt", "a\nb\nc", targets=targets)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "a, b\tc\nd, e\tf\n\ng, h\n", "line 4 should have 2 cells"),
        ("a.csv", 'source,target\n"a\nb",c\nd,e,f\n', "line 4 should have 2 cells"),
        ("a.csv", 'a,b\n"c,d\ne,f\n', "line 2 has a stray quote"),
        ("a.csv", "a,b\n,d\n", "line 2 has no source"),
        ("a.csv", "1,5;2\n3,5;4\n", "--separator"),
        ("a.csv", "cat,dog\nquestion,answer\n", "line 2 looks like a header"),
        ("a.csv", "a,b,c\nd,e,f\n", "--columns 1 2"),
        ("a.tsv", TATOEBA, "--columns 1 2"),
        ("a.csv", "a,b,by x; free\nc,d,by y; free\n", "--separator"),
        ("a.csv", "output,word\ncats,cat\n", "line 1 may be a header"),
        ("a.csv", "source,target\na,b\noutput,input\nd,c\n", "line 3 looks like a header"),
        ("a.csv", "input,output\na,b\noutput,input\nc,d\n", "line 3 looks like a header"),
        ("a.csv", "input,output\na,b\nid,input,output\n1,c,d\n", "line 3 looks like a header"),
        ("a.csv", "a,b\n" * 20 + "target,source\nd,c\n", "line 21 looks like a header"),
        ("a.csv", "context,question,answer\na,b,c\n", "'context', 'question'"),
        ("a.csv", "a,b\nc\rd,e\n", "line 2 has a stray quote or line break"),
        ("a.jsonl", '{"instruction": "a", "input": "b", "output": "c"}', "'instruction'"),
        (
            "a.jsonl",
            '{"input": "a", "output": "b"}\n{"system": "a", "input": "b", "output": "c"}',
            "line 2 has more than one source",
        ),
        ("a.jsonl", '{"output": "cats", "word": "cat"}', "choose two with --columns"),
        ("a.jsonl", '{"output": "b", "input": "a"}\n{"y": "d", "x": "c"}', "line 2 has the keys"),
        ("a.tsv", "My pairs\na\tb\n", "A title needs a header"),
        ("a.json", '[["a", "b"],\n["c", "d"]', "line 1 does not start a whole"),
        ("a.json", '[{"input": "a", "output": "b"},', "line 1 does not start a whole"),
        ("a.json", '[\n{"input": "a", "output": "b"},\n', "line 1 does not start a whole"),
        ("a.json", '[\n["a", "b"],\n["c"]\n]', "line 1, item 2 must hold two strings"),
        ("a.tsv", "a\t" + "b" * 6000, "line 1: the target has over 5000"),
        ("a.tsv", " \n", "is empty"),
        ("a.tsv", "é\tb".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", '["a", "b"]\n["a"', "line 2 does not start a whole JSON value"),
        ("a.jsonl", '{"source": "a", "target": null}', "line 1 must hold two strings"),
        ("a.jsonl", '{"a": "1", "b": "2"}\n{"a": "1", "c": "2"}', "line 2 has the keys"),
        ("a.jsonl", '["a", "\\ud800"]', "line 1: the target is not valid"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(tmp_path, name, content)


def test_too_many_pairs_or_none_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("minidecode.training.pairs.MAX_PAIRS", 3)
    assert read(tmp_path, "a.tsv", PLAIN) == PAIRS
    for content in (PLAIN + "c\td", "source\ttarget"):
        with pytest.raises(ValueError, match="from 1 to 3 pairs"):
            read(tmp_path, "a.tsv", content)
