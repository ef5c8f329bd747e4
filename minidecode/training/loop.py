"""The training loop: batches of similar length, a gradient step on each, and regular validation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from minidecode.models.rnn.common import EOM, Config, no_dropout
from minidecode.models.rnn.gru import Weights
from minidecode.models.rnn.memo import ARCHITECTURES
from minidecode.step import Array
from minidecode.training.loss import Pair, dropout_at, losses
from minidecode.training.optimiser import Optimiser
from minidecode.training.tape import value_and_gradients

CHECKS, LONGEST_GAP = 10, 1000  # validations in a run, and the most steps between two
BATCH_TOKENS = 64  # a batch of pairs longer than this has fewer rows, which bounds its memory


@dataclass(frozen=True)
class Recipe:
    """How to train."""

    batch_size: int = 64
    learning_rate: float = 0.01
    weight_decay: float = 0.05
    dropout: float = 0.1
    label_smoothing: float = 0.0
    free_nats: float = 6.0  # KL per reply that costs nothing; without it the decoder ignores z
    seed: int = 0

    def __post_init__(self) -> None:
        if not (self.learning_rate > 0 and 0 <= self.dropout < 1):
            raise ValueError("the learning rate must be positive, and dropout from 0 up to 1")


@dataclass(frozen=True)
class Validation:
    loss: float  # nats per token; for the latent model an upper bound, which includes the KL term
    divergence: float  # the KL term, in nats per pair


@dataclass(frozen=True)
class Progress:
    """The record of one training step."""

    step: int
    steps: int
    loss: float
    weights: Weights  # the running average, which later steps change in place
    validation: Validation | None  # only at some steps, the last among them


def initial_weights(config: Config, pairs: Sequence[Pair], seed: int) -> dict[str, Array]:
    """Random matrices and zero biases, except that the output starts at the tokens' frequencies."""
    random = np.random.default_rng(seed)
    weights = {}
    for name, shape in ARCHITECTURES[config.architecture].shapes(config).items():
        inputs = config.width / 4 if name == "embedding" else shape[0]
        deviation = inputs**-0.5 if len(shape) == 2 else 0.0
        weights[name] = random.normal(0, deviation, shape).astype(np.float32)
    tokens = [token for _, target in pairs for token in (*target, EOM)]
    counts = np.bincount(tokens, minlength=config.vocab_size) + 0.1
    weights["output_bias"] += np.log(counts / counts.mean())
    return weights


def batches(pairs: Sequence[Pair], size: int, random: np.random.Generator) -> list[list[Pair]]:
    """The pairs in random batches of similar lengths, so that little work goes on padding."""
    shuffled = [pairs[index] for index in random.permutation(len(pairs))]
    shuffled.sort(key=lambda pair: (round(4 * math.log(len(pair[1]) + 1)), len(pair[0])))
    groups: list[list[Pair]] = [[]]
    longest = BATCH_TOKENS
    for pair in shuffled:
        longest = max(longest, *map(len, pair))
        if groups[-1] and (len(groups[-1]) + 1) * longest > size * BATCH_TOKENS:
            groups.append([])
            longest = max(BATCH_TOKENS, *map(len, pair))
        groups[-1].append(pair)
    return [groups[index] for index in random.permutation(len(groups))]


def validate(config: Config, weights: Weights, pairs: Sequence[Pair]) -> Validation:
    random = np.random.default_rng(0)
    parts = [losses(config, weights, b, no_dropout, random) for b in batches(pairs, 64, random)]
    surprise, _, divergence, tokens = (float(sum(part)) for part in zip(*parts, strict=True))
    return Validation((surprise + divergence) / tokens, divergence / len(pairs))


def train(
    config: Config,
    weights: dict[str, Array],
    epochs: Sequence[Sequence[Pair]],
    held_out: Sequence[Pair],
    recipe: Recipe,
) -> Iterator[Progress]:
    """Improve `weights` in place on each epoch's pairs in turn, yielding after every batch."""
    random = np.random.default_rng(recipe.seed)
    dropout = dropout_at(recipe.dropout, random)
    optimiser = Optimiser(weights, recipe.weight_decay)
    schedule = [batch for pairs in epochs for batch in batches(pairs, recipe.batch_size, random)]
    steps = len(schedule)
    checks = max(CHECKS, math.ceil(steps / LONGEST_GAP))
    # Dividing by the batch's own size would give the tokens of short targets more say.
    usual_tokens = sum(len(target) + 1 for batch in schedule for _, target in batch) / steps

    loss = math.nan  # of the latest batch, per token

    def objective(batch: list[Pair], weights: Weights) -> Array:
        nonlocal loss
        surprise, spread, divergence, tokens = losses(config, weights, batch, dropout, random)
        loss = float(surprise.data) / tokens
        total = surprise
        if recipe.label_smoothing:
            total = total + recipe.label_smoothing * spread
        if config.latent_size:
            total = total + np.maximum(divergence, recipe.free_nats * len(batch))
        return total / usual_tokens

    for step, batch in enumerate(schedule, start=1):
        _, gradients = value_and_gradients(partial(objective, batch), weights)
        # Warm up, hold, then cool down to a tenth over the last 60% of the run.
        pace = min(step / 30, 1.0, 0.1 + 1.5 * (1 - step / steps))
        optimiser.update(gradients, recipe.learning_rate * pace)
        due = step * checks // steps > (step - 1) * checks // steps
        validation = validate(config, optimiser.average, held_out) if due else None
        yield Progress(step, steps, loss, optimiser.average, validation)
