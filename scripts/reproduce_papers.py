"""Reproduce four classic findings about decoding, with 95% intervals. See docs/papers.md.

    python scripts/reproduce_papers.py ENGLISH GERMAN

ENGLISH is running text with one sentence a line, and GERMAN is its translation, line for line.
It needs sacrebleu, and takes about 15 minutes on two cores.
"""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

import minidecode
from minidecode import Completion, Score
from minidecode.cli.compare import read_prompts
from minidecode.comparing import Estimate, compare
from minidecode.comparing.intervals import jackknife
from minidecode.comparing.measures import (
    BLEU_TOKENIZER,
    corpus_score,
    logprob_per_token,
    ngram_counts,
    reference_metrics,
    repetition,
)

GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"
TASK = "translate English to German: "
PAPERS = ("holtzman", "koehn", "stahlberg", "eikema")
METRICS = reference_metrics(BLEU_TOKENIZER)

# How each column is computed from its items, and the format of its numbers.
COLUMNS = {
    "logprob/token": (logprob_per_token, ".2f"),
    "repeats": (np.mean, ".1%"),
    "loops": (np.mean, ".0%"),
    "BLEU": (partial(corpus_score, METRICS["bleu"]), ".1f"),
    "chrF": (partial(corpus_score, METRICS["chrf"]), ".1f"),
    "logprob": (np.mean, ".1f"),
    "length": (np.mean, ".1f"),
    "empty": (np.mean, ".0%"),
}
Row = Mapping[str, Sequence[Any]]  # for some of those columns, an item for each prompt


def holtzman(lines: list[str], starts: range, tokens: int) -> None:
    print(f"Holtzman et al. 2020: {tokens} tokens after each of {len(starts)} sentences, by {GPT2}")
    model = minidecode.load(GPT2)
    human = []
    for start in starts:
        following = " " + " ".join(lines[start + 1 : start + 1 + tokens])
        ids = model.encode_after(model.encode(lines[start]), following)
        if len(ids) < tokens:
            raise ValueError("too little text follows a prompt: lower --tokens or --prompts")
        human.append(model.score(ids[:tokens], prompt=lines[start]))

    methods = {
        "greedy": {},
        "beam 16": {"num_beams": 16},
        "sampling": {"do_sample": True},
        "top-p 0.95": {"top_p": 0.95},
    }
    # A longer text repeats more, so all have one length. Beam search could also end at once.
    length = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    outputs = decode(model, [lines[start] for start in starts], methods, **length)
    rows = {name: continuation_row(own) for name, own in {"human": human, **outputs}.items()}
    print_table(rows, differences=[(name, "human") for name in methods])


def koehn(sources: list[str], references: list[str]) -> None:
    print(f"Koehn and Knowles 2017: {len(sources)} translations by {T5}")
    methods = {"greedy": {}} | {f"beam {width}": {"num_beams": width} for width in (4, 16, 64)}
    outputs = decode(minidecode.load(T5), sources, methods)
    rows = {name: translation_row(own, references) for name, own in outputs.items()}
    print_table(rows, [("beam 4", "greedy"), ("beam 16", "beam 4"), ("beam 64", "beam 4")])


def stahlberg(sources: list[str], budget: int) -> None:
    """Any likelier output shows that the empty one is not the best, but only exact search can
    prove that it is. That is slow, so it is given only the sources that beam search leaves open.
    """
    print(f"Stahlberg and Byrne 2019: is the likeliest output empty? {len(sources)} sources, {T5}")
    model = minidecode.load(T5)

    def beats_empty(output: Completion, source: str) -> bool:
        is_whole_text = output.finish_reason == "eos" and output.tokens != model.eos
        return is_whole_text and output.logprob > model.score("", prompt=source).logprob

    beams = model.generate(sources, num_beams=16)
    verdicts = ["no" if is_beaten else "open" for is_beaten in map(beats_empty, beams, sources)]
    print_share("No output of beam 16 is likelier than the empty one", verdicts, "open")

    remaining = [index for index, verdict in enumerate(verdicts) if verdict == "open"]
    searches = model.generate([sources[index] for index in remaining], exact_search=budget)
    for index, best in zip(remaining, searches):
        if beats_empty(best, sources[index]):
            verdicts[index] = "no"
        elif best.notes["proved"] and best.tokens == model.eos:
            verdicts[index] = "yes"
    print_share("Yes: exact search proved it", verdicts, "yes")
    print_share("No: beam 16 or exact search found a likelier output", verdicts, "no")
    print_share(f"Undecided: exact search gave up after {budget:,} prefixes", verdicts, "open")


def eikema(sources: list[str], references: list[str]) -> None:
    print(f"Eikema and Aziz 2020: {len(sources)} translations by {T5}")
    methods = {
        "sample": {"do_sample": True},
        "MBR 30": {"mbr": 30},
        "MBR 30, epsilon": {"mbr": 30, "epsilon_cutoff": 0.02},
        "beam 4": {"num_beams": 4},
    }
    outputs = decode(minidecode.load(T5), sources, methods)
    rows = {name: translation_row(own, references) for name, own in outputs.items()}
    print_table(rows, [("MBR 30", "sample"), ("MBR 30", "beam 4"), ("MBR 30, epsilon", "beam 4")])


def decode(
    model: minidecode.Model, prompts: list[str], methods: Mapping[str, Any], **settings: Any
) -> dict[str, list[Completion]]:
    """Each method's output for each prompt, as `minidecode compare --seed 0` gives it."""
    results = compare(model, prompts, methods, seed=0, **settings).results
    return {name: [output for [output] in result.outputs] for name, result in results.items()}


def continuation_row(texts: Sequence[Completion | Score]) -> Row:
    return {
        "logprob/token": texts,
        "repeats": [repetition(text.tokens) for text in texts],
        "loops": [ends_in_a_loop(text.tokens) for text in texts],
    }


def ends_in_a_loop(tokens: Sequence[int]) -> bool:
    """Whether a text ends with the same phrase, of three tokens or more, twice in a row."""
    return any(tokens[-n:] == tokens[-2 * n : -n] for n in range(3, len(tokens) // 2 + 1))


def translation_row(outputs: list[Completion], references: list[str]) -> Row:
    def counts(metric: str) -> list[Any]:
        pairs = zip(outputs, references, strict=True)
        return [ngram_counts(METRICS[metric], output.text, [good]) for output, good in pairs]

    return {
        "BLEU": counts("bleu"),
        "chrF": counts("chrf"),
        "logprob": [output.logprob for output in outputs],
        "length": [len(output.tokens) for output in outputs],
        "empty": [not output.text for output in outputs],
    }


def estimate(measure: Any, items: Sequence[Any]) -> Estimate:
    return jackknife(measure, [[item] for item in items])


def paired_difference(measure: Any, firsts: Sequence[Any], seconds: Sequence[Any]) -> Estimate:
    """A prompt is left out of both sides at once, so how hard it is cancels out."""

    def difference(pairs: list[tuple[Any, Any]]) -> float:
        return measure([first for first, _ in pairs]) - measure([second for _, second in pairs])

    return estimate(difference, list(zip(firsts, seconds, strict=True)))


def print_table(rows: Mapping[str, Row], differences: list[tuple[str, str]]) -> None:
    """Each row, and then the difference between each of some pairs of rows."""
    columns = {title: COLUMNS[title] for title in next(iter(rows.values()))}
    print_line("", list(columns))
    for name, row in rows.items():
        cells = []
        for title, (measure, style) in columns.items():
            cells.append(estimate(measure, row[title]).text(style))
        print_line(name, cells)
    for first, second in differences:
        cells = []
        for title, (measure, style) in columns.items():
            difference = paired_difference(measure, rows[first][title], rows[second][title])
            cells.append(difference.text(style))
        print_line(f"{first} minus {second}", cells)


def print_line(name: str, cells: list[str]) -> None:
    print(f"{name:28}", *(cell.rjust(13) for cell in cells))


def print_share(title: str, verdicts: list[str], wanted: str) -> None:
    share = estimate(np.mean, [verdict == wanted for verdict in verdicts])
    print(f"{title:56} {verdicts.count(wanted):4} {share.text('.0%'):>11}")


def evenly_spaced(count: int, total: int) -> range:
    """The indices of `count` lines out of `total`, or of all if there are fewer."""
    return range(0, total, max(1, total // count))[:count]


def size_option(flag: str, default: int, help: str) -> Any:
    return click.option(flag, type=click.IntRange(1), default=default, show_default=True, help=help)


@click.command(help=__doc__)
@click.argument("english", type=Path)
@click.argument("german", type=Path)
@click.option("--only", type=click.Choice(PAPERS), multiple=True, help="May be repeated.")
@size_option("--lines", 1200, "Choose among this many lines, from the top of the files.")
@size_option("--sentences", 100, "How many sentences T5 translates.")
@size_option("--prompts", 20, "How many sentences GPT-2 continues.")
@size_option("--tokens", 200, "The length of a continuation.")
@size_option("--budget", 5000, "How many prefixes exact search may try for a sentence.")
@click.option("--save", type=Path, help="A new folder for the chosen lines, to give to compare.")
def main(
    english: Path,
    german: Path,
    only: tuple[str, ...],
    lines: int,
    sentences: int,
    prompts: int,
    tokens: int,
    budget: int,
    save: Path | None,
) -> None:
    text, translations = read_prompts(english, [german])
    text = text[:lines]
    starts, chosen = evenly_spaced(prompts, len(text)), evenly_spaced(sentences, len(text))
    sources = [TASK + text[index] for index in chosen]
    references = [translations[index][0] for index in chosen]
    if save:
        save.mkdir()
        write_lines(save / "prompts.txt", [text[index] for index in starts])
        write_lines(save / "english.txt", [text[index] for index in chosen])
        write_lines(save / "german.txt", references)

    experiments = {
        "holtzman": partial(holtzman, text, starts, tokens),
        "koehn": partial(koehn, sources, references),
        "stahlberg": partial(stahlberg, sources, budget),
        "eikema": partial(eikema, sources, references),
    }
    for paper in only or PAPERS:
        start = time.perf_counter()
        experiments[paper]()
        print(f"({time.perf_counter() - start:.0f} seconds)\n", flush=True)
    print("± is a 95% interval. A difference smaller than its ± may be chance.")


def write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(line + "\n" for line in lines), "utf-8")


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
