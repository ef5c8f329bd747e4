"""Put a model's files together."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from minidecode.discovery import modules_with
from minidecode.loading.files import Files
from minidecode.loading.rnn import load_rnn
from minidecode.loading.template import Template
from minidecode.loading.tensors import Tensors
from minidecode.loading.tokenizer import (
    add_listed_tokens,
    add_nothing_after_a_prompt,
    read_tokenizer,
)
from minidecode.models.config import Config
from minidecode.models.rnn.network import RNN
from minidecode.models.transformer import Transformer
from minidecode.models.weights import Weights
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
    _refuse_adapter(files)
    files.need("config.json")
    config = Config(files.json("config.json"))
    modules = modules_with("MODEL_TYPES", "minidecode.models")
    builders = {name: module.build for module in modules for name in module.MODEL_TYPES}
    family = config.choice("model_type", "minidecode-rnn", *builders, required=True)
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
        tokenizer = read_tokenizer(files.need("tokenizer.json"))
        tensors = Tensors(files, to_device)
        network = builders[family](config, Weights(tensors, files.name, tensors.stack))

    if isinstance(network, RNN):  # it has no other files, so any that lie there are not its own
        bos, eos = (tuple(config.token_ids(key)) for key in ("bos_token_id", "eos_token_id"))
        return Checkpoint(files.name, network, tokenizer, bos, eos)

    special_tokens = add_listed_tokens(tokenizer, files)
    add_nothing_after_a_prompt(tokenizer)
    template = Template(files, tokenizer, special_tokens)
    generation = Config(files.json("generation_config.json"))

    def ids(role: str, *more: int) -> Tokens:
        """Those in any file: a chat model often names its end of turn in just one."""
        found = generation.token_ids(f"{role}_id") + config.token_ids(f"{role}_id")
        if role in special_tokens:
            found.append(template.control_tokens[special_tokens[role]])
        return tuple(i for i in dict.fromkeys([*found, *more]) if 0 <= i < network.vocab_size)

    bos, eos = ids("bos_token")[:1], ids("eos_token", *template.end_of_turn())
    return Checkpoint(files.name, network, tokenizer, bos, eos, template)


def _refuse_adapter(files: Files) -> None:
    """Without its adapter, a fine-tuned checkpoint would run as the model it started from."""
    if files.find("adapter_config.json"):
        raise ValueError(
            f"{files.name} holds a LoRA or other adapter (adapter_config.json), which minidecode "
            "does not apply. Merge it into its base model with peft's merge_and_unload(), and save "
            "the model and its tokenizer in a new folder. If the weights are already merged, load "
            "them from a folder without adapter_config.json"
        )
