"""`minidecode train`: an encoder-decoder from your own pairs."""

from pathlib import Path
from typing import Any

import click

from minidecode.cli.files import check_outputs, file_option

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("pairs", type=FILE)
@click.argument("targets", type=FILE, required=False)
@file_option(
    "--out",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder to write the model to.",
)
@click.option("--overwrite", is_flag=True, help="Replace a model that is already in that folder.")
@click.option(
    "--columns",
    nargs=2,
    metavar="SOURCE TARGET",
    help="The names of the two columns or keys to read. With no header, their numbers: 1 2.",
)
@click.option(
    "--separator",
    type=click.Choice(["tab", ",", ";", "|"]),
    help="What comes between the cells.  [default: found from the first rows]",
)
@click.option(
    "--architecture",
    type=click.Choice(["classroom", "attention", "latent"]),
    default="attention",
    help="classroom is the plainest, attention looks back at the source and can copy from it, and "
    "latent gives varied replies.",
)
@click.option(
    "--width",
    type=click.IntRange(4, 2048),
    default=128,
    help="How many numbers each embedding and hidden state holds.",
)
@click.option(
    "--vocab-size",
    type=click.IntRange(260, 65536),
    help="How many different tokens there are; 260 spells out every byte.  "
    "[default: the smallest that keeps the texts short]",
)
@click.option(
    "--epochs",
    type=click.IntRange(1, 1000),
    help="Passes over the pairs.  [default: enough to read about 2.5 million tokens]",
)
@click.option(
    "--batch-size", type=click.IntRange(1, 4096), default=64, help="Pairs in each training step."
)
@click.option(
    "--learning-rate",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.01,
    help="How far each step moves the weights.",
)
@click.option(
    "--dropout",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.1,
    help="The share of values zeroed at random in training, against overfitting.",
)
@click.option(
    "--reversible", is_flag=True, help="Also learn the pairs backwards, which generate --mmi needs."
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The same seed repeats a run.")
def train(
    pairs: Path,
    targets: Path | None,
    out: Path,
    overwrite: bool,
    columns: tuple[str, str] | None,
    separator: str | None,
    **settings: Any,
) -> None:
    """Train a small RNN encoder-decoder on your own pairs of texts.

    PAIRS is a TSV, CSV, JSON or JSON Lines file of sources and targets. Or give two text files, the
    sources and then the TARGETS, aligned line by line.
    """
    from minidecode.training.checkpoint import MODEL_FILES
    from minidecode.training.job import train_on_pairs
    from minidecode.training.loop import Recipe
    from minidecode.training.pairs import read_pairs

    out = out.expanduser()  # as saving does
    if targets and (columns or separator):
        raise ValueError("two aligned files have no columns or separator to choose")
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise FileExistsError(f"{out} is not empty: choose another folder, or pass --overwrite")
    check_outputs([out / name for name in MODEL_FILES], [pairs, targets])
    names = ("batch_size", "learning_rate", "dropout", "seed")
    recipe = Recipe(**{name: settings.pop(name) for name in names})
    texts = read_pairs(pairs, targets, columns, "\t" if separator == "tab" else separator)
    best = train_on_pairs(texts, out, recipe, **settings)
    click.echo(f"Saved {out}, with a validation loss of {best.loss:.3f} nats a token.", err=True)
