"""Load a user's function from FILE.py:NAME."""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from minidecode.decoders.blame import blamed_on


class OwnFunction(click.ParamType):  # type: ignore[type-arg]  # not generic in click 8.2
    name = "FILE.py:NAME"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> Callable[..., Any]:
        file, _, name = value.rpartition(":")
        if not file or not name.isidentifier():
            self.fail(
                f"write it as FILE.py:NAME, such as mine.py:my_function, not {value!r}. "
                "To give a function a parameter, name a functools.partial of it in the file"
            )
        if not (path := Path(file).expanduser().absolute()).is_file():
            self.fail(f"there is no file {file}")
        files = ctx.meta.setdefault(__name__, {}) if ctx else {}  # so that each runs only once
        if path not in files:
            sys.path.append(str(path.parent))  # so that it can import the files beside it
            with blamed_on(file):
                files[path] = runpy.run_path(str(path))
        if not callable(function := files[path].get(name)):
            self.fail(f"{file} has no function named {name}")
        return function
