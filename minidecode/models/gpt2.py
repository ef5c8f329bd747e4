"""GPT-2 (Radford et al. 2019), as its differences from Llama.

Positions are a learned vector added at the start, where Llama turns queries and keys. The norm
subtracts the mean and adds a bias. The feed-forward layer has GELU and no gate. Every head has its
own keys and values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from minidecode.models.layers import Linear, RMSNorm
from minidecode.models.transformer import Attend, Transformer
from minidecode.step import Array


@dataclass(frozen=True)
class LayerNorm(RMSNorm):
    bias: Array

    def __call__(self, x: Array) -> Array:
        return super().__call__(x - x.sum(axis=-1, keepdims=True) / x.shape[-1]) + self.bias


def gelu(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@dataclass(frozen=True)
class Block:
    ln_1: LayerNorm
    c_attn: Linear
    attn_proj: Linear
    ln_2: LayerNorm
    c_fc: Linear
    mlp_proj: Linear


@dataclass(frozen=True, eq=False, repr=False)
class GPT2(Transformer):
    wte: Array  # (V, D)
    wpe: Array  # (context, D)
    layers: Sequence[Block]
    ln_f: LayerNorm

    def forward(self, tokens: Array, positions: Array, attend: Attend) -> Array:
        x = self.wte[tokens] + self.wpe[positions]
        for layer, block in enumerate(self.layers):
            qkv = block.c_attn(block.ln_1(x)).reshape(len(x), 3, -1, self.head_dim)
            x = x + block.attn_proj(attend(layer, qkv[:, 0], qkv[:, 1], qkv[:, 2]))
            x = x + block.mlp_proj(gelu(block.c_fc(block.ln_2(x))))
        return self.ln_f(x)
