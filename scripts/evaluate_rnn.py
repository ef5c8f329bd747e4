"""Compare decoders on a bundled encoder-decoder's validation data, and print the table in Markdown.

Usage: python scripts/evaluate_rnn.py NAME DATA_FOLDER [MODEL_FOLDER]

NAME is shakespeare, dialogue or dialogue-latent.
"""

import math
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from sacrebleu import corpus_bleu
from tokenizers import Tokenizer
from train_dialogue import MAX_TURNS, exchanges, join_turns, read_dialogues
from train_shakespeare import read_side

import minidecode
from minidecode.comparing import compare
from minidecode.comparing.measures import distinct, words
from minidecode.loading.rnn import load_rnn
from minidecode.training.loop import validate

Decoders = dict[str, dict[str, Any]]

PLAIN: Decoders = {
    "Greedy (beam 1)": {},
    "Sampling": {"do_sample": True, "seed": 0},
    "Top-p 0.7": {"top_p": 0.7, "seed": 0},
}
DECODERS: dict[str, Decoders] = {
    "shakespeare": {
        **PLAIN,
        "Beam 5": {"num_beams": 5},
        **{
            f"Beam {width}, length penalty 1": {"num_beams": width, "length_penalty": 1.0}
            for width in (2, 5, 10)
        },
    },
    "dialogue": {
        **PLAIN,
        **{f"Beam {width}": {"num_beams": width} for width in (2, 5, 10, 50)},
        "Beam 10, MMI-antiLM": {"num_beams": 10, "mmi": "antilm"},
        **{f"Beam {width}, MMI-bidi": {"num_beams": width, "mmi": "bidi"} for width in (10, 50)},
    },
    "dialogue-latent": {f"Greedy, seed {seed}": {"seed": seed} for seed in range(3)},
}
LINES = [
    "Where are you going so late at night?",
    "I don't think your brother has told us the truth.",
    "Please give me the letter before he comes back.",
    "My phone died, so I missed the train.",
]
MESSAGES = [
    "What kind of music do you listen to?",
    "I finally watched the new Batman movie.",
    "Do you think the Cowboys will win this year?",
    "My cat knocked a plant off the shelf.",
]


def on_topic(outputs: list[str], sources: list[str], references: list[str]) -> float:
    """The share of outputs with a word, not among the commonest 200, of the source or reference."""
    exchanges = [words(f"{a} {b}") for a, b in zip(sources, references, strict=True)]
    common = {word for word, _ in Counter(w for row in exchanges for w in row).most_common(200)}
    shared = [set(words(out)) & set(row) - common for out, row in zip(outputs, exchanges)]
    return sum(map(bool, shared)) / len(outputs)


def measures(outputs: list[str], sources: list[str], references: list[str]) -> str:
    bleu = corpus_bleu(outputs, [references], lowercase=True).score
    pinc = 100 - np.mean(corpus_bleu(outputs, [sources], lowercase=True).precisions)
    texts = list(map(words, outputs))
    length = np.mean(list(map(len, texts)))
    unchanged = np.mean([words(a) == words(b) for a, b in zip(outputs, sources, strict=True)])
    return (
        f"{bleu:.2f} | {pinc:.1f} | {distinct(texts, 1):.3f} | {distinct(texts, 2):.3f} | "
        f"{length:.1f} | {on_topic(outputs, sources, references):.0%} | {unchanged:.0%}"
    )


def decode(folder: Path, decoders: Decoders, prompts: list[str]) -> dict[str, list[str]]:
    """Each decoder's text for each prompt."""
    results = compare(minidecode.load(folder), prompts, decoders).results
    return {name: [output.text for [output] in result.outputs] for name, result in results.items()}


def table(folder: Path, decoders: Decoders, sources: list[str], references: list[str]) -> None:
    print("| Decoder | BLEU | PINC | Distinct-1 | Distinct-2 | Length | On topic | Unchanged |")
    print("|---" * 8 + "|")
    print(f"| The references | {measures(references, sources, references)} |")
    print(f"| Copying the input | {measures(sources, sources, references)} |")
    outputs = decode(folder, decoders, sources)
    for name, texts in outputs.items():
        print(f"| {name} | {measures(texts, sources, references)} |")
    moved = texts[1:] + texts[:1]
    print(f"| The last row, against the wrong inputs | {measures(moved, sources, references)} |")
    different = np.mean([len(set(row)) for row in zip(*outputs.values(), strict=True)])
    print(f"\nDifferent outputs for an input: {different:.2f} of {len(outputs)}")


def samples(folder: Path, decoders: Decoders, prompts: list[str]) -> None:
    outputs = decode(folder, decoders, prompts)
    for index, prompt in enumerate(prompts):
        print(f"\n{prompt}")
        for name, texts in outputs.items():
            print(f"  {name + ':':25} {texts[index]}")


def context_table(folder: Path, dialogues: list[list[str]]) -> None:
    """The same replies, scored with more and more of the turns before them."""
    model = load_rnn(folder, np.asarray)
    found = exchanges(dialogues, Tokenizer.from_file(str(folder / "tokenizer.json")))
    found = [(turns, reply) for turns, reply in found if len(turns) == MAX_TURNS]
    print(f"{len(found)} replies\n\n| Turns of context | Perplexity | KL |\n|---|---|---|")
    for count in range(0 if model.config.reversible else 1, MAX_TURNS + 1):
        pairs = [(join_turns(turns[-count:]) if count else (), reply) for turns, reply in found]
        result = validate(model.config, model.weights, pairs)
        print(f"| {count} | {math.exp(result.loss):.1f} | {result.kl:.2f} |")
    print()


def main(name: str, data: Path, folder: Path | None = None) -> None:
    folder = folder or Path(__file__).parents[1] / "weights" / name
    if name == "shakespeare":
        sources, references = (read_side(data, "valid", side) for side in ("modern", "original"))
    else:
        dialogues = read_dialogues(data, "valid")
        context_table(folder, dialogues)
        # One exchange from every other dialogue, at every depth in turn.
        picks = [(turns, index % (len(turns) - 1)) for index, turns in enumerate(dialogues[::2])]
        sources, references = ([turns[at + side] for turns, at in picks] for side in (0, 1))
    table(folder, DECODERS[name], sources, references)
    samples(folder, DECODERS[name], LINES if name == "shakespeare" else MESSAGES)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4) or sys.argv[1] not in DECODERS:
        sys.exit(__doc__)
    main(sys.argv[1], *map(Path, sys.argv[2:]))
