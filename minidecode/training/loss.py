"""Teacher forcing: feed the decoder the true output, and score its guess at each next token."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minidecode.models.rnn import latent
from minidecode.models.rnn.common import BOM, EOM, PAD, Config, Dropout, no_dropout, source_batch
from minidecode.models.rnn.gru import Weights
from minidecode.models.rnn.memo import ARCHITECTURES
from minidecode.step import Array, Tokens

Pair = tuple[Tokens, Tokens]  # a source and its target, with no BOM or EOM


class Losses(NamedTuple):
    """Sums over a batch, in nats."""

    surprise: Array  # -log p(target)
    spread: Array  # the same for a uniformly random token: what label smoothing adds
    divergence: Array | float  # KL(posterior || prior), for the latent model
    tokens: int


def losses(
    config: Config,
    weights: Weights,
    pairs: Sequence[Pair],
    dropout: Dropout,
    random: np.random.Generator,
) -> Losses:
    model = ARCHITECTURES[config.architecture]
    sources, targets = zip(*pairs, strict=True)
    source = source_batch(sources)
    longest = max(map(len, targets))
    output = np.array([(BOM, *row, EOM) + (PAD,) * (longest - len(row)) for row in targets]).T

    divergence: Array | float = 0.0
    if model is latent:
        context = latent.summarise(weights, source, dropout)
        belief = latent.posterior(weights, context, source_batch(targets), dropout)
        divergence = latent.divergence(belief, latent.gaussian(weights, "prior", context)).sum()
        noise = random.standard_normal((len(pairs), config.latent_size), dtype=np.float32)
        memory, state = latent.plan(weights, context, belief, noise)
    else:
        memory, state = model.encode(weights, source, dropout)
    states = model.decode(weights, memory, state, output[:-1], dropout)

    real = output[1:] != PAD
    wanted = output[1:][real]
    state = {name: np.stack([each[name] for each in states])[real] for name in state}
    logits, copy = model.predict(weights, state, dropout)

    # log-softmax, but only where it is needed: the whole (tokens, V) table is the main cost.
    shifted = logits - logits.max(axis=-1, keepdims=True)
    log_total = np.log(np.exp(shifted).sum(axis=-1))
    log_probs = shifted[np.arange(len(wanted)), wanted] - log_total
    spread = log_total.sum() - shifted.sum() / config.vocab_size
    if copy is not None:
        matches = source.T[real.nonzero()[1]] == wanted[:, None]
        generate = np.maximum(1 - copy.sum(axis=-1), 1e-7)
        log_probs = np.log((copy * matches).sum(axis=-1) + generate * np.exp(log_probs) + 1e-30)
    return Losses(-log_probs.sum(), spread, divergence, len(wanted))


def dropout_at(rate: float, random: np.random.Generator) -> Dropout:
    """Zero each number with probability `rate`, and scale the rest to keep the mean."""

    def dropout(x: Array) -> Array:
        keep = random.random(x.shape, dtype=np.float32) >= rate
        return x * (keep * np.float32(1 / (1 - rate)))

    return dropout if rate else no_dropout
