"""The dialect of Jinja that chat templates are written in, as transformers defines it.

A template is a program that comes with a checkpoint, so it runs in Jinja's sandbox.
"""

import json
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, ext, nodes, parser, sandbox, utils


@lru_cache(maxsize=16)
def compile_template(source: str) -> Template:
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, ext.loopcontrols]
    )
    environment.filters["tojson"] = tojson
    environment.globals |= {
        "raise_exception": raise_exception,
        "strftime_now": lambda pattern: datetime.now().strftime(pattern),
        "namespace": PublicNamespace,
        "dict": DictMaker(),
    }
    return environment.from_string(source)


class GenerationTag(ext.Extension):
    """{% generation %} marks the text that training learns from. Here it only prints that text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: parser.Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter of this name escapes HTML and sorts the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


class PublicNamespace(utils.Namespace):
    """A namespace on which a template cannot plant one of Python's special methods."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise ValueError(f"a name in a namespace cannot start with an underscore: {name}")
        super().__setitem__(name, value)


class DictMaker:
    """Makes dictionaries, but keeps the `dict` class itself out of a template's reach."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)
