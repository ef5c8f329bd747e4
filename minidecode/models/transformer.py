"""What every transformer has in common, and the simplest way to make a `Step` of one.

    tokens -> embeddings -> blocks -> a hidden vector for each token -> lm_head -> logits

The last token's hidden vector gives the logits of the token that comes next.

Attention is the only place where tokens meet, so `forward` leaves it to its caller, who passes a
function `attend`. The step below attends within one whole prefix. A cache passes another `attend`,
which also looks at the keys and values that it has stored. The forward pass is the same for both.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from minidecode.models.layers import Linear, causal_mask, grouped_query_attention
from minidecode.step import Array, Tokens, check_ids

# attend(the layer's number, q (H, N, d), k (G, N, d), v (G, N, d)) -> (H, N, d)
# A cache stores k and v under that number, so no two calls of one pass may give the same.
Attend = Callable[[int, Array, Array, Array], Array]
# watch(the layer's number, x (N, D)) is shown what enters each block. Only trace.py looks.
Watch = Callable[[int, Array], None]


def ignore(layer: int, x: Array) -> None:
    pass


@dataclass(frozen=True, eq=False, repr=False)
class Transformer(ABC):
    depth: int  # how many blocks
    heads: int  # H
    kv_heads: int  # G
    head_dim: int  # d
    context: int  # the longest prefix
    window: int  # how many tokens each one can see, itself included: for most models, the context
    lm_head: Linear  # a hidden vector -> logits

    @abstractmethod
    def forward(
        self, tokens: Array, positions: Array, attend: Attend, watch: Watch = ignore
    ) -> Array:
        """Each token's vector after all of the blocks, its hidden vector: (N, D)."""

    @abstractmethod
    def final_norm(self, x: Array) -> Array:
        """The norm that comes after the last block."""

    def mask(self, positions: Array, length: int) -> Array:
        """What attention adds to its scores, for tokens at these positions among `length`."""
        return causal_mask(positions, length, self.window)

    def uncached_step(self, prefixes: Sequence[Tokens]) -> Array:
        """Run each prefix from its first token, and keep nothing."""
        return np.concatenate([self.logits_after(prefix) for prefix in prefixes])

    def logits_after(self, prefix: Tokens) -> Array:
        self.check(prefix)
        positions = self.array(range(len(prefix)))
        mask = self.mask(positions, len(prefix))

        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            return grouped_query_attention(q[None], k[None], v[None], mask)[0]  # a batch of one

        hidden = self.forward(self.array(prefix), positions, attend)
        return self.lm_head(hidden[-1:])

    @property
    def vocab_size(self) -> int:
        return len(self.lm_head.weight)

    def array(self, values: object) -> Array:
        """The values, on the device that holds the weights."""
        return np.asarray(values, like=self.lm_head.weight)

    def check(self, prefix: Tokens) -> None:
        """Refuse a prefix that cannot be run."""
        if not 0 < len(prefix) <= self.context:
            raise ValueError(f"a prefix needs 1 to {self.context} tokens, not {len(prefix)}")
        check_ids(prefix, self.vocab_size)
