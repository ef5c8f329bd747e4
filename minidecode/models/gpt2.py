"""GPT-2 (Radford et al. 2019), as its differences from Llama.

A position is a learned vector, added at the start, where Llama rotates queries and keys. The norm
subtracts the mean and adds a bias. The feed-forward layer has GELU and no gate. Every head has its
own keys and values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from minidecode.models.config import Config
from minidecode.models.layers import Linear, Linears, join_heads, rms_norm, split_heads
from minidecode.models.transformer import Attend, Transformer, Watch, ignore
from minidecode.models.weights import Weights
from minidecode.step import Array


@dataclass(frozen=True)
class LayerNorm:
    """(x - mean) / standard deviation * weight + bias (Ba et al. 2016)"""

    weight: Array
    bias: Array
    epsilon: float

    def __call__(self, x: Array) -> Array:
        mean = x.sum(axis=-1, keepdims=True) / x.shape[-1]
        return rms_norm(x - mean, self.weight, self.epsilon) + self.bias


def gelu(x: Array) -> Array:
    """Like `silu`, a smooth max(x, 0) (Hendrycks and Gimpel 2016)."""
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@dataclass(frozen=True)
class Block:
    ln_1: LayerNorm
    c_attn: Linears
    attn_proj: Linear
    ln_2: LayerNorm
    c_fc: Linear
    mlp_proj: Linear


@dataclass(frozen=True, eq=False, repr=False)
class GPT2(Transformer):
    wte: Array  # (V, D): the embedding of each token
    wpe: Array  # (context, D): the embedding of each position
    layers: Sequence[Block]
    ln_f: LayerNorm

    def forward(
        self, tokens: Array, positions: Array, attend: Attend, watch: Watch = ignore
    ) -> Array:
        x = self.wte[tokens] + self.wpe[positions]
        for number, block in enumerate(self.layers):
            watch(number, x)
            q, k, v = [split_heads(part, self.head_dim) for part in block.c_attn(block.ln_1(x))]
            x = x + block.attn_proj(join_heads(attend(number, q, k, v)))
            x = x + block.mlp_proj(gelu(block.c_fc(block.ln_2(x))))
        return self.final_norm(x)

    def final_norm(self, x: Array) -> Array:
        return self.ln_f(x)


# The rest of this file reads a checkpoint, and holds none of the model's ideas.


def build(config: Config, weights: Weights) -> GPT2:
    config.choice("activation_function", "gelu_new", "gelu_pytorch_tanh")
    config.choice("scale_attn_weights", True)
    config.choice("scale_attn_by_inverse_layer_idx", False)
    config.choice("add_cross_attention", False)
    vocabulary, context = config.size("vocab_size"), config.size("n_positions", 1024)
    width, depth, heads = config.size("n_embd"), config.size("n_layer"), config.size("n_head")
    inner, epsilon = config.size("n_inner", 4 * width), config.number("layer_norm_epsilon", 1e-5)
    tied = config.choice("tie_word_embeddings", True, False)
    if width % heads:
        raise ValueError("config.json: n_embd must be a multiple of n_head")

    def norm(at: str) -> LayerNorm:
        weight, bias = weights.array(f"{at}.weight", width), weights.array(f"{at}.bias", width)
        return LayerNorm(weight, bias, epsilon)

    def linear(at: str, inputs: int, outputs: int) -> Linear:
        matrix = weights.stored(f"{at}.weight", inputs, outputs).T  # stored the other way round
        return Linear(weights.stack([matrix]), weights.array(f"{at}.bias", outputs), weights.matmul)

    def block(at: str) -> Block:
        return Block(
            norm(f"{at}.ln_1"),
            Linears(linear(f"{at}.attn.c_attn", width, 3 * width), (width, width, width)),
            linear(f"{at}.attn.c_proj", width, width),
            norm(f"{at}.ln_2"),
            linear(f"{at}.mlp.c_fc", width, inner),
            linear(f"{at}.mlp.c_proj", inner, width),
        )

    root = "" if "wpe.weight" in weights.tensors else "transformer."
    wte, lm_head = weights.embeddings(f"{root}wte.weight", (vocabulary, width), tied)
    wpe = weights.array(f"{root}wpe.weight", context, width)
    layers, ln_f = [block(f"{root}h.{number}") for number in range(depth)], norm(f"{root}ln_f")
    weights.refuse_unused(apart_from=(".attn.bias", ".attn.masked_bias"))  # stored causal masks
    common = depth, heads, heads, width // heads, context, context, lm_head
    return GPT2(*common, wte, wpe, layers, ln_f)
