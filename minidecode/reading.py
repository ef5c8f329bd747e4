"""Read the text that a user brings, from a file or from standard input."""

import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

MAX_FILE_BYTES = 100_000_000
NOT_WHITESPACE = re.compile(r"\S")


def read_text(path: Path) -> str:
    """The text of a file, or of standard input for "-", less the newline that ends it."""
    is_stdin = str(path) == "-"
    name = "standard input" if is_stdin else path
    if is_stdin and not sys.stdin:
        raise OSError("standard input is closed")
    with nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{name} is too long: the limit is {MAX_FILE_BYTES:,} bytes")
    return decode_text(data, str(name))


def decode_text(data: bytes, name: str) -> str:
    """A file's bytes as text, with plain line ends and none at the end. `name` is for errors."""
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, or UTF-16 as PowerShell's > writes
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 text: save it as UTF-8") from error
    if "\0" in text:
        raise ValueError(f"{name} is not UTF-8 text: it holds a null character")
    # A carriage return alone ends a line only in a file with no line feed. Splitting at a stray one
    # would shift the lines against those of an aligned file.
    line_end = "\r{0,2}\n" if "\n" in text else "\r"
    # Joined files keep their byte-order marks, each at the start of a line.
    return re.sub(line_end + "\ufeff?", "\n", text).removesuffix("\n")


def stdin_lines(max_length: int) -> Iterator[str]:
    """Each line of standard input as it arrives, in the encodings that `read_text` takes."""
    if not sys.stdin:
        raise OSError("standard input is closed")
    stream: Any = sys.stdin.buffer
    if not hasattr(stream, "peek"):  # bytes in memory
        stream = io.BufferedReader(stream)
    text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)))
    try:
        while line := text.readline(max_length):
            yield line.removesuffix("\n")
    except UnicodeDecodeError as error:
        raise ValueError("standard input is not UTF-8 text: save it as UTF-8") from error


def json_records(text: str, **options: Any) -> Iterator[tuple[str, Any]]:
    r"""Each record of JSON Lines or of a JSON array, with its place for use in a message.

    A record is an object or a flat list, and may span lines. `options` go to `json.JSONDecoder`.

    >>> list(json_records('["a", "b"]\n[{"c": 1}]'))
    [('line 1', ['a', 'b']), ('line 2, item 1', {'c': 1})]
    """
    decoder = json.JSONDecoder(**options)
    line, start, end = 1, 0, 0
    while found := NOT_WHITESPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"line {line} does not start a whole JSON value ({error})") from error
        if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
            for number, item in enumerate(value, 1):
                yield f"line {line}, item {number}", item
        else:
            yield f"line {line}", value
