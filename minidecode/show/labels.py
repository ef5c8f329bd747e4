"""Tokens as text to display. Spaces, newlines, control codes and parts of characters get marks."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Protocol, runtime_checkable

from minidecode.decoders.hypothesis import Hypothesis
from minidecode.loading.codec import Codec
from minidecode.model import Model
from minidecode.show.arguments import require
from minidecode.step import Tokens

NEWLINE = "↵"
MARKS = {" ": "␣", "\n": NEWLINE, "\t": "⇥"}
SUMMARY_WIDTH = 28  # about how many characters of a hypothesis fit in a table


@runtime_checkable
class Vocabulary(Protocol):
    """A `Model`, a toy `Table`, or anything else that turns ids into text."""

    def decode(self, tokens: Sequence[int]) -> str: ...


def visible(text: str) -> str:
    r"""The text, with a mark or an escape for each character that could not be seen.

    >>> print(visible(" a\n\x1b"))
    ␣a↵\x1b
    """
    return "".join(MARKS.get(c) or (c if c.isprintable() else ascii(c)[1:-1]) for c in text)


def readable(text: str) -> str:
    """For running text, where spaces and the joiners in Persian words or emoji need no mark."""
    marked = set(text) - {" ", "\N{ZERO WIDTH JOINER}", "\N{ZERO WIDTH NON-JOINER}"}
    return text.translate({ord(c): visible(c) for c in marked})


def output_label(text: str) -> str:
    """An output as running text. A space at either edge is marked, or it could not be seen.

    >>> output_label(" New York ")
    '␣New York␣'
    """
    return isolated(re.sub("^ +| +$", lambda edge: visible(edge[0]), readable(text)))


def isolated(label: str) -> str:
    """The label, with Unicode's two invisible "isolate" characters around each right-to-left line.

    Without them, Hebrew or Arabic would swap places with the next line, or the next cell.
    """
    lines = []
    for line in label.split(NEWLINE):
        if any(unicodedata.bidirectional(c) in ("R", "AL", "AN") for c in set(line)):
            line = f"\N{FIRST STRONG ISOLATE}{line}\N{POP DIRECTIONAL ISOLATE}"
        lines.append(line)
    return NEWLINE.join(lines)


def last(text: str, most: int) -> str:
    """The end of a text, in at most this many characters."""
    return text if len(text) <= most else "…" + text[1 - most :]


def shared_length(a: str, b: str) -> int:
    """How many characters two texts have in common at their start."""
    return len(os.path.commonprefix([a, b]))  # noqa: RUF071


def width(text: str) -> int:
    """How many cells of a monospaced font it takes."""
    spacing = (c for c in text if unicodedata.category(c) not in ("Cf", "Mn"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def differences(outputs: Sequence[Tokens]) -> dict[Tokens, set[int]]:
    """For each output, the few places that tell it from the others, counted back from its end.

    >>> differences([(1, 5, 9), (2, 5, 9), (2, 6, 9)])
    {(1, 5, 9): {2, 3}, (2, 5, 9): {2, 3}, (2, 6, 9): {2}}
    """
    places: dict[Tokens, set[int]] = {output: set() for output in outputs}
    groups, place = [list(places)], 0  # each group holds outputs that end alike so far
    while groups := [group for group in groups if len(group) > 1]:
        place, smaller_groups = place + 1, list[list[Tokens]]()
        for group in groups:
            by_token = defaultdict(list)
            for output in group:
                by_token[output[-place] if place <= len(output) else None].append(output)
            if len(by_token) > 1:
                for output in group:
                    places[output].add(place)
            smaller_groups += by_token.values()
        groups = smaller_groups
    return places


class Labels:
    """The text to display for one model's tokens."""

    def __init__(self, model: Vocabulary) -> None:
        require(model, Vocabulary, "a model or a toy table, whose decode method gives the text")
        self.model = model.codec if isinstance(model, Model) else model
        self.token = cache(self._token)

    def inline(self, token: int) -> str:
        """A token's label, safe to put among other text."""
        return isolated(self.token(token))

    def summaries(self, outputs: Sequence[Tokens]) -> dict[Tokens, str]:
        """A short label for each output: the tokens that tell it from the others, and its end."""
        return {out: self._summary(out, places) for out, places in differences(outputs).items()}

    def special_tokens(self) -> dict[str, str]:
        """The labels of the tokens that begin and end a sequence, and a sentence on each."""
        if not isinstance(self.model, Codec):
            return {}
        meanings = dict.fromkeys(self.model.bos, "marks where the model's own text begins")
        meanings |= dict.fromkeys(self.model.eos, "is the token with which the model ends its text")
        return {self.token(t): f"{self.token(t)} {meaning}." for t, meaning in meanings.items()}

    def prompt(self, tokens: Tokens) -> str:
        if isinstance(self.model, Codec):  # a latent token has no text
            tokens = tuple(token for token in tokens if token < self.model.vocab_size)
        return readable(self.model.decode(tokens))

    def output(self, hypothesis: Hypothesis) -> str:
        if isinstance(self.model, Codec):
            return self.model.decode_after(hypothesis.prompt, hypothesis.tokens)
        return self.model.decode(hypothesis.tokens)

    def _summary(self, output: Tokens, needed: set[int]) -> str:
        """Real spaces are marked, so plain ones can separate the tokens. "…" stands for a gap."""
        places = {place for place in {1, *needed} if place <= len(output)}
        room = SUMMARY_WIDTH - sum(width(self.token(output[-place])) + 2 for place in places)
        for place in range(2, len(output) + 1):
            if place not in places:
                room -= width(self.token(output[-place])) + 1
            if room < 0:
                break
            places.add(place)
        words = []
        for place in sorted(places, reverse=True):
            if place < len(output) and place + 1 not in places:
                words.append("…")
            words.append(self.inline(output[-place]))
        return " ".join(words) or "(prompt)"

    def _token(self, token: int) -> str:
        if not isinstance(self.model, Codec):
            return visible(self.model.decode([token]))
        text, spelling = self.model.piece(token), self.model.tokenizer.id_to_token(token) or ""
        if "\ufffd" in text:  # part of a character: show its bytes
            text = self.model.token_bytes[token].decode(errors="backslashreplace")
        return visible(text or spelling or f"#{token}")
