"""minidecode chat"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from minidecode.cli.generate import print_stream, report
from minidecode.cli.options import model_options, setting_options
from minidecode.escaping import printable
from minidecode.generation.chat import without_oldest_turns
from minidecode.generation.grammar import require_matches
from minidecode.generation.progress import progress_bar
from minidecode.generation.settings import parse
from minidecode.loading.template import Messages, Variables
from minidecode.loading.text import MAX_BYTES
from minidecode.model import CHAT_MODEL, load
from minidecode.reading import stdin_lines


@click.command()
@model_options(CHAT_MODEL)
@click.option("--system", help="Standing instructions for the model, which come before the chat.")
@click.option(
    "--chat-template-kwargs",
    "variables",
    metavar="JSON",
    callback=lambda context, option, text: text and _json_object(text),
    help="""Switches for the model's chat format, such as '{"enable_thinking": false}'.""",
)
@setting_options()
def chat(
    name: str,
    device: str,
    fast: bool,
    system: str | None,
    variables: Variables | None,
    **settings: Any,
) -> None:
    """Talk with a model: each line is a message, and Ctrl-D (Ctrl-Z on Windows) ends the chat.

    A reply may run to 256 tokens, unless --max-new-tokens says otherwise. When the chat outgrows
    the model's context, the oldest turns are dropped.

    \b
    minidecode chat --temperature 0.7
    echo "What is the capital of France?" | minidecode chat
    minidecode chat --model dialogue --num-beams 50 --mmi bidi
    """
    parse(settings)
    model = load(name, device, fast)
    messages: Messages = [{"role": "system", "content": system}] if system else []
    hello = {"role": "user", "content": "Hello"}
    model.start_chat([*messages, hello], settings, variables)  # report any mistake straight away
    all_match = True
    for line in typed_lines():
        whole = [*messages, {"role": "user", "content": line}]
        try:
            kept = without_oldest_turns(model.codec, whole, variables, settings["max_new_tokens"])
            run = model.start_chat(kept, settings, variables)
        except ValueError as error:
            if not sys.stdin.isatty():
                raise
            click.echo(f"Error: {printable(str(error))}", err=True)  # the chat so far is kept
            continue
        if dropped := len(whole) - len(kept):
            click.echo(
                f"The context is full, so the {dropped} oldest messages were dropped.", err=True
            )
        if not run.streams:
            with progress_bar(run):
                run.completions()
        print_stream(run)
        report(run)
        messages = [*kept, {"role": "assistant", "content": run.completions()[0].text}]
        try:
            require_matches(run.settings, run.completions())
        except ValueError as error:  # the chat goes on
            click.echo(f"Error: {error}", err=True)
            all_match = False
    if not all_match:
        click.get_current_context().exit(1)


def _json_object(text: str) -> Variables:
    try:
        return dict(json.loads(text).items())
    except (ValueError, AttributeError) as error:
        raise click.BadParameter("write it as a JSON object") from error


def typed_lines() -> Iterator[str]:
    lines = stdin_lines(MAX_BYTES + 1)
    while True:
        if sys.stdin and sys.stdin.isatty():
            click.echo("> ", nl=False, err=True)
        if (line := next(lines, None)) is None:
            return
        if line.strip():
            yield line
