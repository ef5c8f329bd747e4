"""minidecode score"""

import json
from dataclasses import asdict
from typing import Any

import click

from minidecode.cli.options import given_texts, model_options, setting_options, token_progress
from minidecode.generation.score import Score
from minidecode.model import DEFAULT_MODEL, Model, load


@click.command()
@click.argument("texts", nargs=-1, required=True, metavar="TEXT...")
@click.option("--prompt", default="", help="What comes before the text, and is not scored.")
@model_options(DEFAULT_MODEL)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each text.")
@click.option(
    "--window",
    type=int,
    help="Read a long text this many tokens at a time. By default, the model's context.",
)
@click.option("--stride", type=int, help="How far each window moves on. By default, half a window.")
@setting_options("token_healing")
def score(
    texts: tuple[str, ...],
    prompt: str,
    name: str,
    device: str,
    fast: bool,
    as_json: bool,
    **how: Any,
) -> None:
    """Print each token's log-probability, and the perplexity of each TEXT (- for standard input).

    The perplexity is exp(-the mean log-probability). Lower means less surprising.

    \b
    minidecode score " Paris" " Lyon" --prompt "The capital of France is"
    minidecode score - --json < essay.txt
    """
    prompt, *given = given_texts(prompt, *texts)
    model = load(name, device, fast)
    with token_progress() as show:
        results = model.score(list(given), prompt, show, **how)
    for result in results:
        if as_json:
            print(json.dumps(asdict(result)))
        else:
            print_score(model, result)


def print_score(model: Model, result: Score) -> None:
    for token, logprob in zip(result.tokens, result.token_logprobs):
        print(f"{logprob:9.3f}  {model.piece(token)!r}")
    count = len(result.tokens)
    print(f"{result.logprob:9.3f}  in all, for {count} tokens: perplexity {result.perplexity:.2f}")
    if result.windows > 1:
        print(
            f"{'':9}  read in {result.windows} windows of {result.window} tokens, "
            f"with a stride of {result.stride}"
        )
