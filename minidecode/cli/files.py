"""Options that name files, and the check that a command overwrites none of its inputs."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from minidecode.cli import own_code
from minidecode.cli.options import SCHEMA_FILES, Command


def file_option(*names: str, **attributes: Any) -> Callable[[Command], Command]:
    """An option for one path. Repeating it is an error, where click would keep only the last."""
    attributes = {"type": Path, "metavar": "FILE", **attributes}
    return click.option(*names, multiple=True, callback=_at_most_one, **attributes)


def _at_most_one(context: object, option: object, paths: tuple[Path, ...]) -> Path | None:
    if len(paths) > 1:
        raise click.BadParameter("give it only once")
    return paths[0] if paths else None


def check_outputs(
    outputs: Iterable[Path], inputs: Iterable[Path | None], models: Iterable[str | None] = ()
) -> None:
    """Refuse an output that is another output or an input. An input of None was not given.

    The user's own code and schemas count as input, as do the files in the folders of the `models`.
    """
    taken = [*filter(None, inputs), *own_code.files()]
    taken += click.get_current_context().meta.get(SCHEMA_FILES, [])
    for name in filter(None, models):
        files = Path(os.path.expanduser(name)).glob("*")
        taken += [path for path in files if path.suffix in (".json", ".safetensors", ".jinja")]
    taken = [path.resolve() for path in taken]
    for output in outputs:
        real = output.resolve()
        if any(_is_same_file(real, other) for other in taken):
            raise click.UsageError(f"{output} is also an input or another output of this command.")
        taken.append(real)


def _is_same_file(first: Path, second: Path) -> bool:
    """Unequal paths can name one file, as where a file system ignores letter case."""
    return first.samefile(second) if first.exists() and second.exists() else first == second
