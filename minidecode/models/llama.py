"""The Llama transformer (Touvron et al. 2023), which SmolLM2, Mistral and Qwen also are.

Each token starts as its embedding, and passes through the blocks. A block adds two things to it:

    x = x + attention(norm(x))        what the token gathers from those before it
    x = x + feed_forward(norm(x))     what it makes of that, on its own

Because a block only adds, what earlier blocks wrote stays there for later ones to read. The names
of the weights are those in the checkpoint.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from minidecode.models.config import Config
from minidecode.models.layers import (
    Linear,
    Linears,
    join_heads,
    rms_norm,
    rope,
    rope_frequencies,
    silu,
    split_heads,
)
from minidecode.models.transformer import Attend, Transformer, Watch, ignore
from minidecode.models.weights import Weights
from minidecode.step import Array


@dataclass(frozen=True)
class Block:
    """The weights of one block. A "proj" is a linear layer."""

    input_layernorm: Array  # for the norm before attention
    qkv_proj: Linears  # three layers in one: they make the queries, the keys and the values
    o_proj: Linear  # mixes what the heads found
    post_attention_layernorm: Array  # for the norm before the feed-forward layer
    gate_up_proj: Linears
    down_proj: Linear
    qk_norms: tuple[Array, Array] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Llama(Transformer):
    embed_tokens: Array  # (V, D)
    layers: Sequence[Block]
    norm: Array
    frequencies: Array  # (d / 2,), for `rope`
    epsilon: float  # for `rms_norm`

    def forward(
        self, tokens: Array, positions: Array, attend: Attend, watch: Watch = ignore
    ) -> Array:
        x = self.embed_tokens[tokens]
        for number, block in enumerate(self.layers):
            watch(number, x)  # this does nothing, unless `Model.trace` is looking
            x = self.run_block(block, x, positions, partial(attend, number))
        return self.final_norm(x)

    def final_norm(self, x: Array) -> Array:
        return rms_norm(x, self.norm, self.epsilon)

    def run_block(
        self, block: Block, x: Array, positions: Array, attend: Callable[..., Array]
    ) -> Array:
        """x is (N, D). q is (H, N, d), k and v are (G, N, d), and `attend` is attention on them."""
        normed = rms_norm(x, block.input_layernorm, self.epsilon)
        q, k, v = [split_heads(part, self.head_dim) for part in block.qkv_proj(normed)]
        if block.qk_norms:  # only in Qwen3
            q = rms_norm(q, block.qk_norms[0], self.epsilon)
            k = rms_norm(k, block.qk_norms[1], self.epsilon)
        q = rope(q, positions, self.frequencies)
        k = rope(k, positions, self.frequencies)
        x = x + block.o_proj(join_heads(attend(q, k, v)))

        normed = rms_norm(x, block.post_attention_layernorm, self.epsilon)
        return x + feed_forward(normed, block.gate_up_proj, block.down_proj)


def feed_forward(x: Array, gate_up_proj: Linears, down_proj: Linear) -> Array:
    """SwiGLU (Shazeer 2020): make two wider vectors from x, multiply them, and narrow the result.

    Where `gate` is very negative, silu is near 0, and so shuts off that entry of `up`.
    """
    gate, up = gate_up_proj(x)
    return down_proj(silu(gate) * up)


# The rest of this file reads a checkpoint, and holds none of the model's ideas.

# Each model_type in this family, and what transformers assumes when config.json leaves a key out.
MODEL_TYPES = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 2**17, "num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": {"max_position_embeddings": 2**15, "num_key_value_heads": 32},
    "qwen3": {"max_position_embeddings": 2**15, "num_key_value_heads": 32, "head_dim": 128},
}


def build(config: Config, weights: Weights) -> Llama:
    """The whole config is checked first, because the first use of a weight downloads them all."""
    model_type = config.values["model_type"]
    config = Config({**MODEL_TYPES[model_type], **config.values})
    config.choice("hidden_act", "silu", "swish")
    config.choice("use_sliding_window", False)
    config.choice("rope_interleaved", False)
    vocabulary, width = config.size("vocab_size"), config.size("hidden_size")
    depth, inner = config.size("num_hidden_layers"), config.size("intermediate_size")
    config.choice("layer_types", None, ["full_attention"] * min(depth, 10_000))
    heads = config.size("num_attention_heads")
    kv_heads = config.size("num_key_value_heads", heads)
    head_dim = config.size("head_dim", width // heads)
    if heads % kv_heads or head_dim % 2 or head_dim > 4096:
        raise ValueError(
            "config.json: num_attention_heads must be a multiple of num_key_value_heads, "
            "and head_dim even and at most 4096"
        )
    context = config.size("max_position_embeddings")
    window = config.size("sliding_window", context) if model_type == "mistral" else context
    epsilon, frequencies = config.number("rms_norm_eps", 1e-6), scaled_frequencies(config, head_dim)
    tied = config.choice("tie_word_embeddings", False, True)
    attention_bias = config.choice("attention_bias", False, True)
    mlp_bias = config.choice("mlp_bias", False, True)

    def block(at: str) -> Block:
        attn, mlp, q, kv = f"{at}.self_attn", f"{at}.mlp", heads * head_dim, kv_heads * head_dim
        qkv = {f"{attn}.q_proj": q, f"{attn}.k_proj": kv, f"{attn}.v_proj": kv}
        norms = (weights.array(f"{attn}.{name}_norm.weight", head_dim) for name in "qk")
        return Block(
            weights.array(f"{at}.input_layernorm.weight", width),
            weights.linears(width, qkv, attention_bias or model_type == "qwen2"),
            weights.linear(q, {f"{attn}.o_proj": width}, attention_bias),
            weights.array(f"{at}.post_attention_layernorm.weight", width),
            weights.linears(width, {f"{mlp}.gate_proj": inner, f"{mlp}.up_proj": inner}, mlp_bias),
            weights.linear(inner, {f"{mlp}.down_proj": width}, mlp_bias),
            (next(norms), next(norms)) if model_type == "qwen3" else None,
        )

    embedding, lm_head = weights.embeddings("model.embed_tokens.weight", (vocabulary, width), tied)
    layers = [block(f"model.layers.{number}") for number in range(depth)]
    norm = weights.array("model.norm.weight", width)
    weights.refuse_unused(apart_from=(".rotary_emb.inv_freq",))
    common = depth, heads, kv_heads, head_dim, context, window, lm_head
    return Llama(*common, embedding, layers, norm, np.asarray(frequencies, like=norm), epsilon)


def scaled_frequencies(config: Config, head_dim: int) -> Array:
    """RoPE's frequencies, slowed down if the model was stretched to a longer context."""
    # transformers 4 stores rope_theta and rope_scaling, and transformers 5 rope_parameters.
    given = config.section("rope_scaling").values or config.section("rope_parameters").values
    config = Config({**config.values, "rope_type": given.get("type"), **given})
    config.choice("partial_rotary_factor", 1)
    if nested := [key for key, value in given.items() if isinstance(value, dict)]:
        raise ValueError(
            f"config.json: rope_parameters for each layer type ({nested[0]}) are not supported"
        )
    frequencies = rope_frequencies(head_dim, config.number("rope_theta", 10_000))
    match config.choice("rope_type", "default", "linear", "llama3"):
        case "linear":
            return frequencies / config.number("factor")
        case "llama3":  # slow down the slow pairs, keep the fast ones, and blend those between
            low, high = config.number("low_freq_factor"), config.number("high_freq_factor")
            context = config.size("max_position_embeddings")
            trained = config.size("original_max_position_embeddings", context)
            turns = trained * frequencies / (2 * math.pi)
            kept = np.clip((turns - low) / max(high - low, 1e-9), 0, 1)
            return (1 - kept) * frequencies / config.number("factor") + kept * frequencies
    return frequencies
