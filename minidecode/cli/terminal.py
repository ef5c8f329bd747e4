"""Print text so that it stays text: a terminal would obey an escape code in it."""

import re

CONTROL_CODE = re.compile(r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def as_text(text: str) -> str:
    r"""The text with its control codes spelt out, apart from tabs and the ends of lines.

    >>> print(as_text("a\x1b[2Jb\rc"))
    a\x1b[2Jb\rc
    """
    return CONTROL_CODE.sub(lambda code: ascii(code[0])[1:-1], text)
