"""The KV cache: a step that does not run the same token twice.

The causal mask hides the future, so a token's keys and values, in every layer, depend only on that
token and those before it. Adding a token changes none of them. And they are all that a later token
needs from an earlier one. So keep them, and run only the new tokens: writing N tokens then takes
the network N tokens' work, and not N * N / 2.

This cache holds one sequence, and it runs if you pass `--no-fast` or `fast=False`. The default is
fast/tree.py, which holds many.
"""

from collections.abc import Sequence

import numpy as np

from minidecode.models.layers import grouped_query_attention
from minidecode.models.transformer import Transformer
from minidecode.step import Array, Tokens


class KVCache:
    """A `Step` that remembers the last prefix. `computed` counts the tokens that it has run."""

    def __init__(self, network: Transformer) -> None:
        self.network, self.computed = network, 0
        self.tokens: Tokens = ()
        self.keys: dict[int, Array] = {}  # for each layer, (G, len(tokens), d)
        self.values: dict[int, Array] = {}

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        return np.concatenate([self.logits_after(tuple(prefix)) for prefix in prefixes])

    def logits_after(self, prefix: Tokens) -> Array:
        network = self.network
        network.check(prefix)
        # What is stored holds good up to the first token that differs. The last token always runs,
        # because the logits come from it.
        reused = shared_length(self.tokens, prefix[:-1])
        positions = network.array(range(reused, len(prefix)))
        mask = network.mask(positions, len(prefix))
        keys, values = {}, {}

        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            if reused:  # append the new keys and values to the stored ones
                k = np.concatenate([self.keys[layer][:, :reused], k], axis=1)
                v = np.concatenate([self.values[layer][:, :reused], v], axis=1)
            keys[layer], values[layer] = k, v
            return grouped_query_attention(q[None], k[None], v[None], mask)[0]  # a batch of one

        hidden = network.forward(network.array(prefix[reused:]), positions, attend)
        self.tokens, self.keys, self.values = prefix, keys, values
        self.computed += len(hidden)
        return network.lm_head(hidden[-1:])


def shared_length(first: Tokens, second: Tokens) -> int:
    """How many tokens at the start of the two are the same.

    >>> shared_length((7, 8, 9), (7, 8, 1, 9))
    2
    """
    differences = (i for i, (a, b) in enumerate(zip(first, second)) if a != b)
    return next(differences, min(len(first), len(second)))
