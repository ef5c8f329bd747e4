"""Models that are small enough to enumerate, and need no files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import WhitespaceSplit

from minidecode.loading.checkpoint import of_transformer
from minidecode.loading.codec import Codec
from minidecode.model import Model
from minidecode.models.layers import Linear, Linears
from minidecode.models.llama import Block, Llama
from minidecode.step import Array, Tokens


@dataclass(frozen=True)
class ToyModel:
    """A `Step` with fresh random logits for each whole prefix. Token 0 is EOS.

    A bigram table would hide a decoder that mixes up its histories. Here, any change to the prefix
    changes the answer. The logits are float64, and are not normalised.

    >>> ToyModel()([(1, 2), (3, 2), ()]).shape
    (3, 4)
    """

    vocab_size: int = 4
    seed: int = 0
    spread: float = 1.0  # the standard deviation of the logits
    forbidden: float = 0.0  # the chance that a token other than the best is -inf
    eos = (0,)

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        return np.array([_logits(self, tuple(prefix)) for prefix in prefixes])


@lru_cache(maxsize=4096)
def _logits(toy: ToyModel, prefix: Tokens) -> Array:
    rng = np.random.default_rng([toy.seed, len(prefix), *prefix])
    logits = rng.normal(scale=toy.spread, size=toy.vocab_size)
    logits[(rng.random(toy.vocab_size) < toy.forbidden) & (logits < logits.max())] = -np.inf
    return logits


def tiny_model(
    vocab_size: int = 4,
    seed: int = 0,
    *,
    depth: int = 1,
    kv_heads: int = 2,
    group: int = 3,
    head_dim: int = 4,
    context: int = 64,
    window: int | None = None,
) -> Model:
    """A Llama with random float32 weights, and `group` query heads for each key-value head.

    Its words are "<eos>" (token 0, which is also BOS), "w1", "w2" and so on.

    >>> tiny_model().encode("w2 w1")
    (2, 1)
    """
    rng, width, heads = np.random.default_rng(seed), 16, kv_heads * group

    def linear(outputs: int, inputs: int) -> Linear:
        return Linear(rng.normal(0, inputs**-0.5, (outputs, inputs)).astype(np.float32))

    def norm() -> Array:
        return rng.uniform(0.5, 1.5, width).astype(np.float32)

    def linears(*widths: int) -> Linears:
        return Linears(linear(sum(widths), width), widths)

    def block() -> Block:
        return Block(
            input_layernorm=norm(),
            qkv_proj=linears(heads * head_dim, kv_heads * head_dim, kv_heads * head_dim),
            o_proj=linear(width, heads * head_dim),
            post_attention_layernorm=norm(),
            gate_up_proj=linears(2 * width, 2 * width),
            down_proj=linear(width, 2 * width),
        )

    network = Llama(
        depth=depth,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        context=context,
        window=window or context,
        lm_head=linear(vocab_size, width),
        embed_tokens=linear(vocab_size, width).weight,
        frequencies=(100.0 ** -np.arange(0, 1, 2 / head_dim)).astype(np.float32),
        layers=[block() for _ in range(depth)],
        norm=norm(),
        epsilon=1e-5,
    )
    words = {f"w{token}" if token else "<eos>": token for token in range(vocab_size)}
    tokenizer = Tokenizer(WordLevel(words, unk_token="<eos>"))
    tokenizer.pre_tokenizer = WhitespaceSplit()
    codec = Codec(f"tiny-{seed}", tokenizer, vocab_size, context, bos=(0,), eos=(0,))
    return Model(of_transformer(network, codec))
