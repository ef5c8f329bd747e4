"""The engine that `load` uses: the plain one, with everything in this package put in its place."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from minidecode.decoders.hypothesis import Record
from minidecode.decoders.sampling import Choose
from minidecode.fast import cuda, penalties, scoring, shortlist
from minidecode.fast.batching import together, waves
from minidecode.fast.products import FastLinear, with_linear_layers
from minidecode.fast.rnn import Memo
from minidecode.fast.storage import Storage
from minidecode.fast.trie import TrieCache
from minidecode.filters import Filter
from minidecode.generation.engine import Engine, Job
from minidecode.models.rnn.network import RNN
from minidecode.models.transformer import Transformer
from minidecode.step import Array, Step, Tokens


class FastEngine(Engine):
    def __init__(self, network: Transformer | RNN, device: str = "cpu") -> None:
        linear = cuda.CublasLinear if device == "cuda" else FastLinear
        super().__init__(with_linear_layers(network, linear), device)
        self.idle_storage: list[Storage] = []  # on a GPU, the graphs pass from one call to the next
        # glibc hands freed memory back to the system, and is slow to get it again, until it has
        # seen a block this large come and go. The block is never touched, so it costs nothing.
        np.empty(31 * 2**20, np.uint8)

    def step(self, cache: bool = True) -> Step:
        if not cache:
            return super().step(cache)
        if isinstance(self.network, RNN):
            return Memo(self.network)
        if self.device == "cuda":
            return cuda.graph_cache(self.network, self.idle_storage)
        return TrieCache(Storage(self.network))

    def run(self, step: Step, jobs: Sequence[Job]) -> Iterator[tuple[Job, Record]]:
        # Beams and samples make more copies of their logits, so fewer of them fit in the memory.
        most = 256 if all(job.rows == 1 for job in jobs) else 128
        for wave in waves(jobs, partial(self.rows_at_once, most=most)):
            if isinstance(step, TrieCache) and self.device == "cpu":
                step.slots.enough = sum(len(job.prompt) + job.rows * job.length for job in wave)
            decoders, prompts = [job.decoder for job in wave], [job.prompt for job in wave]
            for number, record in together(step, decoders, prompts):
                yield wave[number], record

    def token_logprobs(self, step: Step, prompt: Tokens, tokens: Tokens) -> list[float]:
        if isinstance(step, TrieCache) and self.device == "cpu" and len(tokens) > scoring.SHORT:
            return scoring.token_logprobs(step, prompt, tokens)
        return super().token_logprobs(step, prompt, tokens)

    def rows_at_once(self, prompt_length: int, new_tokens: int, most: int = 128) -> int:
        """More would cost memory and gain little."""
        network = self.network
        if isinstance(network, RNN):
            return 512
        # Each head of each layer stores a key and a value, at 4 bytes a number.
        slot_bytes = 8 * network.depth * network.kv_heads * network.head_dim
        # A GPU attends without tiles, so there the time grows with rows * tokens.
        rows, tokens = (256, 2**13) if self.device == "cuda" else (most, 2**30 // slot_bytes)
        return max(1, min(rows, tokens // (prompt_length + new_tokens)))

    def quick_filter(self, function: Callable[[Array, Any], Array], value: Any) -> Filter:
        if self.device == "cuda":  # a GPU is quickest on the whole batch
            return super().quick_filter(function, value)
        return shortlist.quick_filter(function, value)

    def quick_penalty(self, function: Callable[..., Array]) -> Callable[..., Array]:
        return function if self.device == "cuda" else penalties.quick_penalty(function)

    def quick_choose(self, choose: Choose) -> Choose:
        return choose if self.device == "cuda" else partial(shortlist.among_the_possible, choose)
