"""The training loop: take a batch of pairs, find the loss's gradient, and step downhill.

A batch's gradient is a noisy but cheap estimate of the whole data's, and many small steps average
the noise away. That is stochastic gradient descent. The loss on pairs that are held out of training
shows whether the model is learning a rule or only remembering its examples.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from minidecode.models.rnn.common import EOM, RNNConfig
from minidecode.models.rnn.layers import Layers, Parameters
from minidecode.models.rnn.network import ARCHITECTURES
from minidecode.step import Array
from minidecode.training.loss import Pair, dropout_at, losses
from minidecode.training.optimiser import Optimiser
from minidecode.training.tape import value_and_gradients

MIN_VALIDATIONS, MAX_STEPS_BETWEEN_VALIDATIONS = 10, 1000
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
    kl: float  # the KL term, in nats per pair


@dataclass(frozen=True)
class TrainingStep:
    """The record of one training step."""

    step: int
    steps: int
    loss: float
    weights: Parameters  # the running average, which later steps change in place
    validation: Validation | None  # only at some steps, the last among them


def initial_weights(config: RNNConfig, pairs: Sequence[Pair], seed: int) -> dict[str, Array]:
    """Random matrices and zero biases, except that the output starts at the tokens' frequencies."""
    random = np.random.default_rng(seed)
    weights = {}
    for name, shape in ARCHITECTURES[config.architecture].shapes(config).items():
        inputs = config.width / 4 if name == "embedding" else shape[0]
        deviation = inputs**-0.5 if len(shape) == 2 else 0.0
        weights[name] = random.normal(0, deviation, shape).astype(np.float32)
    seen = Counter(chain.from_iterable((*target, EOM) for _, target in pairs))
    counts = np.array([seen[token] + 0.1 for token in range(config.vocab_size)])
    weights["output_bias"] += np.log(counts / counts.mean())
    return weights


def batches(pairs: Sequence[Pair], size: int, random: np.random.Generator) -> list[list[Pair]]:
    """The pairs in random batches of similar lengths, so that little work goes on padding."""
    shuffled = [pairs[index] for index in random.permutation(len(pairs))]
    # Targets within about a quarter of each other in length count as equally long.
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


def validate(config: RNNConfig, weights: Parameters, pairs: Sequence[Pair]) -> Validation:
    random = np.random.default_rng(0)
    parts = [losses(config, Layers(weights), batch, random) for batch in batches(pairs, 64, random)]
    cross_entropy, _, kl, tokens = (float(sum(part)) for part in zip(*parts, strict=True))
    return Validation((cross_entropy + kl) / tokens, kl / len(pairs))


def train(
    config: RNNConfig,
    weights: dict[str, Array],
    epochs: Sequence[Sequence[Pair]],
    held_out: Sequence[Pair],
    recipe: Recipe,
) -> Iterator[TrainingStep]:
    """Improve `weights` in place on each epoch's pairs in turn, yielding after every batch."""
    random = np.random.default_rng(recipe.seed)
    dropout = dropout_at(recipe.dropout, random)
    optimiser = Optimiser(weights, recipe.weight_decay)
    schedule = [batch for pairs in epochs for batch in batches(pairs, recipe.batch_size, random)]
    steps = len(schedule)
    validations = max(MIN_VALIDATIONS, math.ceil(steps / MAX_STEPS_BETWEEN_VALIDATIONS))
    # Dividing by each batch's own size would give the tokens of short targets more weight.
    mean_tokens = sum(len(target) + 1 for batch in schedule for _, target in batch) / steps

    loss = math.nan  # the latest batch's cross-entropy per token

    def objective(batch: list[Pair], weights: Parameters) -> Array:
        nonlocal loss
        parts = losses(config, Layers(weights, dropout), batch, random, recipe.label_smoothing)
        loss = float(parts.cross_entropy.data) / parts.tokens
        kl = np.maximum(parts.kl, recipe.free_nats * len(batch)) if config.latent_size else 0.0
        return (parts.cross_entropy + parts.smoothing + kl) / mean_tokens

    for step, batch in enumerate(schedule, start=1):
        _, gradients = value_and_gradients(partial(objective, batch), weights)
        optimiser.update(gradients, recipe.learning_rate * learning_rate_factor(step, steps))
        due = step * validations // steps > (step - 1) * validations // steps
        validation = validate(config, optimiser.average, held_out) if due else None
        yield TrainingStep(step, steps, loss, optimiser.average, validation)


def learning_rate_factor(step: int, steps: int) -> float:
    """Warm up for 30 steps, hold, then cool down to a tenth over the last 60% of the run."""
    return min(step / 30, 1.0, 0.1 + 1.5 * (1 - step / steps))
