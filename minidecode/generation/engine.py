"""An engine runs a network for the decoders. This one is the plain way; fast/engine.py is quick."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from minidecode.decoders import scoring
from minidecode.decoders.hypothesis import Record
from minidecode.decoders.sampling import Choose
from minidecode.filters import Filter
from minidecode.models.cache import KVCache
from minidecode.models.rnn.network import RNN
from minidecode.models.transformer import Transformer
from minidecode.step import Array, Step, Tokens

ROWS_OF_LOGITS = 512  # at once, when scoring: those of a whole long text take gigabytes


@dataclass(frozen=True, eq=False)
class Job:
    """One decoder, for some or all of the results of one prompt."""

    index: int  # the prompt's
    first: int  # the number of its first sample
    prompt: Tokens
    decoder: Callable[[Step], Iterator[Record]]
    rows: int  # the most prefixes that it gives the step at once
    length: int  # the most tokens that it adds to each
    results: int | None  # how many of its finished hypotheses count; None means all
    batches: bool  # whether it can share its calls of the step with other jobs


class Engine:
    def __init__(self, network: Transformer | RNN, device: str = "cpu") -> None:
        self.network, self.device = network, device

    def step(self, cache: bool = True) -> Step:
        """Prefixes -> next-token logits, with a fresh cache or with none."""
        if isinstance(self.network, RNN):
            return self.network.step(cache)
        return KVCache(self.network) if cache else self.network.uncached_step

    def run(self, step: Step, jobs: Sequence[Job]) -> Iterator[tuple[Job, Record]]:
        """Every record of every job, one job after another."""
        return ((job, record) for job in jobs for record in job.decoder(step))

    def token_logprobs(self, step: Step, prompt: Tokens, tokens: Tokens) -> list[float]:
        logprobs = []
        for start in range(0, len(tokens), ROWS_OF_LOGITS):
            piece = tokens[start : start + ROWS_OF_LOGITS]
            logprobs += scoring.token_logprobs(step, prompt + tokens[:start], piece)
        return logprobs

    def rows_at_once(self, prompt_length: int, new_tokens: int) -> int:
        """How many samples to draw side by side."""
        return 1

    def quick_filter(self, function: Callable[[Array, Any], Array], value: Any) -> Filter:
        """A built-in filter with its setting, or another function that gives the same result."""
        return lambda logits: function(logits, value)

    def quick_penalty(self, function: Callable[..., Array]) -> Callable[..., Array]:
        """A penalty, or another function that gives the same result for one row."""
        return function

    def quick_choose(self, choose: Choose) -> Choose:
        """The inverse CDF's `choose`, or another function that gives the same result."""
        return choose
