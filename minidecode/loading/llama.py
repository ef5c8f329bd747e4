"""Checkpoints of Llama and its near relatives."""

import math
from collections.abc import Callable

import numpy as np

from minidecode.loading.config import Config
from minidecode.loading.tensors import Tensors
from minidecode.models.layers import Linear, RMSNorm
from minidecode.models.llama import Block, Llama
from minidecode.step import Array

# What transformers assumes when config.json leaves a key out.
_QWEN = {"max_position_embeddings": 32768, "num_key_value_heads": 32}
DEFAULTS = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    },
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
}


def prepare(config: Config) -> Callable[[Tensors], Llama]:
    """Check the config now. What it returns reads the weights, which can wait to be downloaded."""
    family = config.values["model_type"]
    config = Config({**DEFAULTS[family], **config.values})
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
    window = config.size("sliding_window", context) if family == "mistral" else context
    epsilon, frequencies = config.number("rms_norm_eps", 1e-6), _frequencies(config, head_dim)
    tied = config.choice("tie_word_embeddings", False, True)
    attention_bias, mlp_bias = (
        config.choice(k, False, True) for k in ("attention_bias", "mlp_bias")
    )

    def build(tensors: Tensors) -> Llama:
        def norm(name: str, size: int = width) -> RMSNorm:
            return RMSNorm(tensors.take({f"{name}.weight": (size,)}), epsilon)

        def linear(at: str, inputs: int, biased: bool, **outputs: int) -> Linear:
            weight = tensors.take(
                {f"{at}.{n}.weight": (size, inputs) for n, size in outputs.items()}
            )
            biases = {f"{at}.{name}.bias": (size,) for name, size in outputs.items()}
            return Linear(weight, tensors.take(biases) if biased else None)

        def qk_norm(at: str) -> RMSNorm:
            """One row of weights for each query head, then for each key head."""
            q, k = (norm(f"{at}.{name}", head_dim).weight for name in ("q_norm", "k_norm"))
            return RMSNorm(np.stack([q] * heads + [k] * kv_heads), epsilon)

        def block(at: str) -> Block:
            attn, mlp, q, kv = f"{at}.self_attn", f"{at}.mlp", heads * head_dim, kv_heads * head_dim
            qkv_bias = attention_bias or family == "qwen2"
            return Block(
                norm(f"{at}.input_layernorm"),
                linear(attn, width, qkv_bias, q_proj=q, k_proj=kv, v_proj=kv),
                qk_norm(attn) if family == "qwen3" else None,
                linear(attn, q, attention_bias, o_proj=width),
                norm(f"{at}.post_attention_layernorm"),
                linear(mlp, width, mlp_bias, gate_proj=inner, up_proj=inner),
                linear(mlp, inner, mlp_bias, down_proj=width),
            )

        embed, head = tensors.embeddings("model.embed_tokens.weight", (vocabulary, width), tied)
        layers = [block(f"model.layers.{i}") for i in range(depth)]
        own = embed, tensors.to_device(frequencies), layers, norm("model.norm")
        tensors.finish(harmless=(".rotary_emb.inv_freq",))
        return Llama(depth, kv_heads, head_dim, context, window, Linear(head), *own)

    return build


def _frequencies(config: Config, head_dim: int) -> Array:
    """RoPE's speeds. transformers 4 stores rope_theta and rope_scaling, and 5 rope_parameters."""
    given = config.section("rope_scaling").values or config.section("rope_parameters").values
    rope = Config({**config.values, "rope_type": given.get("type"), **given})
    rope.choice("partial_rotary_factor", 1)
    if nested := [key for key, value in given.items() if isinstance(value, dict)]:
        raise ValueError(
            f"config.json: rope_parameters for each layer type ({nested[0]}) are not supported"
        )
    exponents = (np.arange(0, head_dim, 2) / head_dim).astype(np.float32).astype(np.float64)
    # Rounded where transformers rounds: at position 8,000, the last bit moves an angle by 0.001.
    frequencies = 1 / (rope.number("rope_theta", 10_000) ** exponents).astype(np.float32)
    match rope.choice("rope_type", "default", "linear", "llama3"):
        case "linear":
            return frequencies / rope.number("factor")
        case "llama3":  # slow down the slow pairs, keep the fast ones, and blend those between
            low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
            trained = rope.size(
                "original_max_position_embeddings", rope.size("max_position_embeddings")
            )
            turns = trained * frequencies / (2 * math.pi)
            kept = np.clip((turns - low) / max(high - low, 1e-9), 0, 1)
            return (1 - kept) * frequencies / rope.number("factor") + kept * frequencies
    return frequencies
