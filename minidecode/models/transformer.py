"""What Llama and GPT-2 have in common, and the slow, obvious way to make a step of either.

Attention is the only place where tokens meet. So `forward` leaves that to its caller, as `attend`:
the step below attends within one prefix, and the cache attends to what it has stored.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from minidecode.models.layers import Linear, as_mask, attention
from minidecode.step import Array, Tokens

# attend(layer, queries (N, H, d), keys (N, G, d), values (N, G, d)) -> (N, H * d)
Attend = Callable[[int, Array, Array, Array], Array]


@dataclass(frozen=True, eq=False, repr=False)
class Transformer(ABC):
    depth: int
    kv_heads: int
    head_dim: int
    context: int  # the longest prefix
    window: int  # how many tokens each one can see, itself included: for most, the context
    lm_head: Linear  # a hidden vector -> logits

    @abstractmethod
    def forward(self, tokens: Array, positions: Array, attend: Attend) -> Array:
        """The last hidden vector (N, D) of each token."""

    def uncached_step(self, prefixes: Sequence[Tokens]) -> Array:
        """Run each prefix from its first token, and keep nothing."""
        return np.concatenate([self.lm_head(self._run(prefix)[-1:]) for prefix in prefixes])

    def _run(self, prefix: Tokens) -> Array:
        positions = self.array(range(len(self.check(prefix))))
        distance = positions[:, None] - positions
        causal = as_mask((distance >= 0) & (distance < self.window))

        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            return attention(q, k.transpose(1, 0, 2), v.transpose(1, 0, 2), causal)

        return self.forward(self.array(prefix), positions, attend)

    @property
    def vocab_size(self) -> int:
        return len(self.lm_head.weight)

    def array(self, values: object) -> Array:
        """The values, on the device that holds the weights."""
        return np.asarray(values, like=self.lm_head.weight)

    def check(self, prefix: Tokens) -> Tokens:
        if not 0 < len(prefix) <= self.context:
            raise ValueError(f"a prefix needs 1 to {self.context} tokens, not {len(prefix)}")
        if min(prefix) < 0 or max(prefix) >= self.vocab_size:
            raise ValueError(f"token ids must be from 0 to {self.vocab_size - 1}")
        return prefix
