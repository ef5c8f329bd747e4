from typing import Any

import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import Exercise, Mistake
from minidecode.homework.exercises import common
from minidecode.homework.inputs import Inputs, normal, some_tokens
from minidecode.homework.observe import Observation
from minidecode.models import llama
from minidecode.models.config import Config
from minidecode.models.weights import Weights
from minidecode.step import Array, Tokens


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
    sizes = {
        "vocab_size": len(weights[EMBEDDING]),
        "intermediate_size": len(weights["model.layers.0.mlp.up_proj.weight"]),
    }
    family = {"model_type": "llama", "tie_word_embeddings": True}
    network = llama.build(Config(config | sizes | family), Weights(weights))
    return network.uncached_step([tokens[: n + 1] for n in range(len(tokens))])


EMBEDDING, DEPTH = "model.embed_tokens.weight", 2
# Each layer adds to x through these two matrices. With one of them 0, its part adds nothing.
OUTPUTS = [
    f"model.layers.{number}.{name}.weight"
    for number in range(DEPTH)
    for name in ("self_attn.o_proj", "mlp.down_proj")
]


def in_stages(
    rng: Generator, heads: int, kv_heads: int, d: int, tokens: Tokens, **settings: float
) -> Inputs:
    """A random model with no part switched on, then with one, then with two, and so on."""
    width, inner = heads * d, 20
    config = {"num_hidden_layers": DEPTH, "num_attention_heads": heads}
    config |= {"num_key_value_heads": kv_heads, "hidden_size": width}
    shapes = {
        "input_layernorm": (width,),
        **{f"self_attn.{name}_proj": (width, width) for name in "qo"},
        **{f"self_attn.{name}_proj": (kv_heads * d, width) for name in "kv"},
        "post_attention_layernorm": (width,),
        **{f"mlp.{name}_proj": (inner, width) for name in ("gate", "up")},
        "mlp.down_proj": (width, inner),
    }
    shapes = {
        f"model.layers.{i}.{name}.weight": shapes[name] for i in range(DEPTH) for name in shapes
    }
    shapes |= {EMBEDDING: (10, width), "model.norm.weight": (width,)}
    weights = {
        name: rng.uniform(0.5, 1.5, shape) if len(shape) == 1 else normal(rng, *shape) / width**0.5
        for name, shape in shapes.items()
    }
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    for on in range(len(OUTPUTS) + 1):
        yield (
            weights | {name: 0 * weights[name] for name in OUTPUTS[on:]},
            config | settings,
            tokens,
        )


def ordinary_inputs(rng: Generator) -> Inputs:
    yield from in_stages(rng, 4, 2, 4, (3, 1, 4), rms_norm_eps=1e-5, rope_theta=100.0)
    yield from in_stages(rng, 3, 1, 6, some_tokens(rng, 10, 5), rms_norm_eps=0.01, rope_theta=1e4)


def edge_cases(rng: Generator) -> Inputs:
    """A single token, and heads that share nothing."""
    yield from in_stages(rng, 2, 1, 2, (7,), rms_norm_eps=1e-5, rope_theta=1e4)
    yield from in_stages(rng, 2, 2, 4, (2, 2), rms_norm_eps=1e-5, rope_theta=1e4)


def numerical_range(rng: Generator) -> Inputs:
    """Attention scores in the thousands, where exp fails."""
    # With one token, a score's size cannot change the right answer, so rounding cannot either.
    for weights, *others in in_stages(rng, 4, 2, 4, (5,), rms_norm_eps=1e-5, rope_theta=1e4):
        yield weights | {name: 1e4 * w for name, w in weights.items() if "q_proj" in name}, *others


def describe(seen: Observation, weights: dict[str, Array], config: Any, tokens: Tokens) -> str:
    """The stages are tried in order, so the first to fail is where the trouble starts."""
    on = [name.rsplit(".", 2)[0] for name in OUTPUTS if weights[name].any()]
    first = on[-1] if on else "model.embed_tokens, model.norm or the logits"
    departs = (
        f"The first layer that departs is {first}.\n"
        f"To find it, the grader set each {'later ' * bool(on)}o_proj and down_proj to 0.\n"
    )
    return f"{'' if seen.error else departs}tokens = {tokens}\nconfig = {config}"


EXERCISE = Exercise(
    transformer,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    describe=describe,
    mistakes=[
        Mistake(
            "uses the first layer's weights in every layer",
            "Does the number of the layer reach every name that you look up?",
            common.mixing_up(transformer, "layers.1", "layers.0"),
        ),
        Mistake(
            "uses input_layernorm twice",
            "Each half of a layer has a norm of its own.",
            common.mixing_up(transformer, "post_attention_layernorm", "input_layernorm"),
        ),
        Mistake(
            "ignores rope_theta",
            "10,000 is a common value, but SmolLM2 has another.",
            lambda weights, config, t: transformer(weights, config | {"rope_theta": 1e4}, t),
        ),
        Mistake(
            "returns only the last token's logits",
            "Every token gets a row.",
            lambda *given: transformer(*given)[-1],
        ),
    ],
)
