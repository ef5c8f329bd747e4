"""scripts/reproduce_papers.py on a few sentences, and the commands that docs/papers.md gives."""

import re
import runpy
import shlex
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from minidecode.cli.main import main

pytest.importorskip("sacrebleu")
ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "scripts" / "reproduce_papers.py"))
SENTENCES = {
    "Good morning.": "Guten Morgen.",
    "The town has a new library.": "Die Stadt hat eine neue Bibliothek.",
    "It holds forty thousand books.": "Sie hat vierzigtausend Bücher.",
    # For these two, T5 finds the empty output likelier than all of beam 16's.
    "Locals, though, were none too chuffed.": "Die Anwohner waren aber nicht sehr erfreut.",
    "Mayor mulls curbs after spat": "Bürgermeister erwägt nach Streit Einschränkungen",
}
FILES = ["news.en", "news.de"]
FIGURE = r"-?[\d.]+%? ±[\d.]+%?"


def run(command, *arguments):
    result = CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def write_sentences():
    for name, lines in zip(FILES, (SENTENCES, SENTENCES.values())):
        Path(name).write_bytes("".join(line + "\r\n" for line in lines).encode())


def table(text, heading):
    """The figures of each row by column, from the text's line with this heading."""
    lines = text.splitlines()
    start = next(i for i, line in enumerate(lines) if heading in line)
    titles = [title for title in lines[start].split() if title != "method"]
    rows = [re.findall(FIGURE, line) for line in lines[start + 1 :]]
    return [dict(zip(titles, row)) for row in rows if row]


def value(figure):
    return float(figure.split()[0].removesuffix("%"))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("papers")


@pytest.fixture(scope="module")
def printed(home, from_hub):
    """The script's text for each paper."""
    for name in (SCRIPT["GPT2"], SCRIPT["T5"]):
        from_hub(name)
    with chdir(home):
        write_sentences()
        sizes = ["--prompts=2", "--tokens=12", "--budget=1"]
        text = run(SCRIPT["main"], *FILES, *sizes, "--save=sample")
    return dict(zip(SCRIPT["PAPERS"], text.split("\n\n")))


@pytest.mark.slow
@pytest.mark.parametrize(("paper", "line"), [("holtzman", 0), ("koehn", 1), ("eikema", 2)])
def test_the_manuals_command_gives_the_scripts_figures(printed, home, paper, line):
    manual = (ROOT / "docs" / "papers.md").read_text("utf-8")
    command = re.findall(r"(?m)^minidecode (compare .*)", manual)[line]
    with chdir(home):
        text = run(main, *shlex.split(command.replace("-tokens 200", "-tokens 12")))
    if paper == "holtzman":
        columns, ours = ["logprob/token", "repeats"], table(printed[paper], "repeats")[1:5]
    else:
        columns, ours = ["BLEU", "chrF", "length"], table(printed[paper], "BLEU")[:4]
    for row, theirs in zip(ours, table(text, "repeats"), strict=True):
        assert [row[column] for column in columns] == [theirs[column] for column in columns]


@pytest.mark.slow
def test_the_human_text_is_what_follows_each_prompt(printed, from_hub):
    model, lines = from_hub(SCRIPT["GPT2"]), list(SENTENCES)
    logprobs = []
    for start in (0, 2):
        skipped = len(model.encode(lines[start]))
        ids = model.encode(" ".join(lines[start:]))
        logprobs += model.score(ids[skipped : skipped + 12], ids[:skipped]).token_logprobs
    human, greedy, _, _, _, difference, *_ = (
        value(row["logprob/token"]) for row in table(printed["holtzman"], "repeats")
    )
    assert human == pytest.approx(np.mean(logprobs), abs=0.006)
    assert 1 < difference == pytest.approx(greedy - human, abs=0.016)


@pytest.mark.slow
def test_a_sentence_is_undecided_until_the_budget_is_enough_for_a_proof(printed, home):
    def counts(text):
        return [int(count) for count in re.findall(rf"(\d+) +{FIGURE}", text)]

    assert counts(printed["stahlberg"]) == [2, 0, 3, 2]
    with chdir(home):
        text = run(SCRIPT["main"], *FILES, "--only=stahlberg", "--budget=2500")
    assert counts(text) == [2, 1, 4, 0]  # of the two, one is proved and one is refuted


def test_a_paired_difference_cancels_what_the_two_sides_share():
    found = SCRIPT["paired_difference"](np.mean, [101, 52, 6], [100, 50, 0])
    assert found == pytest.approx((3, 6.572), abs=0.001)  # Student's interval for 1, 2 and 6


def test_a_loop_is_a_phrase_twice_at_the_very_end():
    texts = [(9, 1, 2, 3, 1, 2, 3), (1, 2, 3, 1, 2, 3, 9), (9, 8, 1, 2, 1, 2), ()]
    assert list(map(SCRIPT["ends_in_a_loop"], texts)) == [True, False, False, False]


def test_the_lines_are_chosen_evenly():
    assert list(SCRIPT["evenly_spaced"](3, 10)) == [0, 3, 6]
    assert list(SCRIPT["evenly_spaced"](100, 2)) == [0, 1]
