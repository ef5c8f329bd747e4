"""T5's step, for many sources and outputs at once. Read tree.py and models/t5.py first.

A token of an output depends only on the tokens before it and on the source. So number the sources,
and give the tree pairs (source, token), each as one id. Every source then has a root of
its own, and every row of a pass knows which source to look at. No source is padded, and all of its
beams or samples share one copy of its keys and values.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, count, pairwise

import numpy as np

from minidecode.fast import products, threads
from minidecode.fast.batching import packed
from minidecode.fast.storage import BUDGET, slot_bytes
from minidecode.fast.tree import PASS_TOKENS, TreeCache
from minidecode.models.layers import attention
from minidecode.models.t5 import T5, Decoder, Memory, cross_attention
from minidecode.models.transformer import Attend, Watch, ignore
from minidecode.step import Array, Tokens


@dataclass(frozen=True, eq=False, repr=False)
class SharedDecoder(Decoder):
    """T5's decoder, on ids that are (the source's number) * V + (the token)."""

    memories: dict[int, Memory] = field(default_factory=dict)

    def forward(
        self, tokens: Array, positions: Array, attend: Attend, watch: Watch = ignore
    ) -> Array:
        rows_of = defaultdict(list)
        for row, number in enumerate((tokens // self.vocab_size).tolist()):
            rows_of[number].append(row)

        def attend_to_sources(layer: int, q: Array) -> Array:
            mixed = np.empty_like(q)
            for number, rows in rows_of.items():
                mixed[:, rows] = cross_attention(q[:, rows], *self.memories[number][layer])
            return mixed

        return self.decode(tokens % self.vocab_size, attend, attend_to_sources)

    def check(self, prefix: Tokens) -> None:
        """`T5.split` has checked the ids, before the sources' numbers were added."""


class T5Cache:
    """A `Step` that remembers many sources, and a tree of the outputs of each."""

    def __init__(self, network: T5) -> None:
        self.network, self.decoder = network, SharedDecoder(**vars(network.decoder))
        self.tree = TreeCache(self.decoder)
        self.numbers: dict[Tokens, int] = {}  # of the sources that are encoded
        self.unused_numbers = count()
        self.largest_call = 0  # in tokens of its sources

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        pairs = [self.network.split(prefix) for prefix in prefixes]
        sources = dict.fromkeys(source for source, _ in pairs)
        self.make_room_for(sources)
        self.add([source for source in sources if source not in self.numbers])
        paths = []
        for source, output in pairs:
            offset = self.numbers[source] * self.network.vocab_size
            paths.append(tuple([offset + token for token in output]))
        return self.tree(paths)

    def make_room_for(self, sources: Collection[Tokens]) -> None:
        """Forget the other sources, once they take more than the budget beyond the largest call."""
        self.largest_call = max(self.largest_call, sum(map(len, sources)))
        if sum(map(len, self.numbers)) > self.largest_call + BUDGET // slot_bytes(self.decoder):
            for source in self.numbers.keys() - sources:
                del self.decoder.memories[self.numbers.pop(source)]

    def add(self, sources: Sequence[Tokens]) -> None:
        """Encode sources: together, and in several threads if there are many tokens."""
        for one_pass in packed(sources, len, PASS_TOKENS):
            sizes = [len(source) for source in one_pass]
            shares = threads.deal(one_pass, sizes)
            with products.strips_for(sum(sizes)):
                encoded = threads.run(lambda share, wait: self.encode(share), shares)
            for source, memory in zip(chain(*shares), chain(*encoded)):
                number = next(self.unused_numbers)
                self.decoder.memories[number] = memory
                self.numbers[source] = number

    def encode(self, sources: Sequence[Tokens]) -> list[Memory]:
        """The sources are the rows of one pass, and each attends only to itself."""
        encoder, array = self.network.encoder, self.decoder.array
        spans = [slice(*ends) for ends in pairwise(accumulate(map(len, sources), initial=0))]
        longest = max(map(len, sources))
        bias = encoder.position_bias(array(range(longest)), longest)

        def attend(q: Array, k: Array, v: Array) -> Array:
            mixed = np.empty_like(q)
            for source, rows in zip(sources, spans):
                own_bias = bias[:, : len(source), : len(source)]
                mixed[:, rows] = attention(q[:, rows], k[:, rows], v[:, rows], own_bias)
            return mixed

        memory = self.decoder.memory_of(encoder.forward(array(list(chain(*sources))), attend))
        # Copies, so that each source's arrays lie together, and can be freed without the rest.
        return [[(k[:, rows].copy(), v[:, rows].copy()) for k, v in memory] for rows in spans]
