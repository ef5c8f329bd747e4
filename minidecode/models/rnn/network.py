"""An encoder-decoder as a `Step`: whole prefixes in, next-token logits out.

A prefix is the source, the begin-of-message token (BOM), and then the output so far. The decoder's
state after a prefix follows from its state after one token fewer, back to the bare source, whose
state comes from the encoder. So a cache is only a dict from prefixes to states.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from minidecode.models.rnn import attention, classroom, gru, latent
from minidecode.models.rnn.common import (
    BOM,
    PAD,
    REVERSE,
    Architecture,
    Memory,
    RNNConfig,
    State,
    source_batch,
)
from minidecode.models.rnn.layers import Cell, Layers, Parameters
from minidecode.step import Array, Step, Tokens, softmax

ARCHITECTURES: dict[str, Architecture] = {
    "classroom": classroom,
    "attention": attention,
    "latent": latent,
}


@dataclass(frozen=True, eq=False)
class RNN:
    """A trained encoder-decoder. `dataclasses.replace(rnn, gru_step=yours)` runs your own cell."""

    config: RNNConfig
    weights: Parameters
    gru_step: Cell = gru.gru_step

    def step(self, cache: bool = True) -> Step:
        """The step that `--no-fast` runs. The default, in fast/rnn.py, works in batches."""
        return partial(self.one_by_one, known={}) if cache else self.uncached_step

    def uncached_step(self, prefixes: Sequence[Tokens]) -> Array:
        return self.one_by_one(prefixes, known={})

    def one_by_one(
        self, prefixes: Sequence[Tokens], known: dict[Tokens, tuple[Memory, State]]
    ) -> Array:
        """`known` holds the state after each prefix that has been seen."""
        rows = []
        for prefix in map(tuple, prefixes):
            source = self.source_of(prefix)
            if source not in known:
                known[source] = self.encode([source])
            for end in range(len(source), len(prefix)):
                if prefix[: end + 1] not in known:
                    memory, state = known[prefix[:end]]
                    [state] = self.decode(memory, state, [[prefix[end]]])
                    known[prefix[: end + 1]] = memory, state
            rows.append(self.logits(*known[prefix]))
        return np.concatenate(rows)

    def encode(self, sources: Sequence[Tokens]) -> tuple[Memory, State]:
        """The decoder's memory and first state, with a row for each source."""
        if self.architecture is not latent:
            return self.architecture.encode(self.layers, self.on_device(source_batch(sources)))
        noise = np.zeros((len(sources), self.config.latent_size), dtype=np.float32)
        words = list(sources)
        for row, source in enumerate(sources):
            if source and source[0] >= self.vocab_size:  # see `latent_token`
                random = np.random.default_rng(source[0] - self.vocab_size)
                noise[row], words[row] = random.normal(size=noise.shape[1]), source[1:]
        batch = self.on_device(source_batch(words))
        return latent.encode(self.layers, batch, self.on_device(noise))

    def decode(self, memory: Memory, state: State, tokens: Sequence[Sequence[int]]) -> list[State]:
        """The states after each row of `tokens` (T, B)."""
        return self.architecture.decode(self.layers, memory, state, self.on_device(tokens))

    def logits(self, memory: Memory, state: State) -> Array:
        """Next-token logits (B, V), with any copying mixed in."""
        logits, gate = self.architecture.predict(self.layers, state)
        if gate is not None:
            gate = np.minimum(gate, 1 - 1e-7)  # so that no token is impossible
            probs = softmax(logits)
            probs = attention.mix_in_copying(probs, gate, state["attention"], memory["source"])
            logits = np.log(np.maximum(probs, 1e-37))
        for never_written in (PAD, BOM, REVERSE):
            logits[:, never_written] = -np.inf
        return logits

    def attention(self, prefix: Tokens) -> Array:
        """Where the model looked (T, S) to write each output token. The last column is EOM's."""
        if self.architecture is not attention:
            raise ValueError(f"a {self.config.architecture} model has no attention to show")
        source = self.source_of(prefix)
        states = self.decode(*self.encode([source]), [[token] for token in prefix[len(source) :]])
        return np.concatenate([state["attention"] for state in states])[:-1]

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

    def latent_token(self, seed: int) -> int | None:
        """The token that, put first in a prefix, draws z with `seed`; None if there is no z."""
        if not self.config.latent_size:
            return None
        return self.vocab_size + seed % (2**63 - self.vocab_size)  # still fits an int64

    @property
    def vocab_size(self) -> int:
        return self.config.vocab_size

    @property
    def context(self) -> int:
        return self.config.context

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.config.architecture]

    @cached_property
    def layers(self) -> Layers:
        return Layers(self.weights, gru_step=self.gru_step)

    def on_device(self, values: object) -> Array:
        """`values` as an array on the device that holds the weights."""
        return np.asarray(values, like=self.weights["embedding"])
