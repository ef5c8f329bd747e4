"""Checkpoints of GPT-2."""

from collections.abc import Callable

from minidecode.loading.config import Config
from minidecode.loading.tensors import Tensors
from minidecode.models.gpt2 import GPT2, Block, LayerNorm
from minidecode.models.layers import Linear


def prepare(config: Config) -> Callable[[Tensors], GPT2]:
    """Check the config now. What it returns reads the weights, which can wait to be downloaded."""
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

    def build(tensors: Tensors) -> GPT2:
        def norm(at: str) -> LayerNorm:
            weight, bias = (tensors.take({f"{at}.{name}": (width,)}) for name in ("weight", "bias"))
            return LayerNorm(weight, epsilon, bias)

        def linear(at: str, inputs: int, outputs: int) -> Linear:
            weight = tensors.take({f"{at}.weight": (inputs, outputs)}, transpose=True)
            return Linear(weight, tensors.take({f"{at}.bias": (outputs,)}))

        def block(at: str) -> Block:
            return Block(
                norm(f"{at}.ln_1"),
                linear(f"{at}.attn.c_attn", width, 3 * width),
                linear(f"{at}.attn.c_proj", width, width),
                norm(f"{at}.ln_2"),
                linear(f"{at}.mlp.c_fc", width, inner),
                linear(f"{at}.mlp.c_proj", inner, width),
            )

        root = "" if "wpe.weight" in tensors.entries else "transformer."
        wte, head = tensors.embeddings(f"{root}wte.weight", (vocabulary, width), tied)
        wpe = tensors.take({f"{root}wpe.weight": (context, width)})
        own = wte, wpe, [block(f"{root}h.{i}") for i in range(depth)], norm(f"{root}ln_f")
        tensors.finish(harmless=(".attn.bias", ".attn.masked_bias"))  # stored causal masks
        return GPT2(depth, heads, width // heads, context, context, Linear(head), *own)

    return build
