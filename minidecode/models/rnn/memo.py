"""An encoder-decoder as a `Step`: whole prefixes in, next-token logits out.

The decoder's state after a prefix follows from its state after one token fewer. So the step keeps
a memo from prefixes to states, and runs only the tokens that it has not met. The chain begins at
the bare source, whose entry is what the encoder made of it.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from minidecode.models.rnn import attention, classroom, latent
from minidecode.models.rnn.common import (
    BOM,
    PAD,
    REVERSE,
    Architecture,
    Config,
    State,
    no_dropout,
    source_batch,
)
from minidecode.models.rnn.gru import Weights
from minidecode.step import Array, Step, Tokens, softmax

ARCHITECTURES: dict[str, Architecture] = {
    "classroom": classroom,
    "attention": attention,
    "latent": latent,
}
MEMO_BYTES = 64 * 2**20


@dataclass(frozen=True, eq=False)
class RNN:
    """A trained encoder-decoder. A prefix is [latent token] source BOM output."""

    config: Config
    weights: Weights

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.config.architecture]

    @property
    def vocab_size(self) -> int:
        return self.config.vocab_size

    @property
    def context(self) -> int:
        return self.config.context

    @property
    def reverse_token(self) -> int | None:
        """The token that, put before a reply, asks for the message; None if it was not taught."""
        return REVERSE if self.config.reversible else None

    def latent_token(self, seed: int) -> int | None:
        """The token that, put first in a prefix, draws z with `seed`; None if there is no z."""
        if not self.config.latent_size:
            return None
        return self.vocab_size + seed % (2**63 - self.vocab_size)  # still fits an int64

    def step(self, cache: bool = True) -> Step:
        return Memo(self) if cache else partial(uncached_step, self)

    def attention(self, prefix: Tokens) -> Array:
        """Where the model looked (T, S) to write each output token. The last column is BOM's."""
        if self.architecture is not attention:
            raise ValueError(f"a {self.config.architecture} model has no attention to show")
        _, states = self.run(prefix)
        return np.stack([state["look"][0, :, 0] for state in states])[:-1]

    def source_of(self, prefix: Tokens) -> Tokens:
        """The part of a prefix before BOM, once the whole has been checked."""
        if len(prefix) > self.context:
            raise ValueError(f"{len(prefix)} tokens do not fit the context of {self.context}")
        if BOM not in prefix:
            raise ValueError(f"a prefix needs the begin-of-message token ({BOM}) after its source")
        words = prefix[1:] if self.config.latent_size else prefix
        if min(prefix) < 0 or max(words, default=0) >= self.vocab_size:
            raise ValueError(f"token ids must be from 0 to {self.vocab_size - 1}")
        return prefix[: prefix.index(BOM)]

    def array(self, values: object) -> Array:
        """`values` on the device that holds the weights."""
        return np.asarray(values, like=self.weights["embedding"])

    def encode(self, sources: Sequence[Tokens]) -> tuple[State, State]:
        if self.architecture is not latent:
            batch = self.array(source_batch(sources))
            return self.architecture.encode(self.weights, batch, no_dropout)
        noise = np.zeros((len(sources), self.config.latent_size), dtype=np.float32)
        words = list(sources)
        for row, source in enumerate(sources):
            if source and source[0] >= self.vocab_size:
                random = np.random.default_rng(source[0] - self.vocab_size)
                noise[row], words[row] = random.normal(size=noise.shape[1]), source[1:]
        batch = self.array(source_batch(words))
        return latent.encode(self.weights, batch, no_dropout, self.array(noise))

    def decode(self, memory: State, state: State, tokens: Sequence[Sequence[int]]) -> list[State]:
        """The states after each row of `tokens` (T, B)."""
        return self.architecture.decode(self.weights, memory, state, self.array(tokens), no_dropout)

    def run(self, prefix: Tokens) -> tuple[State, list[State]]:
        """One prefix from scratch: its memory, and the states from BOM on."""
        source = self.source_of(prefix)
        memory, state = self.encode([source])
        return memory, self.decode(memory, state, [[token] for token in prefix[len(source) :]])

    def logits(self, memory: State, state: State) -> Array:
        """Next-token logits (B, V), with any copying mixed in."""
        logits, copy = self.architecture.predict(self.weights, state, no_dropout)
        if copy is not None:
            probs = softmax(logits) * np.maximum(1 - copy.sum(axis=-1, keepdims=True), 1e-7)
            rows = np.arange(len(probs), like=probs)[:, None]
            places = rows * self.vocab_size + memory["tokens"][..., 0]  # CuPy needs one flat index
            np.add.at(probs.reshape(-1), places, copy)
            logits = np.log(np.maximum(probs, 1e-37))
        for never in (PAD, BOM, REVERSE):
            logits[:, never] = -np.inf
        return logits


def uncached_step(model: RNN, prefixes: Sequence[Tokens]) -> Array:
    """The slow, obvious twin of `Memo`."""
    runs = (model.run(tuple(prefix)) for prefix in prefixes)
    return np.concatenate([model.logits(memory, states[-1]) for memory, states in runs])


class Memo:
    """A step that remembers (memory, state) by prefix, and forgets the least recently used."""

    def __init__(self, model: RNN, capacity: int = MEMO_BYTES) -> None:
        self.model, self.capacity, self.size = model, capacity, 0
        self.known: OrderedDict[Tokens, tuple[State, State]] = OrderedDict()

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        prefixes = [tuple(prefix) for prefix in prefixes]
        sources = [self.model.source_of(prefix) for prefix in prefixes]
        if new := [source for source in dict.fromkeys(sources) if source not in self.known]:
            memory, state = self.model.encode(new)
            for row, source in enumerate(new):
                self.remember(source, row_of(memory, row, source), row_of(state, row, source))

        for wave in self.waves(prefixes, sources):
            memory = batch_of([self.known[source][0] for source in wave.values()])
            state = batch_of([self.known[prefix[:-1]][1] for prefix in wave])
            [state] = self.model.decode(memory, state, [[prefix[-1] for prefix in wave]])
            for row, (prefix, source) in enumerate(wave.items()):
                self.remember(prefix, {}, row_of(state, row, source))

        memory = batch_of([self.known[source][0] for source in sources], only="tokens")
        logits = self.model.logits(memory, batch_of([self.known[prefix][1] for prefix in prefixes]))
        for used in (*prefixes, *sources):
            self.known.move_to_end(used)
        while self.size > self.capacity and self.known:
            self.size -= size_of(*self.known.popitem(last=False))
        return logits

    def waves(
        self, prefixes: Sequence[Tokens], sources: Sequence[Tokens]
    ) -> list[dict[Tokens, Tokens]]:
        """The missing prefixes, each with its source, in batches that need only earlier batches."""
        waves: list[dict[Tokens, Tokens]] = []
        for prefix, source in zip(prefixes, sources, strict=True):
            start = len(prefix)
            while prefix[:start] not in self.known:
                start -= 1
            waves += [{} for _ in range(len(prefix) - start - len(waves))]
            for wave, end in zip(waves, range(start + 1, len(prefix) + 1), strict=False):
                wave[prefix[:end]] = source
        return waves

    def remember(self, prefix: Tokens, memory: State, state: State) -> None:
        self.known[prefix] = memory, state
        self.size += size_of(prefix, (memory, state))


def size_of(prefix: Tokens, entry: tuple[State, State]) -> int:
    """Roughly the bytes that an entry holds, Python's own included."""
    return 500 + 8 * len(prefix) + sum(array.nbytes for part in entry for array in part.values())


def row_of(batch: State, row: int, source: Tokens) -> State:
    """One row without its padding, copied so that it does not keep the whole batch alive."""
    return {
        name: (array[row, -len(source) - 1 :] if array.ndim == 3 else array[row]).copy()
        for name, array in batch.items()
    }


def batch_of(rows: Sequence[State], only: str | None = None) -> State:
    """The inverse of `row_of`: rows stacked, with zeros (PAD) on the left of the shorter ones."""
    batch = {}
    for name, first in rows[0].items():
        if only in (None, name):
            longest = max(len(row[name]) for row in rows)
            stacked = np.zeros((len(rows), longest, *first.shape[1:]), first.dtype, like=first)
            for index, row in enumerate(rows):
                stacked[index, -len(row[name]) :] = row[name]
            batch[name] = stacked
    return batch
