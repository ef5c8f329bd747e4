"""What every decoder works with.

A decoder grows hypotheses, one token at a time, until `Stopping` says that they are finished. It is
a generator that yields a `Record` after each step, and the last record holds the answer. Streaming,
progress bars and the replay page all just read those records.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from minidecode.step import Array, Tokens


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A prompt and some output. It stores its last token only, and a backpointer to the rest."""

    prompt: Tokens
    parent: Hypothesis | None = field(default=None, repr=False)
    token: int = -1
    logprob: float = 0.0  # the model's own total, before any filter
    score: float = 0.0  # what the decoder ranks by
    finish_reason: str | None = None

    def path(self) -> list[Hypothesis]:
        """Follow the backpointers: one hypothesis for each output token, first to last."""
        path, node = [], self
        while node.parent:
            path.append(node)
            node = node.parent
        return path[::-1]

    @property
    def tokens(self) -> Tokens:
        return tuple([node.token for node in self.path()])

    @property
    def prefix(self) -> Tokens:
        return self.prompt + self.tokens

    def extend(
        self, token: int, logprob: float, stopping: Stopping, score: float | None = None
    ) -> Hypothesis:
        """This hypothesis and one more token, to which the model gave `logprob`."""
        total = self.logprob + logprob
        reason = stopping.reason(self.prompt, (*self.tokens, token))
        return Hypothesis(
            self.prompt, self, token, total, total if score is None else score, reason
        )


@dataclass(frozen=True)
class Stopping:
    """When a hypothesis is finished. `stop` is how stop strings reach code that sees only ids."""

    max_new_tokens: int
    eos: Collection[int] = ()
    context: int = sys.maxsize
    stop: Callable[[Tokens, Tokens], bool] | None = None

    def room(self, prompt: Tokens) -> int:
        """The most tokens that can follow the prompt."""
        return min(self.max_new_tokens, self.context - len(prompt))

    def reason(self, prompt: Tokens, tokens: Tokens) -> str | None:
        if tokens[-1] in self.eos:
            return "eos"
        if self.stop and self.stop(prompt, tokens):
            return "stop"
        if len(tokens) >= self.max_new_tokens:
            return "length"
        return "context" if len(prompt) + len(tokens) >= self.context else None


@dataclass(frozen=True, eq=False)
class Record:
    """One step: the model scored some hypotheses, the parents, and the decoder extended them."""

    parents: Sequence[Hypothesis]
    logits: Array  # (B, V): what the model answered
    children: Sequence[Hypothesis]  # any that is neither live nor finished was dropped
    live: Sequence[Hypothesis]  # what the next step will ask about
    finished: Sequence[Hypothesis]  # the answer so far
    notes: Mapping[str, float] = field(default_factory=dict)

    @staticmethod
    def of(
        parents: Sequence[Hypothesis], logits: Array, children: Sequence[Hypothesis], **notes: float
    ) -> Record:
        """The record of a step that drops nothing."""
        live = [h for h in children if not h.finish_reason]
        return Record(
            parents, logits, children, live, [h for h in children if h.finish_reason], notes
        )


def answer(decoder: Iterator[Record]) -> Sequence[Hypothesis]:
    """Run a decoder to its end, keeping only the last record."""
    return deque(decoder, maxlen=1)[0].finished


# A decoder lets its caller change the scores (B, V) of the hypotheses, by filters for example.
Adjust = Callable[[Array, Sequence[Hypothesis]], Array]


def unchanged(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
    return scores
