"""The Llama transformer (Touvron et al. 2023), which SmolLM2, Mistral and Qwen also are.

Each token's vector passes through the blocks, and each block adds two things to it:

    x += attention(norm(x))        what it gathers from the tokens before it
    x += feed_forward(norm(x))     what it makes of that, on its own

Names follow the checkpoint's. The projections that share an input are joined into one matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from minidecode.models.layers import Linear, RMSNorm, rope, rotation, silu
from minidecode.models.transformer import Attend, Transformer
from minidecode.step import Array


@dataclass(frozen=True)
class Block:
    input_layernorm: RMSNorm
    qkv_proj: Linear
    qk_norm: RMSNorm | None  # Qwen3 only
    o_proj: Linear
    post_attention_layernorm: RMSNorm
    gate_up_proj: Linear
    down_proj: Linear


@dataclass(frozen=True, eq=False, repr=False)
class Llama(Transformer):
    embed_tokens: Array  # (V, D)
    frequencies: Array  # (d / 2,): how fast each pair turns, in radians a position
    layers: Sequence[Block]
    norm: RMSNorm

    def forward(self, tokens: Array, positions: Array, attend: Attend) -> Array:
        x = self.embed_tokens[tokens]
        cos, sin = rotation(positions, self.frequencies)
        for layer, block in enumerate(self.layers):
            qkv = block.qkv_proj(block.input_layernorm(x))
            qkv = qkv.reshape(len(x), -1, self.head_dim)  # (N, H + G + G, d)
            qk, v = qkv[:, : -self.kv_heads], qkv[:, -self.kv_heads :]  # H + G heads, and G
            qk = rope(block.qk_norm(qk) if block.qk_norm else qk, cos, sin)
            q, k = qk[:, : -self.kv_heads], qk[:, -self.kv_heads :]  # H heads, and G
            x = x + block.o_proj(attend(layer, q, k, v))

            gate_up = block.gate_up_proj(block.post_attention_layernorm(x))
            half = gate_up.shape[1] // 2
            gate, up = gate_up[:, :half], gate_up[:, half:]
            x = x + block.down_proj(silu(gate) * up)  # SwiGLU (Shazeer 2020)
        return self.norm(x)
