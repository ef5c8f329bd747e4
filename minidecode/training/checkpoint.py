"""Writing a folder that `minidecode.load` opens, and keeping a run's best weights in it."""

import json
import math
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors.numpy import save
from tokenizers import Tokenizer
from tqdm import tqdm

from minidecode.loading.rnn import HEADER
from minidecode.models.rnn.common import RNNConfig
from minidecode.models.rnn.layers import Parameters
from minidecode.saving import write_all
from minidecode.training.loop import TrainingStep, Validation

MODEL_FILES = ("model.safetensors", "tokenizer.json", "config.json")


def save_checkpoint(
    folder: Path, config: RNNConfig, weights: Parameters, tokenizer: Tokenizer
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    float16 = {name: np.ascontiguousarray(array, np.float16) for name, array in weights.items()}
    write_all(
        {
            folder / "model.safetensors": save(float16),
            folder / "tokenizer.json": tokenizer.to_str() + "\n",
            folder / "config.json": json.dumps(HEADER | asdict(config), indent=2) + "\n",
        }
    )


def keep_best(
    run: Iterator[TrainingStep], folder: Path, config: RNNConfig, tokenizer: Tokenizer
) -> Validation:
    """Print progress on standard error, and save whenever the validation loss is the lowest yet."""
    best, recent = Validation(math.inf, 0.0), []
    with tqdm(unit="step", leave=False, disable=None) as bar:
        for record in run:
            bar.total = record.steps
            bar.update()
            recent.append(record.loss)
            if (now := record.validation) is None:
                continue
            line = f"step {record.step}/{record.steps}: training loss {np.mean(recent):.3f}"
            line += f", validation loss {now.loss:.3f}"
            if config.latent_size:
                line += f", KL {now.kl:.2f} a reply"
            if now.loss < best.loss:
                save_checkpoint(folder, config, record.weights, tokenizer)
                best, line = now, line + ", saved"
            bar.write(line, file=sys.stderr)
            recent = []
    return best
