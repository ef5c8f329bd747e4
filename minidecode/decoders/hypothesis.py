"""What every decoder works with. Read greedy.py first, to see these in use.

A hypothesis is one possible output, finished or not. A decoder extends hypotheses, a token at a
time, until `Stopping` says that they are finished. It is a generator that yields a `Record` after
each step, and the last record holds the answer. Streaming, progress bars and the replay page all
just read those records, so no decoder has to know about them.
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
    logprob: float = 0.0  # the model's own log-probability of the output, before any filter
    score: float = 0.0  # what the decoder ranks by
    finish_reason: str | None = None
    sequence: int = 0  # which sample it is, when several are drawn side by side

    def path(self) -> list[Hypothesis]:
        """Follow the backpointers: one hypothesis for each output token, first to last."""
        path, node = [], self
        while node.parent:
            path.append(node)
            node = node.parent
        return path[::-1]

    @property
    def tokens(self) -> Tokens:
        """The output."""
        return tuple([node.token for node in self.path()])

    @property
    def prefix(self) -> Tokens:
        """The prompt and the output: what the step is given."""
        return self.prompt + self.tokens

    def extend(
        self, token: int, logprob: float, stopping: Stopping, score: float | None = None
    ) -> Hypothesis:
        """This hypothesis and one more token, to which the model gave `logprob`."""
        token, total = int(token), self.logprob + float(logprob)
        score = total if score is None else float(score)
        reason = stopping.reason(self.prompt, (*self.tokens, token))
        return Hypothesis(self.prompt, self, token, total, score, reason, self.sequence)


@dataclass(frozen=True)
class Stopping:
    """When a hypothesis is finished."""

    max_new_tokens: int
    eos: Collection[int] = ()  # the end-of-sequence tokens
    context: int = sys.maxsize  # the most tokens in the prompt and the output together
    stop: Callable[[Tokens, Tokens], bool] | None = None  # (prompt, output) -> whether to stop

    def __post_init__(self) -> None:
        require_positive(max_new_tokens=self.max_new_tokens, context=self.context)

    def room(self, prompt: Tokens) -> int:
        """The most tokens that can follow the prompt."""
        return min(self.max_new_tokens, self.context - len(prompt))

    def reason(self, prompt: Tokens, tokens: Tokens) -> str | None:
        """Why an output is finished, or None if it is not."""
        if len(prompt) >= self.context:
            raise ValueError(f"the prompt leaves no room in the context of {self.context:,}")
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
    logits: Array  # (B, V): the model's, a row for each parent
    children: Sequence[Hypothesis]  # any that is neither live nor finished was dropped
    live: Sequence[Hypothesis]  # the parents of the next step
    finished: Sequence[Hypothesis]  # the answer so far
    notes: Mapping[str, float] = field(default_factory=dict)  # anything else worth reporting
    final: bool = False  # True if these tokens will never be taken back, so they can be streamed

    @staticmethod
    def of(
        parents: Sequence[Hypothesis], logits: Array, children: Sequence[Hypothesis], **notes: float
    ) -> Record:
        """The record of a decoder that keeps every child, and never goes back."""
        live = [child for child in children if not child.finish_reason]
        finished = [child for child in children if child.finish_reason]
        return Record(parents, logits, children, live, finished, notes, final=True)


def answer(decoder: Iterator[Record]) -> Sequence[Hypothesis]:
    """Run a decoder to its end, and return what it found."""
    [last_record] = deque(decoder, maxlen=1)  # keeps only the last
    return last_record.finished


# Every decoder lets its caller change the model's logits (B, V) before it picks, by filters for
# example: adjust(logits, the hypothesis of each row) -> scores (B, V).
Adjust = Callable[[Array, Sequence[Hypothesis]], Array]


def unchanged(logits: Array, hypotheses: Sequence[Hypothesis]) -> Array:
    return logits


@dataclass(frozen=True)
class Completion:
    """A finished hypothesis, as `generate` returns it."""

    text: str  # the continuation alone, without EOS or a stop string
    tokens: Tokens  # every token generated, a final EOS included
    logprob: float  # the model's own total, before filters and length penalty
    token_logprobs: tuple[float, ...]
    finish_reason: str  # "eos", "stop", "length" or "context"
    score: float  # what it was ranked by
    notes: Mapping[str, float]  # what the decoder reports, such as an acceptance rate
    healed: str = ""  # the end of the prompt that the tokens write again: see token healing


def require_positive(**counts: int) -> None:
    for name, count in counts.items():
        if not count >= 1 or count % 1 > 0:
            raise ValueError(f"{name} must be a whole number, at least 1, not {count}")
