"""Look inside a transformer: run the ordinary forward pass once, and keep what it computes.

Two things are worth knowing about how that is done.

`attention` returns weights @ values, and never the weights. But a matrix times the identity is that
matrix, so giving it the identity matrix as its values makes it return the weights themselves.

Each block only adds to a token's vector, so the vector means much the same at every depth. The
logit lens (nostalgebraist 2020) therefore skips the remaining blocks, and turns an early vector
straight into logits. They show roughly what the model would predict if it had to stop there.
"""

import math
from dataclasses import dataclass

import numpy as np

from minidecode.models.layers import attention, grouped_query_attention
from minidecode.models.transformer import Transformer
from minidecode.step import Array, Tokens

MAX_BYTES = 2**30


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """What a transformer computed for N tokens. The arrays are on the model's device."""

    network: Transformer
    tokens: Tokens
    hidden: Array  # (layers + 1, N, D): what enters each block, and last what enters lm_head
    attention: Array  # (layers, H, N, N): row i is how token i shares out its attention
    keys: Array  # (layers, G, N, d), as a KV cache holds them: after any rotation by position
    values: Array  # (layers, G, N, d)
    logits: Array  # (N, V): row i scores the token that follows token i

    def __repr__(self) -> str:
        names = ["hidden", "attention", "keys", "values", "logits"]
        return f"<trace: {', '.join(f'{name} {getattr(self, name).shape}' for name in names)}>"

    def logit_lens(self, blocks: int) -> Array:
        """The logits (N, V) that the model would give if it ran only this many of its blocks."""
        if blocks not in range(self.network.depth + 1):
            raise ValueError(f"blocks must be from 0 to {self.network.depth}, not {blocks!r}")
        if blocks == self.network.depth:  # the last hidden vectors have had their norm already
            return self.logits
        return self.network.lm_head(self.network.final_norm(self.hidden[blocks]))


def trace(network: Transformer, tokens: Tokens) -> Trace:
    network.check(tokens)
    hidden, weights, keys, values = _allocate(network, len(tokens))
    positions = network.array(range(len(tokens)))
    mask = network.mask(positions, len(tokens))
    identity = network.array(np.eye(len(tokens), dtype=np.float32))

    def watch(layer: int, x: Array) -> None:
        hidden[layer] = x

    def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
        keys[layer], values[layer] = k, v
        keys_of_each_head = np.repeat(k, network.heads // network.kv_heads, axis=0)
        weights[layer] = attention(q, keys_of_each_head, identity, mask)
        return grouped_query_attention(q[None], k[None], v[None], mask)[0]

    hidden[-1] = network.forward(network.array(tokens), positions, attend, watch)
    return Trace(network, tokens, hidden, weights, keys, values, network.lm_head(hidden[-1]))


def _allocate(network: Transformer, length: int) -> list[Array]:
    """Room for the hidden vectors, attention weights, keys and values, unless it is too much."""
    like, depth = network.lm_head.weight, network.depth
    cache = (depth, network.kv_heads, length, network.head_dim)
    shapes = [(depth + 1, length, like.shape[1]), (depth, network.heads, length, length)]
    shapes += [cache, cache]
    size = like.itemsize * (sum(map(math.prod, shapes)) + length * network.vocab_size)
    if size > MAX_BYTES:
        raise ValueError(
            f"a trace of {length:,} tokens would take {size / 2**20:,.0f} MiB, and the limit is "
            f"{MAX_BYTES / 2**20:,.0f} MiB: give a shorter prompt"
        )
    return [np.zeros(shape, like.dtype, like=like) for shape in shapes]
