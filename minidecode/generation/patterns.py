r"""Write a regular expression of Python's in the dialect of Rust's, which llguidance reads.

>>> print(in_rust_dialect(r'{"a": [&x]{,2}}'))
\{"a": [\&x]{0,2}\}
"""

import re
from functools import cache

# The parts in which the two can differ: an escape, a class, a quantifier, or a brace that is text.
PART = re.compile(
    r"(?s)\\.|\[\^?\]?(?:\\.|[^\]])*\]|(?P<quantifier>[*+?]|\{(?:[0-9]+|[0-9]*,[0-9]*)\})\+?|[{}]"
)
PART_OF_A_CLASS = re.compile(r"(?s)\\.|[\[&~]|(?<=-)-")
ESCAPES = {r"\Z": r"\z", r"\<": "<", r"\>": ">"}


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
    text = part[0]
    if len(text) == 1:  # it is text to Python, and an operator to Rust
        return "\\" + text
    if text[1] in "dswDSW":
        return f"[{'^' if text.isupper() else ''}{_ranges_of(text.lower())}]"
    return ESCAPES.get(text, text)


@cache
def _ranges_of(escape: str) -> str:
    """The characters that Python matches with it. Rust has other rules, and another Unicode."""
    runs = re.finditer(escape + "+", "".join(map(chr, range(0x110000))))
    return "".join(rf"\U{run.start():08x}-\U{run.end() - 1:08x}" for run in runs)
