"""Reading an encoder-decoder's folder, as `minidecode train` writes it."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from minidecode.loading.files import Files
from minidecode.loading.tensors import header
from minidecode.models.config import Config
from minidecode.models.rnn.common import BOM, EOM, RNNConfig
from minidecode.models.rnn.network import ARCHITECTURES, RNN
from minidecode.step import Array

FORMAT_VERSION = 1
HEADER = {
    "model_type": "minidecode-rnn",
    "format_version": FORMAT_VERSION,
    "bos_token_id": BOM,
    "eos_token_id": EOM,
}


def load_rnn(folder: Path, to_device: Callable[[Array], Array]) -> RNN:
    config = read_config(Config(Files(folder).json("config.json")))
    weights = read_weights(folder / "model.safetensors", config)
    return RNN(config, {name: to_device(array) for name, array in weights.items()})


def read_config(config: Config) -> RNNConfig:
    if (version := config.size("format_version")) > FORMAT_VERSION:
        raise ValueError(f"config.json: format_version {version} is too new: upgrade minidecode")
    known = [*HEADER, *(field.name for field in fields(RNNConfig))]
    if unknown := config.values.keys() - known:
        raise ValueError(f"config.json has unknown settings: {', '.join(sorted(unknown))}")
    for key, value in HEADER.items():
        config.choice(key, value, required=True)
    architecture = config.choice("architecture", *ARCHITECTURES, required=True)
    has_latent = architecture == "latent"
    return RNNConfig(
        architecture=architecture,
        vocab_size=config.size("vocab_size"),
        width=config.size("width"),
        latent_size=config.size("latent_size") if has_latent else config.choice("latent_size", 0),
        reversible=config.choice("reversible", False, True),
        context=config.size("context"),
    )


def read_weights(path: Path, config: RNNConfig) -> dict[str, Array]:
    """The weights in float32, once they have been checked against the config."""
    stored = header(path)
    shapes = ARCHITECTURES[config.architecture].shapes(config)
    for name in sorted(shapes.keys() | stored.keys()):
        found = tuple(stored[name]["shape"]) if name in stored else "absent"
        if found != (wanted := shapes.get(name, "absent")):
            raise ValueError(f"{path} does not match config.json: {name} is {found}, not {wanted}")
        if stored[name]["dtype"] not in ("F16", "F32"):
            raise ValueError(f"{path}: {name} must hold floating-point numbers, F16 or F32")
    return {name: array.astype(np.float32) for name, array in load_file(path).items()}
