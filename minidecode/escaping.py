"""Keep text as text: a terminal would obey an escape code in it, and a spreadsheet a formula."""

import re

# Characters that a terminal would obey, that reorder text, or that UTF-8 cannot hold.
CONTROL = re.compile(
    "\r(?!\n)|[\0-\b\v\f\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    r"""The text, with each control character spelled out, apart from tabs and the ends of lines.

    >>> print(printable("a\x1b[2Jb\rc"))
    a\x1b[2Jb\rc
    """
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def as_cell(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and holds 32,767 characters."""
    text = printable(text)
    return ("'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text)[:32_000]
