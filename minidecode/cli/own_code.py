"""Load a user's function from FILE.py:NAME."""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from traceback import extract_tb
from typing import Any

import click

loaded: dict[Path, dict[str, Any]] = {}  # the names that each of the user's files defines


def files() -> list[Path]:
    """The user's files, and those beside them that they have imported."""
    folders = {path.parent for path in loaded}
    imported = [vars(module).get("__file__") for module in list(sys.modules.values()) if module]
    return [*loaded, *(Path(file) for file in imported if file and Path(file).parent in folders)]


def raised_in_own_code(error: BaseException) -> bool:
    """Whether the traceback passes through one of the user's files, and so is worth showing."""
    return any(Path(frame.filename) in loaded for frame in extract_tb(error.__traceback__))


def forbid_exit() -> None:
    """If sys.exit is ending the command, make that an error, or its status could mean success."""
    if isinstance(error := sys.exception(), SystemExit):
        raise click.ClickException(f"your code called sys.exit({error.code!r}), so the run ended")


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
        if ctx:
            ctx.find_root().call_on_close(forbid_exit)
        if not loaded.get(path):
            sys.path.append(str(path.parent))  # so that it can import the files beside it
            loaded[path] = {}  # listed first, in case it raises an error
            loaded[path] = runpy.run_path(str(path))
        if not callable(function := loaded[path].get(name)):
            self.fail(f"{file} has no function named {name}")
        return function
