"""The recipe for the bundled `shakespeare` model. Its card says where to get the data.

Usage: python scripts/train_shakespeare.py DATA_FOLDER OUT_FOLDER
"""

import re
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tokenizers import Tokenizer

import minidecode
from minidecode.loading.rnn import load_rnn
from minidecode.models.rnn.common import NEWLINE, RNNConfig
from minidecode.training.checkpoint import keep_best, save_checkpoint
from minidecode.training.loop import Recipe, initial_weights, train
from minidecode.training.loss import Pair
from minidecode.training.tokenizer import build_tokenizer, encode_all

VOCABULARY, WIDTH, EPOCHS = 4500, 160, 12
REVERSE_WIDTH, REVERSE_EPOCHS = 128, 8  # of the model that turns Shakespeare into modern English
VERSIONS, TEMPERATURE = 4, 0.6  # see `back_translate`
RECIPE = Recipe(batch_size=96, weight_decay=0.1, dropout=0.2, label_smoothing=0.03)
LONGEST = 64  # tokens in a training line
SWAPPED = 0.1  # see `swap_shared`
CLOSE_ENOUGH, LONG_ENOUGH = 0.4, 0.85  # see `one_epoch`
COPY_LESS = 2.4  # how much the copy gate's bias is lowered; chosen on the validation data


def as_typed(line: str) -> str:
    """The corpus puts spaces around punctuation; people do not."""
    line = re.sub(r"\b(i|o|th|t|a) ' ", r"\1' ", line, flags=re.IGNORECASE)
    line = re.sub(r' ([,.?!;:)]|"(?= |$)|(?<=s )\'(?= ))', r"\1", line)
    return line.replace("( ", "(")


def read_side(folder: Path, split: str, side: str) -> list[str]:
    text = (folder / f"{split}.{side}.nltktok").read_text(encoding="utf-8")
    return [as_typed(line) for line in text.splitlines()]


def as_prose(lines: list[str], counts: Counter[str]) -> list[str]:
    """Lower the capitals that only mark where a line of verse began."""

    def usual(match: re.Match[str]) -> str:
        word = match[0]
        return word.lower() if counts[word.lower()] > counts[word] / 4 or word == "And" else word

    return [re.sub(r"(?<=[\w,;:] )[A-Z][a-z']*", usual, line) for line in lines]


def closeness(pair: Pair) -> float:
    """The share of the tokens that both sides have."""
    source, target = map(Counter, pair)
    return 2 * (source & target).total() / (source.total() + target.total())


def swap_shared(pair: Pair, random: np.random.Generator) -> Pair:
    """Swap some of the tokens that both sides have for random ones, which only copying can get."""
    shared = sorted(set(pair[0]) & set(pair[1]))
    swaps = {
        token: int(random.integers(NEWLINE + 1, VOCABULARY))
        for token in shared
        if random.random() < SWAPPED
    }
    source, target = (tuple(swaps.get(token, token) for token in side) for side in pair)
    return source, target


def one_epoch(pairs: list[Pair], random: np.random.Generator) -> list[Pair]:
    """Loose and abridged pairs, many of them misaligned, take part less often."""
    chosen = []
    for source, target in pairs:
        chance = min(closeness((source, target)) / CLOSE_ENOUGH, 1) ** 2
        if len(target) < LONG_ENOUGH * len(source):
            chance *= 0.25
        if random.random() < chance:
            chosen.append((source, target))
    return [swap_shared(pair, random) for pair in chosen]


def fit(
    datasets: list[list[Pair]], held_out: list[Pair], width: int, tokenizer: Tokenizer, out: Path
) -> None:
    """Train for one epoch on each of `datasets` in turn, and keep the best weights in `out`."""
    random = np.random.default_rng(RECIPE.seed)
    epochs = [one_epoch(pairs, random) for pairs in datasets]
    config = RNNConfig("attention", tokenizer.get_vocab_size(), width)
    weights = initial_weights(config, datasets[0], RECIPE.seed)
    keep_best(train(config, weights, epochs, held_out, RECIPE), out, config, tokenizer)


def back_translate(pairs: list[Pair], tokenizer: Tokenizer, reverse: Path) -> list[list[Pair]]:
    """More pairs (Sennrich et al. 2016): each target, with sources that a reverse model sampled.

    The made-up sources are imperfect, but the targets, which the model learns to write, are real.
    """
    model = minidecode.load(reverse)
    targets = [target for _, target in pairs]
    lines = tokenizer.decode_batch(targets)
    versions = []
    for seed in range(VERSIONS):
        results = model.generate(lines, temperature=TEMPERATURE, seed=seed, max_new_tokens=LONGEST)
        sources = encode_all(tokenizer, [result.text for result in results])
        versions.append(list(zip(sources, targets, strict=True)))
    return versions


def flipped(pairs: list[Pair]) -> list[Pair]:
    return [(target, source) for source, target in pairs]


def main(data: Path, out: Path) -> None:
    modern, original = (read_side(data, "train", side) for side in ("modern", "original"))
    counts = Counter(re.findall(r"(?<=[\w,;:] )[A-Za-z']+", "\n".join(modern)))
    counts.update(re.findall(r"\b[a-z][a-z']*", "\n".join(original)))
    tokenizer = build_tokenizer(modern + as_prose(original, counts), VOCABULARY)

    def pairs_of(split: str) -> list[Pair]:
        sources = encode_all(tokenizer, read_side(data, split, "modern"))
        targets = encode_all(tokenizer, as_prose(read_side(data, split, "original"), counts))
        return list(zip(sources, targets, strict=True))

    pairs = [pair for pair in pairs_of("train") if max(map(len, pair)) <= LONGEST]
    held_out = pairs_of("valid")
    with TemporaryDirectory() as folder:
        reverse = Path(folder)
        fit([flipped(pairs)] * REVERSE_EPOCHS, flipped(held_out), REVERSE_WIDTH, tokenizer, reverse)
        made_up = back_translate(pairs, tokenizer, reverse)
    datasets = [pairs + made_up[epoch % VERSIONS] for epoch in range(EPOCHS)]
    fit(datasets, held_out, WIDTH, tokenizer, out)

    # Copying a word is likelier than any one rewording of it, so a search for the likeliest output
    # copies far more than Shakespeare does. Lowering the copy gate makes up for some of that.
    best = load_rnn(out, np.asarray)
    lowered = {"copy_gate.bias": best.weights["copy_gate.bias"] - COPY_LESS}
    save_checkpoint(out, best.config, {**best.weights, **lowered}, tokenizer)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
