import math
from collections import abc
from typing import Any

import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise
from minidecode.homework.inputs import Arguments, Inputs, some_tokens
from minidecode.homework.tracing import Value
from minidecode.models import layers
from minidecode.step import Array, Tokens, softmax


def transformer(weights: dict[str, Array], config: dict[str, Any], tokens: Tokens) -> Array:
    """A whole Llama, such as SmolLM2, from its checkpoint. Return the logits (N, V).

    Row n scores the token that follows tokens[0] to tokens[n]. Do the exercises rms_norm, rope,
    grouped_query_attention and feed_forward first. Then import those functions from their files
    (`from rope import rope`), or copy them here.

    `config` has num_hidden_layers, num_attention_heads (H), num_key_value_heads (G), hidden_size
    (D), rms_norm_eps and rope_theta. A head has d = D / H numbers. `weights` has these arrays, with
    each name followed by ".weight", as in weights["model.layers.0.mlp.up_proj.weight"]. A matrix is
    (outputs, inputs), so it is applied as x @ matrix.T. There are no biases.

        model.embed_tokens   (V, D)         model.norm   (D,)

        and for layer i = 0, 1, ..., after "model.layers.{i}.":
        input_layernorm      (D,)           post_attention_layernorm   (D,)
        self_attn.q_proj     (H * d, D)     mlp.gate_proj              (F, D)
        self_attn.k_proj     (G * d, D)     mlp.up_proj                (F, D)
        self_attn.v_proj     (G * d, D)     mlp.down_proj              (D, F)
        self_attn.o_proj     (D, H * d)

    Start from x (N, D), the rows of embed_tokens for the N `tokens`. Then, in each layer:

    1. h = rms_norm(x, input_layernorm, rms_norm_eps). Apply q_proj, k_proj and v_proj to h, and cut
       each result into heads: the first d numbers of a row are head 0's, the next d head 1's.
    2. Apply rope to every head of q and of k, at positions 0 to N - 1, with
       frequencies[j] = 1 / rope_theta ** (2 * j / d), for j from 0 to d / 2 - 1.
    3. Run grouped_query_attention, lay its heads side by side again, apply o_proj, and add the
       result to x.
    4. Add feed_forward(rms_norm(x, post_attention_layernorm, rms_norm_eps), ...) to x.

    At the end, the logits are rms_norm(x, model.norm, rms_norm_eps) @ embed_tokens.T: the embedding
    is tied, which means that it also turns vectors back into tokens.

    >>> config = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1,
    ...           "hidden_size": 2, "rms_norm_eps": 1e-5, "rope_theta": 10000.0}
    >>> weights = {"model.embed_tokens.weight": np.eye(2), "model.norm.weight": np.ones(2)}
    >>> for name in "input_layernorm", "post_attention_layernorm":
    ...     weights[f"model.layers.0.{name}.weight"] = np.ones(2)
    >>> for name in "qkvo":
    ...     weights[f"model.layers.0.self_attn.{name}_proj.weight"] = np.eye(2)
    >>> for name in "gate", "up", "down":
    ...     weights[f"model.layers.0.mlp.{name}_proj.weight"] = np.eye(2)
    >>> transformer(weights, config, (0, 1)).round(2).tolist()
    [[1.41, 0.0], [0.04, 1.41]]
    """
    *_, logits = values(weights, config, tokens)
    return logits.array


def values(
    weights: dict[str, Array], config: dict[str, Any], tokens: Tokens
) -> abc.Iterator[Value]:
    """The forward pass, with each intermediate value named as in the task."""
    table, epsilon = weights["model.embed_tokens.weight"], config["rms_norm_eps"]
    x = table[list(tokens)]
    yield Value("the embedding", "x, the rows of embed_tokens", x, cumulative=True, kept=True)
    for layer in range(config["num_hidden_layers"]):
        at = f"model.layers.{layer}."
        w = {name.split(".")[-2]: weights[name] for name in weights if name.startswith(at)}
        x = yield from attention_values(f"layer {layer}, steps 1 to 3", x, w, config)

        part = f"layer {layer}, step 4"
        h = layers.rms_norm(x, w["post_attention_layernorm"], epsilon)
        yield Value(part, "rms_norm(x, post_attention_layernorm, rms_norm_eps)", h, cumulative=True)
        gate, up = h @ w["gate_proj"].T, h @ w["up_proj"].T
        yield Value(part, "gate, from gate_proj", gate)
        yield Value(part, "up, from up_proj", up)
        yield Value(part, "silu(gate) * up", gated := layers.silu(gate) * up, cumulative=True)
        added = gated @ w["down_proj"].T
        yield Value(part, "the result of feed_forward, from down_proj", added, cumulative=True)
        x = x + added
        yield Value(part, "x, with feed_forward's result added", x, cumulative=True, kept=True)
    h = layers.rms_norm(x, weights["model.norm.weight"], epsilon)
    yield Value("the end", "rms_norm(x, model.norm, rms_norm_eps)", h, cumulative=True)
    yield Value("the end", "the logits", h @ table.T, cumulative=True)


def attention_values(
    part: str, x: Array, w: dict[str, Array], config: dict[str, Any]
) -> abc.Generator[Value, None, Array]:
    heads, positions = config["num_attention_heads"], np.arange(len(x))
    d, group = config["hidden_size"] // heads, heads // config["num_key_value_heads"]
    h = layers.rms_norm(x, w["input_layernorm"], config["rms_norm_eps"])
    yield Value(part, "h = rms_norm(x, input_layernorm, rms_norm_eps)", h, cumulative=True)
    q, k, v = (layers.split_heads(h @ w[f"{name}_proj"].T, d) for name in "qkv")
    yield Value(part, "q, from q_proj and cut into heads (H, N, d)", q)
    yield Value(part, "k, from k_proj and cut into heads (G, N, d)", k)
    frequencies = layers.rope_frequencies(d, config["rope_theta"])
    yield Value(part, "rope's frequencies", frequencies)
    turned_q, turned_k = (layers.rope(each, positions, frequencies) for each in (q, k))
    yield Value(part, "q after rope", turned_q, uses=[q, frequencies])
    yield Value(part, "k after rope", turned_k, uses=[k, frequencies])
    k = turned_k.repeat(group, axis=0)
    shared = f"for each query head (H, N, d): heads 0 to {heads - 1} use"
    shared += f" key-value heads {(np.arange(heads) // group).tolist()}"
    yield Value(part, f"k {shared}", k, rearranged=True)
    scores = turned_q @ k.mT / math.sqrt(d)
    visible = np.tril(scores)  # a solution need not compute the scores that the mask hides
    yield Value(part, f"q @ k.T / sqrt(d) in each head, with d = {d}", visible, len(x) > 1)
    attention = softmax(scores + layers.causal_mask(positions, len(x)))
    # With one token, its weight is 1 whatever came before.
    yield Value(part, "the attention weights, from mask and softmax", attention, len(x) > 1)
    yield Value(part, "v, from v_proj and cut into heads (G, N, d), with no rope", v)
    yield Value(part, f"v {shared}", v := v.repeat(group, axis=0), rearranged=True)
    mixed = attention @ v
    yield Value(part, "the result of grouped_query_attention (H, N, d)", mixed, len(x) > 1)
    joined = layers.join_heads(mixed)
    yield Value(part, "the heads side by side (N, H * d)", joined, rearranged=True)
    yield Value(part, "the result of o_proj", added := joined @ w["o_proj"].T, cumulative=True)
    yield Value(part, "x, with o_proj's result added", x + added, cumulative=True, kept=True)
    return x + added


def model(
    rng: Generator, heads: int, kv_heads: int, d: int, tokens: Tokens, epsilon: float, theta: float
) -> Arguments:
    """A random model with two layers, and its tokens."""
    width, inner = heads * d, 20
    config = {
        "num_hidden_layers": 2,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "hidden_size": width,
        "rms_norm_eps": epsilon,
        "rope_theta": theta,
    }
    layer = {
        "input_layernorm": (width,),
        **{f"self_attn.{name}_proj": (width, width) for name in "qo"},
        **{f"self_attn.{name}_proj": (kv_heads * d, width) for name in "kv"},
        "post_attention_layernorm": (width,),
        **{f"mlp.{name}_proj": (inner, width) for name in ("gate", "up")},
        "mlp.down_proj": (width, inner),
    }
    shapes = {"embed_tokens": (12, width), "norm": (width,)}
    shapes |= {f"layers.{i}.{name}": layer[name] for i in range(2) for name in layer}
    weights = {}
    for name, shape in shapes.items():
        array = (
            rng.uniform(0.5, 1.5, shape) if "norm" in name else rng.normal(0, width**-0.5, shape)
        )
        weights[f"model.{name}.weight"] = array.astype(np.float32)
    return weights, config, tokens


def ordinary_inputs(rng: Generator) -> Inputs:
    # A large epsilon comes first, so that a mistake with it shows in the first norm.
    yield model(rng, 4, 2, 6, (3, 1, 4), epsilon=0.01, theta=100.0)
    yield model(rng, 3, 1, 4, some_tokens(rng, 12, 5), epsilon=1e-5, theta=1e4)


def edge_cases(rng: Generator) -> Inputs:
    """A single token, and heads that share nothing."""
    yield model(rng, 2, 1, 2, (7,), epsilon=1e-5, theta=1e4)
    yield model(rng, 2, 2, 4, (2, 2), epsilon=1e-5, theta=1e4)


def numerical_range(rng: Generator) -> Inputs:
    """Attention scores in the thousands, where exp fails."""
    # With one token, a score's size cannot change the right answer, so rounding cannot either.
    weights, *others = model(rng, 4, 2, 4, (5,), epsilon=1e-5, theta=1e4)
    yield weights | {name: 1e4 * w for name, w in weights.items() if "q_proj" in name}, *others


EXERCISE = Exercise(
    transformer,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    mistakes=[EXP_OVERFLOWS],
    values=values,
)
