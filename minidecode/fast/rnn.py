"""An encoder-decoder's step, run in batches and with a bounded cache.

It gives the same logits as `RNN.step`. Rows whose sources have similar lengths run together, so
that little work goes on padding, and the states that were least recently used are forgotten.
"""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from minidecode.models.rnn.common import Memory, State
from minidecode.models.rnn.network import RNN
from minidecode.step import Array, Tokens

SPARE_BYTES = 32 * 2**20
BATCH_POSITIONS = 8192  # a batch's rows times its longest source, which bounds its memory
PER_POSITION = {"source", "keys", "values", "attention", "coverage"}  # the arrays with an S axis


class Memo:
    """A step that remembers (memory, state) by prefix. Only a bare source's entry has the memory.

    It has room for what its largest call needed, and `capacity` bytes more. With any less, a large
    batch would push out its own sources, and would encode them again for every token.
    """

    def __init__(self, rnn: RNN, capacity: int = SPARE_BYTES) -> None:
        self.rnn, self.capacity = rnn, capacity
        self.size = self.largest_call = 0  # in bytes
        self.known: OrderedDict[Tokens, tuple[Memory, State]] = OrderedDict()

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        source_of = {prefix: self.rnn.source_of(prefix) for prefix in map(tuple, prefixes)}
        batches = similar_lengths(source_of)
        parts = [self.logits(batch) for batch in batches]
        self.forget_others({*source_of, *source_of.values()})
        if len(batches[0]) == len(prefixes):  # one batch with no repeats, so already in order
            return parts[0]
        row_of = {prefix: row for row, prefix in enumerate(chain.from_iterable(batches))}
        return np.concatenate(parts)[self.rnn.on_device([row_of[tuple(p)] for p in prefixes])]

    def logits(self, source_of: dict[Tokens, Tokens]) -> Array:
        """The logits after each prefix of one batch, which maps them to their sources."""
        sources = list(source_of.values())
        if new := [source for source in dict.fromkeys(sources) if source not in self.known]:
            memory, state = self.rnn.encode(new)
            for row, source in enumerate(new):
                self.remember(source, unpadded(memory, row, source), unpadded(state, row, source))

        for missing in self.missing_by_depth(source_of):
            memory = padded([self.known[source][0] for source in missing.values()])
            state = padded([self.known[prefix[:-1]][1] for prefix in missing])
            [state] = self.rnn.decode(memory, state, [[prefix[-1] for prefix in missing]])
            for row, (prefix, source) in enumerate(missing.items()):
                self.remember(prefix, {}, unpadded(state, row, source))

        # Of the memory, the logits need only the source's tokens, for copying.
        memory = padded([self.known[source][0] for source in sources], only="source")
        return self.rnn.logits(memory, padded([self.known[prefix][1] for prefix in source_of]))

    def missing_by_depth(self, source_of: dict[Tokens, Tokens]) -> list[dict[Tokens, Tokens]]:
        """The states to compute: first those one token past a known state, then two, and so on."""
        depths: list[dict[Tokens, Tokens]] = []
        for prefix, source in source_of.items():
            start = len(prefix)
            while prefix[:start] not in self.known:
                start -= 1
            depths += [{} for _ in range(len(prefix) - start - len(depths))]
            for missing, end in zip(depths, range(start + 1, len(prefix) + 1), strict=False):
                missing[prefix[:end]] = source
        return depths

    def remember(self, prefix: Tokens, memory: Memory, state: State) -> None:
        self.known[prefix] = memory, state
        self.size += size_of(prefix, (memory, state))

    def forget_others(self, used: set[Tokens]) -> None:
        for prefix in used:
            self.known.move_to_end(prefix)
        needed = sum(size_of(prefix, self.known[prefix]) for prefix in used)
        self.largest_call = max(self.largest_call, needed)
        while self.size > self.largest_call + self.capacity:
            self.size -= size_of(*self.known.popitem(last=False))


def similar_lengths(source_of: dict[Tokens, Tokens]) -> list[dict[Tokens, Tokens]]:
    """The same prefixes and sources, in batches of at most `BATCH_POSITIONS` once padded."""
    if len(source_of) * (max(map(len, source_of.values())) + 1) <= BATCH_POSITIONS:
        return [source_of]
    batches: list[dict[Tokens, Tokens]] = [{}]
    for prefix, source in sorted(source_of.items(), key=lambda item: len(item[1])):
        if (len(batches[-1]) + 1) * (len(source) + 1) > BATCH_POSITIONS:
            batches.append({})
        batches[-1][prefix] = source
    return batches


def size_of(prefix: Tokens, entry: tuple[Memory, State]) -> int:
    """Roughly the bytes that an entry holds, Python's own included."""
    return 500 + 8 * len(prefix) + sum([array.nbytes for part in entry for array in part.values()])


def unpadded(batch: State, row: int, source: Tokens) -> State:
    """One row without its padding, copied so that it does not keep the whole batch alive."""
    return {
        name: (array[row, -len(source) - 1 :] if name in PER_POSITION else array[row]).copy()
        for name, array in batch.items()
    }


def padded(rows: Sequence[State], only: str | None = None) -> State:
    """The rows as one batch, with zeros (PAD) on the left of the shorter ones."""
    if len(rows) == 1 and not only:  # nothing to pad, and so nothing to copy
        return {name: array[None] for name, array in rows[0].items()}
    batch = {}
    for name, first in rows[0].items():
        if only in (None, name):
            longest = max(len(row[name]) for row in rows)
            stacked = np.zeros((len(rows), longest, *first.shape[1:]), first.dtype, like=first)
            for index, row in enumerate(rows):
                stacked[index, -len(row[name]) :] = row[name]
            batch[name] = stacked
    return batch
