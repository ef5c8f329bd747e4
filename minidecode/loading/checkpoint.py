"""Put a model's files together. This is the one place that knows which kinds of network exist."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
from tokenizers import Tokenizer

from minidecode.fast import cuda, graphs, products
from minidecode.fast.batching import Limits
from minidecode.fast.rnn import Memo
from minidecode.fast.storage import slot_bytes
from minidecode.fast.t5 import T5Cache
from minidecode.fast.tree import TreeCache
from minidecode.loading.codec import Codec, RNNCodec, T5Codec
from minidecode.loading.files import Files
from minidecode.loading.rnn import load_rnn
from minidecode.loading.template import Template
from minidecode.loading.tensors import Tensors
from minidecode.loading.tokenizer import (
    add_listed_tokens,
    add_nothing_after_a_prompt,
    read_tokenizer,
    split_at_whitespace,
)
from minidecode.models import gpt2, llama, t5
from minidecode.models.cache import KVCache
from minidecode.models.config import Config
from minidecode.models.rnn.network import RNN
from minidecode.models.trace import Trace, trace
from minidecode.models.transformer import Transformer
from minidecode.models.weights import Weights
from minidecode.step import Array, Step, Tokens

# For each model_type of a transformer, the function that builds it.
FAMILIES = {"gpt2": gpt2.build, **dict.fromkeys(llama.MODEL_TYPES, llama.build)}
LANGUAGE_MODELS = "ForCausalLM|LMHeadModel|GPT2Model|T5ForConditionalGeneration"


class Network(Protocol):
    @property
    def vocab_size(self) -> int: ...
    @property
    def context(self) -> int: ...
    def uncached_step(self, prefixes: Sequence[Tokens]) -> Array: ...


@dataclass(frozen=True)
class Checkpoint:
    """A network of any kind, and all that the rest of the package needs in order to use it."""

    network: Network
    codec: Codec
    plain_cache: Callable[[], Step]  # each call makes a step with an empty cache
    fast_cache: Callable[[], Step]
    limits: Limits
    trace: Callable[[Tokens], Trace] | None = None
    # Where it looked in the source to write each token of a prefix's output: (T, S) for an RNN,
    # and (layers, H, T, S) for T5.
    cross_attention: Callable[[Tokens], Array] | None = None


def read_checkpoint(name: str | Path, device: str = "cpu", fast: bool = True) -> Checkpoint:
    # glibc hands freed memory back to the system, and is slow to get it again, until it has seen
    # a block this large come and go. The block is never touched, so it costs nothing.
    np.empty(31 * 2**20, np.uint8)
    to_device = cuda.cupy().asarray if device == "cuda" else np.asarray
    files = Files(name)
    _refuse_adapter(files)
    files.need("config.json")
    config = Config(files.json("config.json"))
    family = config.choice("model_type", "minidecode-rnn", "t5", *FAMILIES, required=True)
    config.choice("quantization_config", None)
    kinds = config.values.get("architectures")
    if kinds and not re.search(LANGUAGE_MODELS, str(kinds)):
        raise ValueError(f"config.json: the architectures {kinds} are not language models")
    if family == "minidecode-rnn":
        return _read_rnn(files, to_device)

    tokenizer = read_tokenizer(files.need("tokenizer.json"))
    tensors = Tensors(files, to_device)
    matmul = (cuda.matmul if device == "cuda" else products.matmul) if fast else np.matmul
    weights = Weights(tensors, files.name, tensors.stack, matmul)
    if family == "t5":
        return _read_t5(files, config, tokenizer, t5.build(config, weights), device)
    network = FAMILIES[family](config, weights)
    add_nothing_after_a_prompt(tokenizer)
    return of_transformer(network, _read_codec(files, config, tokenizer, network), device)


def of_transformer(network: Transformer, codec: Codec, device: str = "cpu") -> Checkpoint:
    fast_cache = graphs.GraphCaches(network) if device == "cuda" else partial(TreeCache, network)
    plain_cache, limits = partial(KVCache, network), _limits(network, device)
    return Checkpoint(network, codec, plain_cache, fast_cache, limits, partial(trace, network))


def _limits(network: Transformer, device: str) -> Limits:
    tokens = 2**30 // slot_bytes(network)
    if device == "cuda":
        return Limits(rows=256, tokens=tokens, samples=256)
    # Two rows of 50,000 logits stay in the processor's cache while they are filtered.
    return Limits(rows=192, tokens=tokens, samples=min(max(1, 2**17 // network.vocab_size), 192))


def _read_codec(files: Files, config: Config, tokenizer: Tokenizer, network: Network) -> Codec:
    special_tokens = add_listed_tokens(tokenizer, files)
    template = Template(files, tokenizer, special_tokens)
    generation = Config(files.json("generation_config.json"))

    def ids(role: str, *more: int) -> Tokens:
        """Those in any file: a chat model often names its end of turn in just one."""
        found = generation.token_ids(f"{role}_id") + config.token_ids(f"{role}_id")
        if role in special_tokens:
            found.append(template.control_tokens[special_tokens[role]])
        return tuple(i for i in dict.fromkeys([*found, *more]) if 0 <= i < network.vocab_size)

    bos, eos = ids("bos_token")[:1], ids("eos_token", *template.end_of_turn())
    return Codec(files.name, tokenizer, network.vocab_size, network.context, bos, eos, template)


def _read_t5(
    files: Files, config: Config, tokenizer: Tokenizer, network: t5.T5, device: str
) -> Checkpoint:
    split_at_whitespace(tokenizer)
    eos = _read_codec(files, config, tokenizer, network).eos
    sizes = network.vocab_size, network.context
    return Checkpoint(
        network,
        T5Codec(files.name, tokenizer, *sizes, (network.start,), eos),
        plain_cache=partial(t5.SourceCache, network),
        fast_cache=partial(T5Cache, network),
        limits=_limits(network.decoder, device),
        cross_attention=network.attention,
    )


def _read_rnn(files: Files, to_device: Callable[[Array], Array]) -> Checkpoint:
    network = load_rnn(files.need("model.safetensors").parent, to_device)
    tokenizer = read_tokenizer(files.need("tokenizer.json"))
    tokenizer.encode_special_tokens = True  # a typed "<eom>" stays text
    if tokenizer.get_vocab_size() != network.vocab_size:
        raise ValueError(f"{files.name}: tokenizer.json does not match config.json's vocab_size")
    return of_rnn(network, RNNCodec(files.name, tokenizer, network))


def of_rnn(network: RNN, codec: Codec) -> Checkpoint:
    return Checkpoint(
        network,
        codec,
        plain_cache=network.step,
        fast_cache=partial(Memo, network),
        limits=Limits(rows=512, tokens=sys.maxsize, samples=512),
        cross_attention=network.attention,
    )


def _refuse_adapter(files: Files) -> None:
    """Without its adapter, a fine-tuned checkpoint would run as the model it started from."""
    if files.find("adapter_config.json"):
        raise ValueError(
            f"{files.name} holds a LoRA or other adapter (adapter_config.json), which minidecode "
            "does not apply. Merge it into its base model with peft's merge_and_unload(), and save "
            "the model and its tokenizer in a new folder. If the weights are already merged, load "
            "them from a folder without adapter_config.json"
        )
