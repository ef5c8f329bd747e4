"""Text in which nothing hides: spaces, newlines, control codes and parts of characters all show."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Protocol

from minidecode.decoders.hypothesis import Hypothesis
from minidecode.loading.codec import Codec
from minidecode.loading.text import is_loose_byte
from minidecode.model import Model
from minidecode.step import Tokens

MARKS = {" ": "␣", "\n": "↵", "\t": "⇥"}

# A byte-level vocabulary spells a printable byte as itself, and the others as U+0100 onwards.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTES = {chr(b): b for b in _PRINTABLE} | {chr(256 + i): b for i, b in enumerate(_OTHERS)}


class Vocabulary(Protocol):
    """A `Model`, a toy `Table`, or anything else that turns ids into text."""

    def decode(self, tokens: Sequence[int]) -> str: ...


def visible(text: str) -> str:
    r"""
    >>> print(visible(" a\n\x1b"))
    ␣a↵\x1b
    """
    return "".join(MARKS.get(c) or (c if c.isprintable() else ascii(c)[1:-1]) for c in text)


def readable(text: str) -> str:
    """For running text, where a space between words needs no mark."""
    return " ".join(map(visible, text.split(" ")))


def last(text: str, most: int) -> str:
    return text if len(text) <= most else "…" + text[1 - most :]


def width(text: str) -> int:
    """How many cells of a monospaced font it takes."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


class Labels:
    def __init__(self, model: Vocabulary) -> None:
        self.model = model.codec if isinstance(model, Model) else model
        self.token = cache(self._token)

    def tail(self, hypothesis: Hypothesis, most: int = 26) -> str:
        """The end of its output. Real spaces are marked, so plain ones can part the tokens."""
        text = ""
        while hypothesis.parent and len(text) <= most:
            text, hypothesis = f"{self.token(hypothesis.token)} {text}", hypothesis.parent
        return last(text.rstrip(), most) or "(prompt)"

    def prompt(self, tokens: Tokens) -> str:
        if isinstance(self.model, Codec):  # a latent token has no text
            tokens = tuple(token for token in tokens if token < self.model.vocab_size)
        return readable(self.model.decode(tokens))

    def output(self, hypothesis: Hypothesis) -> str:
        if isinstance(self.model, Codec):
            return readable(self.model.decode_after(hypothesis.prompt, hypothesis.tokens))
        return readable(self.model.decode(hypothesis.tokens))

    def _token(self, token: int) -> str:
        if not isinstance(self.model, Codec):
            return visible(self.model.decode([token]))
        text, spelling = self.model.piece(token), self.model.tokenizer.id_to_token(token) or ""
        if "\ufffd" in text:  # part of a character: show its bytes
            if is_loose_byte(self.model.tokenizer, token):
                text = f"\\x{spelling[3:5].lower()}"
            elif BYTES.keys() >= set(spelling):
                text = bytes(BYTES[c] for c in spelling).decode(errors="backslashreplace")
        return visible(text or spelling or f"#{token}")
