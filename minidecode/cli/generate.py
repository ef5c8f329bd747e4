"""minidecode generate"""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import click

from minidecode.cli.files import check_outputs, file_option
from minidecode.cli.options import given_texts, model_options, setting_options
from minidecode.escaping import printable
from minidecode.generation.grammar import require_matches
from minidecode.generation.progress import progress_bar
from minidecode.generation.run import Run
from minidecode.generation.settings import parse
from minidecode.model import DEFAULT_MODEL, load
from minidecode.reading import read_text
from minidecode.saving import writable


@click.command()
@click.argument("prompts", nargs=-1, metavar="PROMPT...")
@file_option("--prompts", "file", help="Read prompts, one a line.")
@model_options(DEFAULT_MODEL)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each result.")
@file_option("--html", help="Write a page that replays each step.")
@file_option("--svg", help="Draw the search tree.")
@click.option("--explain", is_flag=True, help="Print a table of the candidates at each step.")
@setting_options()
def generate(
    prompts: tuple[str, ...],
    file: Path | None,
    name: str,
    device: str,
    fast: bool,
    as_json: bool,
    html: Path | None,
    svg: Path | None,
    explain: bool,
    **settings: Any,
) -> None:
    """Continue each PROMPT. A prompt of - is read from standard input.

    At each step the model gives every token a score, its logit. By default the best token is taken.
    The options below change the scores, draw at random, or search.

    \b
    minidecode generate "The weather today is"
    minidecode generate "Once upon a time" --top-p 0.9 --seed 0
    minidecode generate "My plan is" --num-beams 4 --num-return-sequences 2 --json
    minidecode generate "Father, please! Help me!" --model shakespeare --num-beams 5
    minidecode generate "My plan is" --num-beams 4 --html search.html
    """
    from minidecode import show
    from minidecode.show.runs import record_replay

    count = parse(settings)["num_return_sequences"]  # report a mistake before any download
    texts = given_texts(*prompts)
    texts += [line for line in read_text(file).split("\n") if line.strip()] if file else []
    if not texts:
        raise click.UsageError(f"{file} has no prompts" if file else "Give a PROMPT.")
    outputs = [writable(path) for path in (html, svg) if path]
    check_outputs(outputs, [file], [name, settings["draft"], settings["amateur"]])
    model = load(name, device, fast)
    run = model.start(list(texts), **settings)
    leads = texts if model.codec.continues_prompt else [""] * len(texts)
    finish_replay = record_replay(run) if outputs else None
    if explain:  # the tables come first, and stay out of JSON's way
        show.explain(run, sys.stderr if as_json else sys.stdout)

    if run.streams and not as_json:
        print(printable(leads[0]), end="", flush=True)
        print_stream(run)
    else:
        with progress_bar(run):
            results = run.by_prompt()
        for index, completions in enumerate(results):
            for rank, completion in enumerate(completions, 1):
                if as_json:
                    print(json.dumps({"prompt": texts[index]} | asdict(completion)))
                    continue
                if len(texts) * count > 1:
                    print(
                        f"--- prompt {index + 1}, result {rank}, logprob {completion.logprob:.2f}"
                    )
                print(printable(leads[index] + completion.text))
    if not as_json:
        report(run)
    if finish_replay:
        replay = finish_replay()
        if html:
            replay.save_html(html)
        if svg:
            replay.save_svg(svg)
    require_matches(run.settings, run.completions())


def print_stream(run: Run) -> None:
    held = ""  # a carriage return waits, to see if it is half of a line's end
    for piece in run.stream():
        text, held = held + piece, "\r" if piece.endswith("\r") else ""
        print(printable(text.removesuffix(held)), end="", flush=True)
    print(printable(held), flush=True)


def report(run: Run) -> None:
    """Say on standard error what the text alone does not show."""
    results = run.completions()
    if run.settings.speculates:
        drafted, accepted, rejected = (
            sum(c.notes[key] for c in results) for key in ("drafted", "accepted", "rejected")
        )
        click.echo(
            f"Accepted {accepted} of {drafted} drafted tokens ({accepted / max(drafted, 1):.0%}), "
            f"and {accepted / max(accepted + rejected, 1):.0%} of those that were checked (alpha).",
            err=True,
        )
    if run.settings["mirostat"] is not None:
        surprise = fmean(c.notes["surprise"] for c in results)
        click.echo(f"The mean surprise was {surprise:.1f} bits a token.", err=True)
    if run.settings["particles"]:
        for [first, *_] in run.by_prompt():
            click.echo(
                "The constraints have an estimated log-probability of "
                f"{first.notes['constraint_logprob']:z.2f}. The effective sample size is "
                f"{first.notes['effective_sample_size']:.1f} of {run.settings['particles']}.",
                err=True,
            )
    if not all(c.notes.get("proved", True) for c in results):
        click.echo(
            "The search's budget ran out: this is the best found, but it is not proved.", err=True
        )
    if any(c.finish_reason == "context" for c in results):
        click.echo("The output reached the end of the model's context.", err=True)
