"""Put a model's files together."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from minidecode.loading import gpt2, llama
from minidecode.loading.config import Config
from minidecode.loading.files import Files
from minidecode.loading.rnn import load_rnn
from minidecode.loading.template import Template
from minidecode.loading.tensors import Tensors
from minidecode.loading.text import read_tokenizer
from minidecode.models.rnn.memo import RNN
from minidecode.models.transformer import Transformer
from minidecode.step import Array, Tokens


@dataclass(frozen=True)
class Checkpoint:
    name: str
    network: Transformer | RNN
    tokenizer: Tokenizer
    bos: Tokens = ()  # one id, or none
    eos: Tokens = ()
    template: Template | None = None


def read_checkpoint(name: str | Path, to_device: Callable[[Array], Array]) -> Checkpoint:
    files = Files(name)
    files.need("config.json")
    config = Config(files.json("config.json"))
    family = config.choice("model_type", "minidecode-rnn", "gpt2", *llama.DEFAULTS, required=True)
    config.choice("quantization_config", None)
    kinds = config.values.get("architectures")
    if kinds and not re.search("ForCausalLM|LMHeadModel|GPT2Model", str(kinds)):
        raise ValueError(f"config.json: the architectures {kinds} are not language models")

    network: Transformer | RNN
    if family == "minidecode-rnn":
        network = load_rnn(files.need("model.safetensors").parent, to_device)
        tokenizer = read_tokenizer(files.need("tokenizer.json"))
        tokenizer.encode_special_tokens = True  # a typed "<eom>" stays text
        if tokenizer.get_vocab_size() != network.vocab_size:
            raise ValueError(
                f"{files.name}: tokenizer.json does not match config.json's vocab_size"
            )
    else:
        build = (gpt2 if family == "gpt2" else llama).prepare(config)
        tokenizer = read_tokenizer(files.need("tokenizer.json"))
        network = build(Tensors(files, to_device))

    def ids(key: str) -> Tokens:
        """Those in either file: a chat model often lists its end of turn in just one."""
        both = generation.token_ids(key) + config.token_ids(key)
        return tuple(token for token in dict.fromkeys(both) if 0 <= token < network.vocab_size)

    generation = Config(files.json("generation_config.json"))
    bos, eos = ids("bos_token_id")[:1], ids("eos_token_id")
    template = Template(files, tokenizer)
    if files.hub:
        files.hub.remember()
    return Checkpoint(files.name, network, tokenizer, bos, eos, template)
