"""minidecode chat"""

import sys
from typing import Any

import click

from minidecode.cli.generate import print_stream, report
from minidecode.cli.options import model_options, progress_bar, setting_options
from minidecode.generation.settings import Settings
from minidecode.loading.text import MOST_CHARACTERS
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
    minidecode chat --model dialogue --num-beams 20 --mmi bidi
    """
    Settings.parse(settings)
    model = load(name, device)
    messages = [{"role": "system", "content": system}] if system else []
    model.start_chat([*messages, {"role": "user", "content": "Hello"}], **settings)  # fail early
    typed, lines = sys.stdin.isatty(), click.open_file("-", encoding="utf-8-sig")
    while True:
        click.echo("> " if typed else "", nl=False, err=True)
        if not (line := lines.readline(MOST_CHARACTERS + 1)):
            return
        if not line.strip():
            continue
        try:
            message = {"role": "user", "content": line.removesuffix("\n")}
            run = model.start_chat([*messages, message], **settings)
        except ValueError as error:
            if not typed:
                raise
            click.echo(f"Error: {error}", err=True)  # the conversation so far is kept
            continue
        if not run.streams:
            with progress_bar(run):
                run.completions()
        print_stream(run)
        report(run)
        messages += [message, {"role": "assistant", "content": run.completions()[0].text}]
