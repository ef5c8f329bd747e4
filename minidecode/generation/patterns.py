r"""Write a regular expression of Python's in the dialect of Rust's, which llguidance reads.

>>> print(in_rust_dialect(r'{"a": [&\s]{,2}}'))
\{"a": [\&[\s\x1c-\x1f]]{0,2}\}
"""

import re

# The parts in which the two can differ: an escape, a class, a quantifier, or a brace that is text.
PART = re.compile(
    r"(?s)\\.|\[\^?\]?(?:\\.|[^\]])*\]|(?P<quantifier>[*+?]|\{(?:[0-9]+|[0-9]*,[0-9]*)\})\+?|[{}]"
)
PART_OF_A_CLASS = re.compile(r"(?s)\\.|[\[&~]|(?<=-)-")
ESCAPES = {
    r"\w": r"[\p{L}\p{N}_]",
    r"\W": r"[^\p{L}\p{N}_]",
    r"\s": r"[\s\x1c-\x1f]",
    r"\S": r"[^\s\x1c-\x1f]",
    r"\Z": r"\z",
    r"\<": "<",
    r"\>": ">",
}


def in_rust_dialect(pattern: str) -> str:
    try:
        is_verbose = re.compile(pattern).flags & re.VERBOSE
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"regex is not a regular expression: {error}") from None
    if is_verbose:
        raise ValueError("regex cannot be enforced: write it without the verbose flag, (?x)")
    return PART.sub(_rewritten, pattern)


def _rewritten(part: re.Match[str]) -> str:
    text = part[0]
    if quantifier := part["quantifier"]:
        if text != quantifier:
            raise ValueError(f"regex cannot be enforced: {text} is a possessive quantifier")
        return quantifier.replace("{,", "{0,")
    if text.startswith("["):
        return "[" + PART_OF_A_CLASS.sub(_escaped, text[1:])
    return _escaped(part)


def _escaped(part: re.Match[str]) -> str:
    """A lone character here is text to Python, and an operator to Rust."""
    return ESCAPES.get(part[0], part[0]) if len(part[0]) == 2 else "\\" + part[0]
