"""The text of an output: whole, or piece by piece as it grows, and cut at any stop string."""

from collections.abc import Sequence

from minidecode.generation.healing import Start
from minidecode.loading.codec import Codec
from minidecode.loading.text import is_loose_byte
from minidecode.step import Tokens


class OutputText:
    def __init__(self, codec: Codec, start: Start, stops: Sequence[str]) -> None:
        self.codec, self.start, self.stops = codec, start, stops
        self.decoded = 0  # while streaming: how many tokens have been shown in full,
        self.shown = ""  # and what has been shown of those after them

    def whole(self, tokens: Tokens) -> str:
        text = self._from(0, tokens)
        return text[: min((text.index(stop) for stop in self.stops if stop in text), default=None)]

    def has_stop(self, prompt: Tokens, tokens: Tokens) -> bool:
        """Any stop string must end in the last token, so first look only at the last few."""
        recent = max(0, len(tokens) - max(len(stop.encode()) for stop in self.stops) - 8)
        texts = (self._from(first, tokens) for first in sorted({recent, 0}, reverse=True))
        return all(any(stop in text for stop in self.stops) for text in texts)

    def next_piece(self, tokens: Tokens) -> str:
        """What a growing output has added, less any end that might still change."""
        if is_loose_byte(self.codec.tokenizer, tokens[-1]):
            return ""
        text = self._from(self.decoded, tokens)
        settled = text.rstrip("\ufffd")  # the start of a character
        starts = (stop[:n] for stop in self.stops for n in range(1, len(stop)))
        held_back = max((len(start) for start in starts if settled.endswith(start)), default=0)
        piece = settled[len(self.shown) : len(settled) - held_back]
        self.shown += piece
        if text and self.shown == text:
            self.decoded, self.shown = len(tokens), ""
        return piece

    def _from(self, first: int, tokens: Tokens) -> str:
        """The text of tokens[first:]. An output starts with what healing took off the prompt."""
        text = self.codec.decode_after(self.start.prefix + tokens[:first], tokens[first:])
        if first:
            return text
        # Under a grammar, several tokens may share the writing of it.
        return "" if self.start.healed.startswith(text) else text.removeprefix(self.start.healed)
