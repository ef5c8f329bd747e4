"""minidecode chat"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from minidecode.cli.generate import print_stream, report
from minidecode.cli.options import model_options, opened, progress_bar, setting_options
from minidecode.generation.settings import Settings
from minidecode.loading.text import MOST_BYTES
from minidecode.model import CHAT_MODEL, load


@click.command()
@model_options(CHAT_MODEL)
@click.option("--system", help="A system message to begin with.")
@setting_options()
def chat(name: str, device: str, system: str | None, **settings: Any) -> None:
    """Talk with a model: each line is a message, and Ctrl-D ends the chat.

    A reply may run to 256 tokens, unless --max-new-tokens says otherwise.

    \b
    minidecode chat --temperature 0.7
    echo "What is the capital of France?" | minidecode chat
    minidecode chat --model dialogue --num-beams 50 --mmi bidi
    """
    Settings.parse(settings)
    model = load(name, device)
    messages = [{"role": "system", "content": system}] if system else []
    model.start_chat([*messages, {"role": "user", "content": "Hello"}], **settings)  # fail early
    for line in typed_lines():
        try:
            message = {"role": "user", "content": line}
            run = model.start_chat([*messages, message], **settings)
        except ValueError as error:
            if not sys.stdin.isatty():
                raise
            click.echo(f"Error: {error}", err=True)  # the conversation so far is kept
            continue
        if not run.streams:
            with progress_bar(run):
                run.completions()
        print_stream(run)
        report(run)
        messages += [message, {"role": "assistant", "content": run.completions()[0].text}]


def typed_lines() -> Iterator[str]:
    with opened(Path("-")) as lines:
        while True:
            click.echo("> " if lines.isatty() else "", nl=False, err=True)
            if not (line := lines.readline(MOST_BYTES + 1)):
                return
            if line.strip():
                yield line.removesuffix("\n")
