"""The recipe for the bundled `dialogue` and `dialogue-latent` models. Their cards name the data.

Usage: python scripts/train_dialogue.py DATA_FOLDER OUT_FOLDER [DIALOGUE_MODEL_FOLDER]

Given a trained `dialogue` model, it trains `dialogue-latent`, starting from those weights.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from minidecode.loading.rnn import load_rnn
from minidecode.models.rnn.common import NEWLINE, REVERSE, RNNConfig
from minidecode.step import Tokens
from minidecode.training.checkpoint import keep_best
from minidecode.training.loop import Recipe, initial_weights, train
from minidecode.training.loss import Pair
from minidecode.training.tokenizer import build_tokenizer, encode_all

VOCABULARY, WIDTH, LATENT_SIZE = 3000, 256, 16
LONGEST_REPLY, LONGEST_CONTEXT, MAX_TURNS = 18, 48, 3
REVERSED, UNPROMPTED = 0.5, 0.05  # how many such pairs there are for each ordinary one
EPOCHS, LATENT_EPOCHS = 2, 1
RECIPE = Recipe(batch_size=192, learning_rate=0.007, weight_decay=0.05, dropout=0.0)
LATENT_RECIPE = replace(RECIPE, learning_rate=0.004, free_nats=6.0)


def read_dialogues(folder: Path, split: str) -> list[list[str]]:
    with (folder / f"{split}.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line)["turns"] for line in lines]


def exchanges(
    dialogues: list[list[str]], tokenizer: Tokenizer
) -> list[tuple[list[Tokens], Tokens]]:
    """Each short reply, with the last few turns before it."""
    encoded = iter(encode_all(tokenizer, [turn for turns in dialogues for turn in turns]))
    found = []
    for dialogue in dialogues:
        turns = [next(encoded) for _ in dialogue]
        for index in range(1, len(turns)):
            if len(turns[index]) <= LONGEST_REPLY and len(turns[index - 1]) <= LONGEST_CONTEXT:
                found.append((turns[max(0, index - MAX_TURNS) : index], turns[index]))
    return found


def join_turns(turns: list[Tokens]) -> Tokens:
    """As many of the last turns as fit, one a line."""
    source = turns[-1]
    for turn in reversed(turns[:-1]):
        if len(turn) + len(source) >= LONGEST_CONTEXT:
            break
        source = (*turn, NEWLINE, *source)
    return source


def one_epoch(
    found: list[tuple[list[Tokens], Tokens]], reversible: bool, random: np.random.Generator
) -> list[Pair]:
    """Pairs for p(reply | turns) and, for MMI, for p(message | reply) and p(reply)."""
    pairs = []
    for turns, reply in found:
        pairs.append((join_turns(turns[-random.integers(1, MAX_TURNS + 1) :]), reply))
        if reversible and len(turns[-1]) <= LONGEST_REPLY and random.random() < REVERSED:
            pairs.append(((REVERSE, *reply), turns[-1]))
        if reversible and random.random() < UNPROMPTED:
            pairs.append(((), reply))
    return pairs


def main(data: Path, out: Path, start: Path | None = None) -> None:
    dialogues = read_dialogues(data, "train")
    tokenizer = build_tokenizer([turn for turns in dialogues for turn in turns], VOCABULARY)
    size = tokenizer.get_vocab_size()
    if start is None:
        config = RNNConfig("classroom", size, WIDTH, reversible=True)
        recipe, passes = RECIPE, EPOCHS
    else:
        config = RNNConfig("latent", size, WIDTH, LATENT_SIZE)
        recipe, passes = LATENT_RECIPE, LATENT_EPOCHS

    random = np.random.default_rng(recipe.seed)
    found = exchanges(dialogues, tokenizer)
    epochs = [one_epoch(found, config.reversible, random) for _ in range(passes)]
    held_out = exchanges(read_dialogues(data, "valid"), tokenizer)[::8]
    held_out_pairs = [(join_turns(turns), reply) for turns, reply in held_out]
    weights = initial_weights(config, epochs[0], recipe.seed)
    if start is not None:
        weights |= load_rnn(start, np.asarray).weights
    keep_best(train(config, weights, epochs, held_out_pairs, recipe), out, config, tokenizer)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
