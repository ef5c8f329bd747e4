"""Parse a student's file or notebook cell, even if parts of it are not valid Python."""

import ast
import textwrap
import warnings
from collections.abc import Iterable, Iterator

# Python raises the last two for code that is nested too deeply.
PARSE_ERRORS = SyntaxError, ValueError, RecursionError, MemoryError
RUN_THEIR_CELL = "%%time", "%%capture", "%%prun"  # other cell magics define no names


def parse(cell: str, filename: str) -> tuple[list[ast.stmt], dict[str, Exception]]:
    """A cell's statements, and the text and error of each top-level block that does not parse."""
    lines = textwrap.dedent(cell).split("\n")
    if (magic := cell_magic(cell)) and magic[0] not in RUN_THEIR_CELL:
        return [], {}
    broken: dict[str, Exception] = {}
    while isinstance(parsed := _try_parse(lines, filename), Exception):
        at = min(getattr(parsed, "lineno", None) or 1, len(lines)) - 1
        code = lines[at].lstrip()
        if code.startswith("%time ") or "= %time " in code:  # it runs the rest of its line
            before, _, after = lines[at].partition("%time ")
            lines[at] = before + after.lstrip()
        elif code.startswith(("!", "%")):  # a shell command, or another magic
            lines[at] = lines[at].removesuffix(code) + "pass"
        else:
            start, end = _broken_block(lines, at)
            broken["\n".join(lines[start:end])] = parsed
            lines[start:end] = [""] * (end - start)
    return [part for statement in parsed for part in _split_import(statement)], broken


def cell_magic(cell: str) -> list[str]:
    """The words of the %% line that a notebook's cell starts with. Most cells have none."""
    for line in cell.split("\n"):
        if (words := line.split()) and not words[0].startswith("#"):
            return words if words[0].startswith("%%") else []
    return []


def _split_import(statement: ast.stmt) -> list[ast.stmt]:
    """`import a, b` as two statements, so that one can fail alone."""
    if not isinstance(statement, ast.Import):
        return [statement]
    return [ast.copy_location(ast.Import([name]), statement) for name in statement.names]


def _try_parse(lines: list[str], filename: str = "") -> list[ast.stmt] | Exception:
    try:
        with warnings.catch_warnings(action="ignore"):  # such as an invalid escape in a string
            return ast.parse("\n".join(lines), filename).body
    except PARSE_ERRORS as error:
        return error


def _broken_block(lines: list[str], at: int) -> tuple[int, int]:
    """Where the top-level block starts and ends that causes an error at a line.

    It may come before that line: a `def` with no body is reported at the next statement.
    """
    starts = [i for i, line in enumerate(lines) if line[:1] not in ("", *" \t#)]}")]
    earlier = (i for i in reversed(starts) if i <= at)
    start = next((i for i in earlier if isinstance(_try_parse(lines[:i]), list)), 0)
    end = next((i for i in starts if i > start and any(lines[start:i])), len(lines))
    return (start, end) if any(lines[start:end]) else (0, len(lines))


def definitions(cells: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The name and body of each top-level `def`. A body leaves out comments and the docstring."""
    for cell in cells:
        statements, broken = parse(cell, "")
        for node in statements:
            if isinstance(node, ast.FunctionDef):
                body = node.body if ast.get_docstring(node) is None else node.body[1:]
                yield node.name, "".join(map(ast.dump, body))
        for text in broken:
            if text.startswith("def "):
                yield text.removeprefix("def ").partition("(")[0].strip(), text
