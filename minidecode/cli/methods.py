"""Read --method "top_p=0.9,temperature=0.8", with the options of `generate`, and --measure."""

import difflib
import re
from collections import defaultdict
from typing import Any

import click

from minidecode.cli.options import setting_options
from minidecode.cli.own_code import OwnFunction
from minidecode.comparing.experiment import USUAL_METHODS, Methods
from minidecode.comparing.own import OwnMeasures
from minidecode.generation.keywords import SETTINGS
from minidecode.generation.kinds import Biases, Pattern, Texts

# A comma ends a value only if another NAME= follows, so that `stop=,` can be written.
SEPARATOR = re.compile(r",(?=\s*[\w-]+\s*=)")


def read_methods(context: click.Context, _: object, texts: tuple[str, ...]) -> Methods:
    """The settings of each method, whose name is the text that was typed."""
    methods = {}
    for text in texts:
        if text in methods:
            raise click.BadParameter(f"{text!r} is given twice")
        try:
            methods[text] = USUAL_METHODS[text] if text in USUAL_METHODS else _read(text, context)
        except click.BadParameter as error:
            raise click.BadParameter(f"in {text!r}: {error.message}") from None
    return methods


def read_measures(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> OwnMeasures:
    """The function of each FILE.py:NAME, by that NAME."""
    measures = {}
    for text in texts:
        name = text.rpartition(":")[2]
        if name in measures:
            raise click.BadParameter(f"two measures are named {name}")
        measures[name] = OwnFunction().convert(text, option, context)
    return measures


def _read(text: str, context: click.Context) -> dict[str, Any]:
    given: dict[click.Parameter, list[str]] = defaultdict(list)
    options = _options()
    for pair in SEPARATOR.split(text):
        name, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter("write greedy, or settings such as top_p=0.9,temperature=0.8")
        name = _plain(name)
        if name not in options:
            near = difflib.get_close_matches(name, options, 1)
            raise click.BadParameter(": try ".join([f"there is no setting {name}", *near]))
        keeps_spaces = isinstance(SETTINGS[str(options[name].name)].kind, Texts | Biases | Pattern)
        given[options[name]].append(value if keeps_spaces else value.strip())
    return {str(option.name): _value(option, values, context) for option, values in given.items()}


def _options() -> dict[str, click.Parameter]:
    """Each setting's option, by its keyword and by its flag: `filters` and `filter`."""
    options = click.command()(setting_options()(lambda: None)).params
    return {_plain(name): each for each in options for name in (str(each.name), each.opts[0])}


def _plain(name: str) -> str:
    return name.strip().lower().removeprefix("--").replace("-", "_")


def _value(option: click.Parameter, values: list[str], context: click.Context) -> Any:
    if len(values) > 1 and not option.multiple:
        raise click.BadParameter(f"{option.name} is given twice")
    value = option.type_cast_value(context, values if option.multiple else values[0])
    return option.callback(context, option, value) if option.callback else value
