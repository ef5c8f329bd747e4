"""Pairs in files as people save them."""

import re

import pytest

from minidecode.training.pairs import read_pairs

PAIRS = [("Jan 5, 2020", "2020-01-05"), ('say "é"', "007"), ("a", "b")]
PLAIN = 'Jan 5, 2020\t2020-01-05\nsay "é"\t007\na\tb\n'
QUOTED = '"Jan 5, 2020",2020-01-05\n"say ""é""",007\na,b\n'


def read(folder, name, content, **options):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(pair.source, pair.target) for pair in read_pairs(path, **options)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", PLAIN),
        ("a.txt", "\ufeff" + PLAIN.replace("\n", "\t\r\n\t\t\r\n")),
        ("a.tsv", 'Jan 5, 2020\t2020-01-05\n"say ""é"""\t007\na\tb'),
        ("a.csv", QUOTED),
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


def test_aligned_files(tmp_path):
    targets = tmp_path / "targets.txt"
    targets.write_text("1\n\n2\n\n")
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
        ("a.csv", 'a,b\n"c,d\ne,f\n', "line 2 has a stray or unclosed"),
        ("a.csv", "a,b\n,d\n", "line 2 has no source"),
        ("a.csv", "1,5;2\n3,5;4\n", "could be the separator"),
        ("a.csv", "cat,dog\nquestion,answer\n", "line 2 looks like a header"),
        ("a.csv", "a,b,c\nd,e,f\n", "--columns"),
        ("a.tsv", "a\t" + "b" * 6000, "line 1: the target has over 5000"),
        ("a.tsv", " \n", "is empty"),
        ("a.tsv", "é\tb".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", '["a", "b"]\n["a"', "line 2 is not one whole JSON value"),
        ("a.jsonl", '{"source": "a", "target": null}', "line 1 must hold two strings"),
        ("a.jsonl", '{"a": "1", "b": "2"}\n{"a": "1", "c": "2"}', "line 2 has the keys"),
        ("a.jsonl", '["a", "\\ud800"]', "line 1: the target is not valid"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(tmp_path, name, content)


def test_too_many_rows_are_refused_before_any_is_parsed(tmp_path):
    (tmp_path / "pairs.tsv").write_text("a\tb\n" * 1_000_001)
    with pytest.raises(ValueError, match="1,000,000 lines"):
        read_pairs(tmp_path / "pairs.tsv")
