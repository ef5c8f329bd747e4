"""Say whose code went wrong, when it is a user's own function."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


@contextmanager
def blamed_on(culprit: str) -> Iterator[None]:
    """Add a note to any error, with the culprit and its line."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        files = [(Path(frame.filename), frame.lineno) for frame in frames]
        theirs = [
            f", at line {line} of {file.name}"
            for file, line in files
            if not file.is_relative_to(PACKAGE) and not file.name.startswith("<frozen")
        ]
        if not hasattr(error, "__notes__"):  # or else a method inside this one has been named
            error.add_note(f"This happened in {culprit}{''.join(theirs[:1])}.")
        raise
