"""Options and input that several commands share."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from minidecode.cli.own_code import OwnFunction
from minidecode.generation.keywords import SETTINGS, Setting
from minidecode.generation.kinds import (
    Biases,
    Function,
    Functions,
    ModelName,
    Number,
    OneOf,
    Pattern,
    Schema,
    Texts,
)
from minidecode.reading import read_text

Command = TypeVar("Command", bound=Callable[..., Any])
SCHEMA_FILES = "minidecode.schema_files"  # the key under which click keeps those that were read


def model_options(default: str) -> Callable[[Command], Command]:
    help = "A name on the Hugging Face hub, a folder, or shakespeare, dialogue or dialogue-latent."
    name = click.option("--model", "name", default=default, show_default=True, help=help)
    device = click.option(
        "--device",
        type=click.Choice(["cpu", "cuda"]),
        default="cpu",
        help="cuda means an NVIDIA GPU.",
    )
    fast = click.option(
        "--fast/--no-fast",
        default=True,
        help="--no-fast runs one sequence at a time, on the plain KV cache.",
    )
    return lambda command: name(device(fast(command)))


def setting_options(*only: str) -> Callable[[Command], Command]:
    """An option for each of the settings, or for `only` these."""

    def decorate(command: Command) -> Command:
        for name, setting in reversed(SETTINGS.items()):
            if name in only or not only:
                command = _option(name, setting)(command)
        return command

    return decorate


def _option(name: str, setting: Setting) -> Callable[[Command], Command]:
    flag = "--" + name.replace("_", "-")
    how: dict[str, Any] = {"default": None, "help": setting.help}
    match setting.kind:
        case OneOf(values=(True, False)):
            flag += f"/--no-{flag[2:]}"
        case OneOf(values=values):
            how["type"] = click.Choice(values, case_sensitive=False)
        case Number(whole=whole):
            how["type"] = int if whole else float
        case Texts():
            how["multiple"] = True
        case Biases():
            how |= {"multiple": True, "callback": _biases, "metavar": "TOKEN=BIAS"}
            how["help"] += " TOKEN is an id, or a token's text."
        case Function():
            how["type"] = OwnFunction()
        case Functions():
            flag = flag.removesuffix("s")  # each use names one
            how |= {"type": OwnFunction(), "multiple": True}
        case Pattern():
            how["metavar"] = "PATTERN"
        case Schema():
            how |= {"type": Path, "callback": _schema, "metavar": "FILE"}
        case ModelName():
            how["metavar"] = "MODEL"
    if how.get("multiple"):
        how["help"] += " May be repeated."
    return click.option(flag, name, **how)


def _biases(context: object, option: object, pairs: tuple[str, ...]) -> dict[int | str, float]:
    try:
        split = [pair.rsplit("=", 1) for pair in pairs]
        return {int(key) if key.isdecimal() else key: float(bias) for key, bias in split}
    except ValueError as error:
        raise click.BadParameter("write it as ID=BIAS or TEXT=BIAS") from error


def _schema(context: object, option: object, path: Path | None) -> Any:
    if path is None:
        return None
    click.get_current_context().meta.setdefault(SCHEMA_FILES, []).append(path)
    try:
        schema = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise click.BadParameter(f"{path} is not JSON: {error}") from error
    if not isinstance(schema, dict):
        raise click.BadParameter(f"{path} must hold one JSON object")
    return schema


def given_texts(*arguments: str) -> list[str]:
    """The arguments, with standard input in place of "-"."""
    if arguments.count("-") > 1:
        raise click.UsageError("Standard input can be read only once, so give - only once.")
    return [read_text(Path("-")) if text == "-" else text for text in arguments]


@contextmanager
def token_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield a callback (done, total) that updates a progress bar."""
    from tqdm import tqdm

    with tqdm(unit="token", leave=False, disable=None) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show
