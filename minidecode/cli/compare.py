"""minidecode compare"""

import json
import shutil
import textwrap
from dataclasses import asdict
from typing import Any

import click

from minidecode.cli.options import given_texts, model_options, setting_options
from minidecode.generation.progress import progress_bar
from minidecode.generation.settings import parse
from minidecode.model import DEFAULT_MODEL, load
from minidecode.step import Tokens

METHODS: dict[str, dict[str, Any]] = {
    "greedy": {},
    "temperature 0.5": {"temperature": 0.5},
    "temperature 1": {"temperature": 1.0},
    "temperature 1.5": {"temperature": 1.5},
    "top-k 40": {"top_k": 40},
    "top-p 0.9": {"top_p": 0.9},
    "beam 4": {"num_beams": 4},
}


@click.command()
@click.argument("prompt")
@model_options(DEFAULT_MODEL)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each method.")
@setting_options("max_new_tokens", "min_new_tokens", "stop", "seed")
def compare(prompt: str, name: str, device: str, as_json: bool, **settings: Any) -> None:
    """Decode one PROMPT in several ways, side by side.

    "repeats" is the share of an output's token trigrams that it has already used.

    \b
    minidecode compare "The weather today is" --seed 0
    """
    parse(settings)
    [prompt], model = given_texts(prompt), load(name, device)
    step = model.step()  # shared, so that the prompt is computed once
    runs = {m: model.start(prompt, step=step, **settings | own) for m, own in METHODS.items()}
    heading = f"{'method':16}{'logprob':>8}{'repeats':>9}  "
    if not as_json:
        print(heading + "output")
    for method, run in runs.items():
        with progress_bar(run):
            [result] = run.completions()
        repeats = repetition(result.tokens)
        if as_json:
            print(
                json.dumps({"method": method, "repetition": repeats} | asdict(result)), flush=True
            )
            continue
        width = max(30, shutil.get_terminal_size().columns - len(heading))
        text = ("\n" + " " * len(heading)).join(textwrap.wrap(repr(result.text)[1:-1], width))
        print(f"{method:16}{result.logprob:8.1f}{repeats:9.0%}  {text}", flush=True)


def repetition(tokens: Tokens) -> float:
    """
    >>> repetition((1, 2, 3, 1, 2, 3))
    0.25
    """
    trigrams = list(zip(tokens, tokens[1:], tokens[2:]))
    return 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0.0
