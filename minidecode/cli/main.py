"""The `minidecode` command: its subcommands, and the one place where errors become messages."""

import errno
import io
import os
import sys
from typing import Any

import click

from minidecode.cli import own_code
from minidecode.cli.audit import audit
from minidecode.cli.chat import chat
from minidecode.cli.compare import compare
from minidecode.cli.generate import generate
from minidecode.cli.homework import homework
from minidecode.cli.score import score
from minidecode.cli.train import train
from minidecode.escaping import printable


class Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        """click itself deals with Ctrl-C, and with a reader that closes the pipe."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                # To a pipe or a file, Windows would write a code page that lacks most characters.
                encoding = None if stream.isatty() else "utf-8"
                stream.reconfigure(encoding=encoding, errors="backslashreplace")
        own_code.loaded.clear()
        try:
            # On Windows, click would expand *, ~ and %NAME% in a prompt, as if it named files.
            return super().main(*args, windows_expand_args=False, **kwargs)
        except MemoryError as error:
            message = f"out of memory: {error}"
        except (ValueError, OSError) as error:
            if own_code.raised_in_own_code(error):
                raise
            message = str(error)
            if _is_a_closed_pipe_on_windows(error):
                _discard_output()
                sys.exit(1)
            if getattr(error, "errno", None) == errno.ENOSPC:
                _discard_output()
        click.echo(f"Error: {printable(message)}", err=True)
        sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        if not sys.stdout:
            raise OSError("standard output is closed")
        try:
            return super().invoke(ctx)
        finally:
            sys.stdout.flush()  # so that a failure to write is reported like any other


def _is_a_closed_pipe_on_windows(error: Exception) -> bool:
    """Windows reports one as an invalid argument, so click does not recognise it."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename
    return is_invalid and os.name == "nt"


def _discard_output() -> None:
    """Or Python would try again, as it exits, to write what it could not."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


@click.group(
    cls=Commands,
    commands=[generate, chat, score, compare, audit, train, homework],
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
