"""T5 (Raffel et al. 2020): the encoder-decoder of models/rnn/, made of transformer blocks.

The encoder reads the whole source, and each of its tokens sees all of the others, later ones too.
The decoder writes the output, and each of its tokens sees the output so far, and then the source:

    encoder block                        decoder block
    x = x + self_attention(norm(x))      x = x + self_attention(norm(x))
                                         x = x + cross_attention(norm(x), the encoded source)
    x = x + feed_forward(norm(x))        x = x + feed_forward(norm(x))

Cross-attention is the same formula as self-attention. Only its inputs differ: the queries come from
the output, and the keys and values from the source. Those never change, so they are computed once.
It has no position bias, because a word need not keep its place when it is translated.

A prefix is the source, a start token, and then the output so far. So T5 is a `Step` like any other.
Read transformer.py first: the decoder inherits `logits_after`, `lm_head` and `array` from it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from minidecode.models.cache import KVCache
from minidecode.models.config import Config
from minidecode.models.gpt2 import gelu
from minidecode.models.layers import Linear, Linears, attention, join_heads, rms_norm, split_heads
from minidecode.models.transformer import Attend, Transformer, Watch, ignore
from minidecode.models.weights import Weights
from minidecode.step import Array, Tokens, check_ids

# T5's positions have no limit. This one bounds the encoder's attention, which takes S * S memory.
CONTEXT = 2048

# For each decoder block, the keys and the values (H, S, d) of one source.
Memory = Sequence[tuple[Array, Array]]


def relative_position_bucket(
    offset: Array, bidirectional: bool, buckets: int = 32, max_distance: int = 128
) -> Array:
    """Sort offsets, each a key's position minus a query's, into a few buckets.

    Half of the buckets hold one small distance each. The rest grow logarithmically up to
    `max_distance`, and the last also holds all beyond that. The encoder looks both ways, so it
    first splits its buckets into one such set for each direction.

    >>> relative_position_bucket(np.array([0, -1, -15, -16, -64, -200]), False).tolist()
    [0, 1, 15, 16, 26, 31]
    """
    if bidirectional:
        buckets //= 2
        first, distance = np.where(offset > 0, buckets, 0), np.abs(offset)
    else:  # the decoder's mask hides the later keys, so their bucket does not matter
        first, distance = np.zeros_like(offset), np.maximum(-offset, 0)
    exact = buckets // 2
    # How far along the distance is, on a log scale: 0 at `exact`, and 1 at `max_distance`.
    along = np.log2(np.maximum(distance, exact) / exact) / math.log2(max_distance / exact)
    far = np.minimum(exact + (along * (buckets - exact)).astype(int), buckets - 1)
    return first + np.where(distance < exact, distance, far)


@dataclass(frozen=True)
class PositionBias:
    """T5's only sense of order: a learned number for each head and bucket, added to the scores."""

    table: Array  # (buckets, H)
    bidirectional: bool
    max_distance: int

    def __call__(self, positions: Array, length: int) -> Array:
        """The bias (H, N, length), for queries at these N positions."""
        offset = np.arange(length, like=positions) - positions[:, None]
        count = len(self.table)
        buckets = relative_position_bucket(offset, self.bidirectional, count, self.max_distance)
        return self.table.T[:, buckets]


@dataclass(frozen=True)
class Norm:
    weight: Array
    epsilon: float

    def __call__(self, x: Array) -> Array:
        return rms_norm(x, self.weight, self.epsilon)


def unscaled(q: Array) -> Array:
    """Cancel the division by sqrt(d) in `attention`. T5 just starts with smaller weights."""
    return q * math.sqrt(q.shape[-1])


@dataclass(frozen=True)
class SelfAttention:
    norm: Norm
    qkv: Linears
    o: Linear
    head_dim: int

    def __call__(self, x: Array, attend: Callable[[Array, Array, Array], Array]) -> Array:
        q, k, v = [split_heads(part, self.head_dim) for part in self.qkv(self.norm(x))]
        return self.o(join_heads(attend(unscaled(q), k, v)))


@dataclass(frozen=True)
class CrossAttention:
    norm: Norm
    q: Linear
    kv: Linears
    o: Linear
    head_dim: int

    def keys_and_values(self, encoded_source: Array) -> tuple[Array, Array]:
        k, v = [split_heads(part, self.head_dim) for part in self.kv(encoded_source)]
        return k, v

    def __call__(self, x: Array, attend_to_source: Callable[[Array], Array]) -> Array:
        q = split_heads(self.q(self.norm(x)), self.head_dim)
        return self.o(join_heads(attend_to_source(unscaled(q))))


def cross_attention(q: Array, k: Array, v: Array) -> Array:
    """q (H, N, d) is the output's, and k and v (H, S, d) the source's. Nothing is masked."""
    return attention(q, k, v, mask=np.zeros((q.shape[1], k.shape[1]), q.dtype, like=q))


@dataclass(frozen=True)
class FeedForward:
    norm: Norm
    wi: Linears
    wo: Linear
    gated: bool  # whether it has a gate like Llama's, as T5 1.1 and Flan-T5 do

    def __call__(self, x: Array) -> Array:
        if self.gated:
            gate, up = self.wi(self.norm(x))
            return self.wo(gelu(gate) * up)
        [up] = self.wi(self.norm(x))
        return self.wo(np.maximum(up, 0))  # ReLU


@dataclass(frozen=True, eq=False, repr=False)
class Encoder:
    embedding: Array  # (V, D)
    blocks: Sequence[tuple[SelfAttention, FeedForward]]
    position_bias: PositionBias
    norm: Norm

    def forward(self, tokens: Array, attend: Callable[[Array, Array, Array], Array]) -> Array:
        """A vector for each token of the source: (S, D)."""
        x = self.embedding[tokens]
        for self_attention, feed_forward in self.blocks:
            x = x + self_attention(x, attend)
            x = x + feed_forward(x)
        return self.norm(x)


@dataclass(frozen=True, eq=False, repr=False)
class Decoder(Transformer):
    """Given the `memory` of a source, this is a transformer like Llama, and has the same caches."""

    embedding: Array
    blocks: Sequence[tuple[SelfAttention, CrossAttention, FeedForward]]
    position_bias: PositionBias
    norm: Norm
    output_scale: float
    memory: Memory = ()

    def forward(
        self, tokens: Array, positions: Array, attend: Attend, watch: Watch = ignore
    ) -> Array:
        """For one source, under `--no-fast`. By default, fast/t5.py calls `decode` for many.

        The positions are not needed here, because they enter through `mask`.
        """
        return self.decode(tokens, attend, lambda layer, q: cross_attention(q, *self.memory[layer]))

    def decode(
        self, tokens: Array, attend: Attend, attend_to_source: Callable[[int, Array], Array]
    ) -> Array:
        x = self.embedding[tokens]
        for number, (self_attention, source_attention, feed_forward) in enumerate(self.blocks):
            x = x + self_attention(x, partial(attend, number))
            x = x + source_attention(x, partial(attend_to_source, number))
            x = x + feed_forward(x)
        return self.final_norm(x)

    def final_norm(self, x: Array) -> Array:
        return self.norm(x) * self.output_scale

    def mask(self, positions: Array, length: int) -> Array:
        """A mask is added to the scores, so it can carry the bias too.

        The result is (H, 1, N, length), since grouped-query attention has H groups of one head.
        """
        return super().mask(positions, length) + self.position_bias(positions, length)[:, None]

    def memory_of(self, encoded_source: Array) -> Memory:
        return [cross.keys_and_values(encoded_source) for _, cross, _ in self.blocks]


@dataclass(frozen=True, eq=False, repr=False)
class T5:
    encoder: Encoder
    decoder: Decoder
    start: int  # the token that every output follows
    context: int = CONTEXT  # for the source and the output together

    def uncached_step(self, prefixes: Sequence[Tokens]) -> Array:
        rows = []
        for source, output in map(self.split, prefixes):
            rows.append(self.decoder_for(source).logits_after(output))
        return np.concatenate(rows)

    def decoder_for(self, source: Tokens) -> Decoder:
        """Encode a source, and give the decoder its keys and values."""
        array, length = self.decoder.array, len(source)
        bias = self.encoder.position_bias(array(range(length)), length)  # it hides nothing
        encoded = self.encoder.forward(array(source), partial(attention, mask=bias))
        return replace(self.decoder, memory=self.decoder.memory_of(encoded))

    def split(self, prefix: Tokens) -> tuple[Tokens, Tokens]:
        """The source, and the rest from the start token on."""
        if len(prefix) > self.context:
            raise ValueError(f"{len(prefix)} tokens do not fit the context of {self.context}")
        if self.start not in prefix or prefix[0] == self.start:
            raise ValueError(f"a prefix needs a source, and then the start token ({self.start})")
        check_ids(prefix, self.vocab_size)
        at = prefix.index(self.start)
        return tuple(prefix[:at]), tuple(prefix[at:])

    @property
    def vocab_size(self) -> int:
        return self.decoder.vocab_size

    def attention(self, prefix: Tokens) -> Array:
        """Where each head looked in the source to write the T output tokens: (layers, H, T, S)."""
        source, output = self.split(prefix)
        decoder, length = self.decoder_for(source), len(output)
        mask = decoder.mask(decoder.array(range(length)), length)[:, 0]
        identity, weights = decoder.array(np.eye(len(source), dtype=np.float32)), []

        def attend_to_source(layer: int, q: Array) -> Array:
            k, v = decoder.memory[layer]
            weights.append(cross_attention(q, k, identity))  # weights @ identity = the weights
            return cross_attention(q, k, v)

        tokens = decoder.array(output)
        decoder.decode(tokens, lambda _, q, k, v: attention(q, k, v, mask), attend_to_source)
        return np.stack(weights)[:, :, :-1]  # the last row is for a token not yet written


class SourceCache:
    """The `Step` that `--no-fast` runs: a plain KV cache, made anew when the source changes."""

    def __init__(self, network: T5) -> None:
        self.network = network
        self.source: Tokens = ()
        self.cache = KVCache(network.decoder)

    def __call__(self, prefixes: Sequence[Tokens]) -> Array:
        rows = []
        for source, output in map(self.network.split, prefixes):
            if source != self.source:
                self.source, self.cache = source, KVCache(self.network.decoder_for(source))
            rows.append(self.cache.logits_after(output))
        return np.concatenate(rows)


# The rest of this file reads a checkpoint, and holds none of the model's ideas.


def build(config: Config, weights: Weights) -> T5:
    gated = config.choice("feed_forward_proj", "relu", "gated-gelu") == "gated-gelu"
    config.choice("dense_act_fn", "gelu_new" if gated else "relu")
    config.choice("is_gated_act", gated)
    vocabulary, width, inner = map(config.size, ["vocab_size", "d_model", "d_ff"])
    heads, head_dim, encoder_depth = map(config.size, ["num_heads", "d_kv", "num_layers"])
    depth, joined = config.size("num_decoder_layers", encoder_depth), heads * head_dim
    buckets = config.size("relative_attention_num_buckets", 32)
    max_distance = config.size("relative_attention_max_distance", 128)
    epsilon = config.number("layer_norm_epsilon", 1e-6)
    start, *_ = config.token_ids("decoder_start_token_id") + config.token_ids("pad_token_id") + [0]
    # The first T5 ties lm_head to the embedding, and scales its input. transformers 5 saves every
    # T5 as tied, and says apart from that whether to scale.
    tied = config.choice("tie_word_embeddings", True, False)
    scaled = config.choice("scale_decoder_outputs", tied, not tied)

    def norm(name: str) -> Norm:
        return Norm(weights.array(f"{name}.weight", width), epsilon)

    def attention_layers(at: str, names: str) -> Linears:
        return weights.linears(width, {f"{at}.{name}": joined for name in names}, bias=False)

    def self_attention(at: str) -> SelfAttention:
        o = weights.linear(joined, {f"{at}.SelfAttention.o": width}, bias=False)
        qkv = attention_layers(f"{at}.SelfAttention", "qkv")
        return SelfAttention(norm(f"{at}.layer_norm"), qkv, o, head_dim)

    def source_attention(at: str) -> CrossAttention:
        q = weights.linear(width, {f"{at}.EncDecAttention.q": joined}, bias=False)
        o = weights.linear(joined, {f"{at}.EncDecAttention.o": width}, bias=False)
        kv = attention_layers(f"{at}.EncDecAttention", "kv")
        return CrossAttention(norm(f"{at}.layer_norm"), q, kv, o, head_dim)

    def feed_forward(at: str) -> FeedForward:
        names = [f"{at}.DenseReluDense.{name}" for name in (["wi_0", "wi_1"] if gated else ["wi"])]
        wi = weights.linears(width, dict.fromkeys(names, inner), bias=False)
        wo = weights.linear(inner, {f"{at}.DenseReluDense.wo": width}, bias=False)
        return FeedForward(norm(f"{at}.layer_norm"), wi, wo, gated)

    def position_bias(half: str) -> PositionBias:
        """The first block holds it for all of them."""
        name = f"{half}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        return PositionBias(weights.array(name, buckets, heads), half == "encoder", max_distance)

    # A file may hold the one embedding under any of these names, or under all of them.
    copies = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"]
    name = next((name for name in copies if name in weights.tensors), copies[0])
    embedding, lm_head = weights.embeddings(name, (vocabulary, width), tied)
    encoder_blocks = [
        (self_attention(f"{at}.0"), feed_forward(f"{at}.1"))
        for at in (f"encoder.block.{number}.layer" for number in range(encoder_depth))
    ]
    decoder_blocks = [
        (self_attention(f"{at}.0"), source_attention(f"{at}.1"), feed_forward(f"{at}.2"))
        for at in (f"decoder.block.{number}.layer" for number in range(depth))
    ]
    encoder = Encoder(
        embedding, encoder_blocks, position_bias("encoder"), norm("encoder.final_layer_norm")
    )
    decoder = Decoder(
        depth=depth,
        heads=heads,
        kv_heads=heads,
        head_dim=head_dim,
        context=CONTEXT,
        window=CONTEXT,
        lm_head=lm_head,
        embedding=embedding,
        blocks=decoder_blocks,
        position_bias=position_bias("decoder"),
        norm=norm("decoder.final_layer_norm"),
        output_scale=width**-0.5 if scaled else 1,
    )
    # Some files hold a position bias for cross-attention, which T5 never uses.
    weights.refuse_unused(apart_from=(*copies, "EncDecAttention.relative_attention_bias.weight"))
    return T5(encoder, decoder, start)
