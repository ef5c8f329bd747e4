"""The `minidecode` command: its subcommands, and the one place where errors become messages."""

import errno
import io
import os
import sys
from typing import Any

import click

from minidecode.cli.chat import chat
from minidecode.cli.compare import compare
from minidecode.cli.generate import generate
from minidecode.cli.homework import homework
from minidecode.cli.score import score
from minidecode.cli.train import train


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            raise  # the reader has left, and click ends quietly
        except MemoryError as error:
            raise click.ClickException(f"out of memory: {error}") from error
        except (ValueError, OSError) as error:
            if getattr(error, "errno", None) == errno.ENOSPC:  # or Python would retry as it exits
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            raise click.ClickException(str(error)) from error


@click.group(
    cls=Commands,
    commands=[generate, chat, score, compare, train, homework],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="minidecode")
def main() -> None:
    """See how language models turn logits into text.

    \b
    minidecode generate "The weather today is"
    minidecode generate "Once upon a time" --top-p 0.9 --seed 0
    minidecode compare "The weather today is"
    """
