"""From pairs of texts to a trained model's folder: what `minidecode train` does."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from minidecode.models.rnn.common import REVERSE, RNNConfig
from minidecode.training.checkpoint import keep_best
from minidecode.training.loop import Recipe, Validation, initial_weights, train
from minidecode.training.loss import Pair
from minidecode.training.pairs import TextPair
from minidecode.training.tokenizer import (
    build_tokenizer,
    encode_all,
    smallest_tokenizer,
    spread_sample,
)

MIN_SOURCES = 10
DEFAULT_TOKENS = 2_500_000  # what a run reads unless told how many epochs: a few minutes' work
TOKENIZER_CHARACTERS = 4_000_000  # learning from more gains little, and takes gigabytes
LATENT_SIZE = 16


def train_on_pairs(
    pairs: Sequence[TextPair],
    folder: Path,
    recipe: Recipe,
    *,
    architecture: str,
    width: int,
    vocab_size: int | None,
    epochs: int | None,
    reversible: bool,
) -> Validation:
    """Train, keep the best weights in `folder`, and return their validation loss."""
    texts = [source for _, source, _ in pairs] + [target for _, _, target in pairs]
    sample = spread_sample(texts, TOKENIZER_CHARACTERS)
    tokenizer = build_tokenizer(sample, vocab_size) if vocab_size else smallest_tokenizer(sample)
    latent_size = LATENT_SIZE if architecture == "latent" else 0
    config = RNNConfig(architecture, tokenizer.get_vocab_size(), width, latent_size, reversible)

    training, held_out = hold_out(encode_pairs(pairs, tokenizer, config.context), recipe.seed)
    if reversible:
        # MMI also needs p(source | target), and p(target) with no source.
        reversed_pairs = [((REVERSE, *target), source) for source, target in training]
        training += reversed_pairs + [((), target) for _, target in training[::4]]

    size = sum(len(source) + len(target) + 2 for source, target in training)
    epochs = epochs or min(max(math.ceil(DEFAULT_TOKENS / size), 2), 100)
    weights = initial_weights(config, training, recipe.seed)
    _, first_source, first_target = pairs[0]
    print(
        f"{len(pairs):,} pairs, {len(held_out):,} of them held out. "
        f"The first: {first_source!r} -> {first_target!r}\n"
        f"{sum(array.size for array in weights.values()):,} parameters, "
        f"{config.vocab_size:,} tokens in the vocabulary, {epochs} epochs",
        file=sys.stderr,
    )
    folder.mkdir(parents=True, exist_ok=True)  # if this fails, it should fail before the work
    run = train(config, weights, [training] * epochs, held_out, recipe)
    return keep_best(run, folder, config, tokenizer)


def encode_pairs(pairs: Sequence[TextPair], tokenizer: Tokenizer, context: int) -> list[Pair]:
    encoded = []
    for start in range(0, len(pairs), 1000):  # a few at a time, so that a long one is found early
        places, *sides = zip(*pairs[start : start + 1000], strict=True)
        sources, targets = (encode_all(tokenizer, side) for side in sides)
        for where, source, target in zip(places, sources, targets, strict=True):
            if (length := len(source) + len(target) + 2) > context:
                raise ValueError(f"{where} has {length} tokens; the limit is {context}")
            encoded.append((source, target))
    return encoded


def hold_out(pairs: Sequence[Pair], seed: int) -> tuple[list[Pair], list[Pair]]:
    """Set a twentieth of the sources aside, 500 at most. A repeated source stays on one side."""
    sources = sorted({source for source, _ in pairs})
    if len(sources) < MIN_SOURCES:
        raise ValueError(f"training needs {MIN_SOURCES} different sources, not {len(sources)}")
    count = min(math.ceil(len(sources) / 20), 500)
    aside = {sources[i] for i in np.random.default_rng(seed).permutation(len(sources))[:count]}
    return [p for p in pairs if p[0] not in aside], [p for p in pairs if p[0] in aside]
