"""Reading an encoder-decoder's folder, as `minidecode train` writes it."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from minidecode.loading.files import Files
from minidecode.loading.tensors import header
from minidecode.models.rnn.common import BOM, EOM, NEWLINE, RNNConfig
from minidecode.models.rnn.network import ARCHITECTURES, RNN
from minidecode.step import Array

FORMAT_VERSION = 1
HEADER = {
    "model_type": "minidecode-rnn",
    "format_version": FORMAT_VERSION,
    "bos_token_id": BOM,
    "eos_token_id": EOM,
}
LIMITS = {
    "vocab_size": range(NEWLINE + 1, 2**20),
    "width": range(1, 2**14),
    "latent_size": range(2**14),
    "context": range(2, 2**12),
}


def load_rnn(folder: Path, to_device: Callable[[Array], Array]) -> RNN:
    config = read_config(folder / "config.json")
    weights = read_weights(folder / "model.safetensors", config)
    return RNN(config, {name: to_device(array) for name, array in weights.items()})


def read_config(path: Path) -> RNNConfig:
    stored = Files(path.parent).json(path.name)
    version = stored.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this minidecode reads only version "
            f"{FORMAT_VERSION}: upgrade minidecode"
        )
    allowed = {key: [value] for key, value in HEADER.items()} | LIMITS
    allowed |= {"architecture": list(ARCHITECTURES), "reversible": [False, True]}
    if unknown := stored.keys() - allowed.keys():
        raise ValueError(f"{path} has unknown settings: {', '.join(sorted(unknown))}")
    for key, values in allowed.items():
        if type(stored.get(key)) is not type(values[0]) or stored[key] not in values:
            wanted = f"from {values[0]} to {values[-1]}" if key in LIMITS else f"one of {values}"
            raise ValueError(f"{path}: {key} must be {wanted}, not {stored.get(key)!r}")
    config = RNNConfig(**{field.name: stored[field.name] for field in fields(RNNConfig)})
    if (config.architecture == "latent") != (config.latent_size > 0):
        raise ValueError(f"{path}: latent_size must be positive for the latent model, and else 0")
    return config


def read_weights(path: Path, config: RNNConfig) -> dict[str, Array]:
    """The weights in float32, once they have been checked against the config."""
    for name, entry in header(path).items():
        if entry["dtype"] not in ("F16", "F32"):
            raise ValueError(f"{path}: {name} must hold floating-point numbers, F16 or F32")
    stored = load_file(path)
    shapes = ARCHITECTURES[config.architecture].shapes(config)
    for name in sorted(shapes.keys() | stored.keys()):
        found = stored[name].shape if name in stored else "absent"
        if found != (wanted := shapes.get(name, "absent")):
            raise ValueError(f"{path} does not match config.json: {name} is {found}, not {wanted}")
    weights = {name: array.astype(np.float32) for name, array in stored.items()}
    for name, array in weights.items():
        if not np.isfinite(array).all():
            raise ValueError(f"{path}: {name} must hold finite floating-point numbers")
    return weights
