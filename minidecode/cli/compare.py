"""minidecode compare"""

import json
import shutil
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from minidecode import saving
from minidecode.cli.files import check_outputs, file_option
from minidecode.cli.methods import read_measures, read_methods
from minidecode.cli.options import given_texts, model_options, setting_options
from minidecode.comparing.experiment import USUAL_METHODS, Experiment, Methods
from minidecode.comparing.measures import BLEU_TOKENIZER, References
from minidecode.comparing.own import OwnMeasures
from minidecode.comparing.results import Comparison, Result, heading, row
from minidecode.escaping import printable
from minidecode.generation.grammar import require_matches
from minidecode.generation.settings import parse
from minidecode.loading.codec import Prompt
from minidecode.model import CHAT_MODEL, DEFAULT_MODEL, load
from minidecode.reading import read_text

PLOT_SUFFIXES = (".png", ".pdf", ".svg")
TEXTS_HEADING = "method           logprob  repeats  output"


@click.command()
@click.argument("prompts", nargs=-1, metavar="PROMPT...")
@file_option("--prompts", "file", help="Read prompts, one a line.")
@click.option("--prefix", default="", help="Put this text before each prompt, such as T5's task.")
@click.option(
    "--chat",
    is_flag=True,
    help=f"Send each prompt as a user's message. The default model is then {CHAT_MODEL}.",
)
@click.option(
    "--method",
    "methods",
    multiple=True,
    callback=read_methods,
    metavar="SETTING=VALUE,...",
    help='Any settings of generate, or "greedy". May be repeated. Seven usual ones by default.',
)
@click.option("--samples", type=int, help="How often to run each method on each prompt.")
@click.option(
    "--references",
    type=Path,
    multiple=True,
    metavar="FILE",
    help="A good output for each line of --prompts. Adds BLEU and chrF. May be repeated.",
)
@click.option(
    "--bleu-tokenizer",
    default=BLEU_TOKENIZER,
    show_default=True,
    help="How sacrebleu splits words for BLEU: zh for Chinese, char for any text with no spaces.",
)
@click.option(
    "--measure",
    "measures",
    multiple=True,
    callback=read_measures,
    metavar="FILE.py:NAME",
    help="Add a column: the mean of your function(prompt, output, references). May be repeated.",
)
@model_options(DEFAULT_MODEL)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each method.")
@file_option("--csv", help="Save every output.")
@file_option("--plot", help="Draw likelihood against diversity.")
@setting_options("max_new_tokens", "min_new_tokens", "stop", "seed")
def compare(
    prompts: tuple[str, ...],
    file: Path | None,
    prefix: str,
    chat: bool,
    methods: Methods,
    samples: int | None,
    references: tuple[Path, ...],
    bleu_tokenizer: str,
    measures: OwnMeasures,
    name: str,
    device: str,
    fast: bool,
    as_json: bool,
    csv: Path | None,
    plot: Path | None,
    **settings: Any,
) -> None:
    """Decode in several ways. One PROMPT shows the texts, and more give a table of measures.

    "repeats" is the share of an output's token trigrams that it has already used. "distinct-n" is
    the number of different n-grams in all of a method's outputs, over the number of words.

    \b
    minidecode compare "The weather today is" --seed 0
    minidecode compare --prompts prompts.txt --method top_p=0.9 --method num_beams=4
    """
    if bool(prompts) == bool(file):
        raise click.UsageError("Give either a PROMPT or --prompts FILE.")
    if references and not file:
        raise click.UsageError("--references goes with --prompts FILE.")
    if plot and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise click.UsageError(f"--plot must end in one of {', '.join(PLOT_SUFFIXES)}.")
    if chat and click.get_current_context().get_parameter_source("name") is ParameterSource.DEFAULT:
        name = CHAT_MODEL
    outputs = [saving.writable(path) for path in (csv, plot) if path]
    second_models = [own.get(role) for own in methods.values() for role in ("draft", "amateur")]
    check_outputs(outputs, [file, *references], [name, *second_models])
    only_texts = len(prompts) == 1 and not (methods or measures or samples or csv or plot)
    methods = methods or USUAL_METHODS
    samples = 1 if samples is None else samples
    texts, answers = read_prompts(file, references) if file else (given_texts(*prompts), None)
    whole: list[Prompt] = [prefix + text for text in texts]
    try:  # an extra may be missing
        experiment = Experiment(
            whole, methods, settings, chat, samples, answers, bleu_tokenizer, measures
        )
        if plot:
            from minidecode.show import figures
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from error

    model = load(name, device, fast)
    for comparison in experiment.run(model, model.step() if only_texts else None):
        if csv:  # after each method, so that a later failure or a closed pipe loses nothing
            comparison.save_csv(csv)
        *earlier, result = comparison.results.values()
        if not earlier and not as_json:
            print(TEXTS_HEADING if only_texts else heading(result, methods))
        if only_texts:
            print(text_json(result) if as_json else text_row(result), flush=True)
        else:
            print(measures_json(result) if as_json else row(result, methods), flush=True)
    if plot:
        saving.write_figure(plot, figures.likelihood_and_diversity(comparison))
    if not only_texts and not as_json:
        print_under_table(comparison)
    for method, result in comparison.results.items():
        require_matches(parse(experiment.methods[method]), list(chain(*result.outputs)))


def text_row(result: Result) -> str:
    [[output]] = result.outputs
    repeats = result.measures["repetition"].value
    return beside(f"{result.method:16}{output.logprob:8.1f}{repeats:9.0%}  ", output.text)


def text_json(result: Result) -> str:
    [[output]] = result.outputs
    fields = {"method": result.method, "repetition": result.measures["repetition"].value}
    fields |= asdict(output)
    if not output.healed:
        del fields["healed"]
    return json.dumps(fields)


def beside(label: str, text: str) -> str:
    """The text, with its control codes spelt out, in a column to the right of the label."""
    width = max(30, shutil.get_terminal_size().columns - len(label))
    return label + ("\n" + " " * len(label)).join(textwrap.wrap(repr(text)[1:-1], width))


def print_under_table(comparison: Comparison) -> None:
    """The table's notes and, if there is only one prompt, each method's texts."""
    print("", *comparison.notes(), sep="\n")
    if len(comparison.prompts) == 1:
        for result in comparison.results.values():
            print(f"\n{printable(result.method)}")
            for output in result.outputs[0]:
                print(beside("  ", output.text))


def measures_json(result: Result) -> str:
    values = {name: estimate.value for name, estimate in result.measures.items()}
    margins = {name: estimate.margin for name, estimate in result.measures.items()}
    sizes = {"seconds": result.seconds, "prompts": len(result.outputs), "outputs": result.count}
    return json.dumps({"method": result.method, **values, "margins": margins, **sizes})


def read_prompts(file: Path, references: Sequence[Path]) -> tuple[list[str], References | None]:
    """The prompts, and the references of each: one from each file, with the same line number."""
    prompts = {index: line for index, line in enumerate(lines_of(file)) if line}
    if not prompts:
        raise ValueError(f"{file} has no prompts")
    columns = []
    for path in references:
        answers = lines_of(path)
        if not any(answers):
            raise ValueError(f"{path} has no references")
        unmatched = [index for index, text in enumerate(answers) if text and index not in prompts]
        unmatched += [index for index in prompts if index >= len(answers)]
        if unmatched:
            raise ValueError(
                f"line {min(unmatched) + 1} has text in only one of {file} and {path}. A reference "
                "must be on its prompt's line: look for a title, or a missing or extra line"
            )
        columns.append([answers[index] for index in prompts])
    return list(prompts.values()), list(zip(*columns)) or None


def lines_of(path: Path) -> list[str]:
    """The lines, less what an editor hides: final spaces, and how an accent is stored."""
    return [line.rstrip() for line in unicodedata.normalize("NFC", read_text(path)).split("\n")]
