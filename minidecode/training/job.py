"""From pairs of texts to a trained model's folder: what `minidecode train` does."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from minidecode.models.rnn.common import REVERSE, Config
from minidecode.training.checkpoint import keep_best
from minidecode.training.loop import Recipe, Validation, initial_weights, train
from minidecode.training.loss import Pair
from minidecode.training.pairs import TextPair
from minidecode.training.tokenizer import build_tokenizer, encode_all, smallest_tokenizer

FEWEST_SOURCES = 10
DEFAULT_TOKENS = 2_500_000  # what a run reads unless told how many epochs: a few minutes' work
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
    texts = [text for pair in pairs for text in (pair.source, pair.target)]
    tokenizer = build_tokenizer(texts, vocab_size) if vocab_size else smallest_tokenizer(texts)
    latent_size = LATENT_SIZE if architecture == "latent" else 0
    config = Config(architecture, tokenizer.get_vocab_size(), width, latent_size, reversible)

    tokens = encode_all(tokenizer, texts)
    encoded = list(zip(tokens[::2], tokens[1::2], strict=True))
    for pair, (source, target) in zip(pairs, encoded, strict=True):
        if (length := len(source) + len(target) + 2) > config.context:
            raise ValueError(f"line {pair.line} has {length} tokens; the limit is {config.context}")
    training, held_out = hold_out(encoded, recipe.seed)
    if reversible:
        reversed_pairs = [((REVERSE, *target), source) for source, target in training]
        training += reversed_pairs + [((), target) for _, target in training[::4]]

    size = sum(len(source) + len(target) + 2 for source, target in training)
    epochs = epochs or min(max(math.ceil(DEFAULT_TOKENS / size), 2), 100)
    weights = initial_weights(config, training, recipe.seed)
    print(
        f"{len(pairs):,} pairs, {len(held_out):,} of them held out. "
        f"The first: {pairs[0].source!r} -> {pairs[0].target!r}\n"
        f"{sum(array.size for array in weights.values()):,} parameters, "
        f"{config.vocab_size:,} tokens in the vocabulary, {epochs} epochs",
        file=sys.stderr,
    )
    folder.mkdir(parents=True, exist_ok=True)  # if this fails, it should fail before the work
    run = train(config, weights, [training] * epochs, held_out, recipe)
    return keep_best(run, folder, config, tokenizer)


def hold_out(pairs: Sequence[Pair], seed: int) -> tuple[list[Pair], list[Pair]]:
    """Set a twentieth of the sources aside, 500 at most. A repeated source stays on one side."""
    sources = sorted({source for source, _ in pairs})
    if len(sources) < FEWEST_SOURCES:
        raise ValueError(f"training needs {FEWEST_SOURCES} different sources, not {len(sources)}")
    count = min(math.ceil(len(sources) / 20), 500)
    aside = {sources[i] for i in np.random.default_rng(seed).permutation(len(sources))[:count]}
    return [p for p in pairs if p[0] not in aside], [p for p in pairs if p[0] in aside]
