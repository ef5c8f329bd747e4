"""The loss: how improbable the model finds the true output.

    loss = - sum over t of  log p(y_t | source, y_1 ... y_{t-1})

This is the cross-entropy, and lowering it makes the training pairs likelier. The decoder is fed the
true earlier tokens, whatever it would have written itself, so one mistake does not spoil the rest.
That is teacher forcing (Williams and Zipser 1989).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minidecode.models.rnn import latent
from minidecode.models.rnn.common import BOM, EOM, PAD, RNNConfig, source_batch
from minidecode.models.rnn.layers import Dropout, Layers, no_dropout
from minidecode.models.rnn.network import ARCHITECTURES
from minidecode.step import Array, Tokens, shifted

Pair = tuple[Tokens, Tokens]  # a source and its target, with no BOM or EOM


class Losses(NamedTuple):
    """Sums over a batch, in nats."""

    cross_entropy: Array
    smoothing: Array | float  # what label smoothing adds
    kl: Array | float  # KL(posterior || prior), for the latent model
    tokens: int


def losses(
    config: RNNConfig,
    layers: Layers,
    pairs: Sequence[Pair],
    random: np.random.Generator,
    label_smoothing: float = 0.0,
) -> Losses:
    model = ARCHITECTURES[config.architecture]
    sources, targets = zip(*pairs, strict=True)
    source = source_batch(sources)
    longest = max(map(len, targets))
    output = np.array([(BOM, *row, EOM) + (PAD,) * (longest - len(row)) for row in targets]).T

    kl: Array | float = 0.0
    if model is latent:
        context = latent.summarise(layers, source)
        posterior = latent.posterior(layers, context, source_batch(targets))
        kl = latent.kl_divergence(posterior, latent.prior(layers, context)).sum()
        noise = random.standard_normal((len(pairs), config.latent_size), dtype=np.float32)
        memory, state = latent.start_decoder(layers, context, posterior.sample(noise))
    else:
        memory, state = model.encode(layers, source)
    states = model.decode(layers, memory, state, output[:-1])

    # From here on, there is one row for each token to predict, and none for the padding.
    is_token = output[1:] != PAD
    true = output[1:][is_token]
    state = {name: np.stack([each[name] for each in states])[is_token] for name in state}
    logits, copy_gate = model.predict(layers, state)

    # log softmax(logits)[y] = logits[y] - log sum exp(logits)
    logits = shifted(logits)
    log_total = np.log(np.exp(logits).sum(axis=-1))
    log_probs = logits[np.arange(len(true)), true] - log_total
    if copy_gate is not None:  # the true token's entry of `attention.mix_in_copying`
        holds_true = source.T[is_token.nonzero()[1]] == true[:, None]
        gate, copied = copy_gate[:, 0], (state["attention"] * holds_true).sum(axis=-1)
        log_probs = np.log(gate * copied + np.maximum(1 - gate, 1e-7) * np.exp(log_probs) + 1e-30)

    smoothing: Array | float = 0.0
    if label_smoothing:  # the mean loss of all V tokens, which discourages ruling any of them out
        smoothing = label_smoothing * (log_total.sum() - logits.sum() / config.vocab_size)
    return Losses(-log_probs.sum(), smoothing, kl, len(true))


def dropout_at(rate: float, random: np.random.Generator) -> Dropout:
    """Zero each number with probability `rate`, and scale the rest to keep the mean.

    The model then cannot rely on any one number, and overfits less (Srivastava et al. 2014).
    """

    def dropout(x: Array) -> Array:
        keep = random.random(x.shape, dtype=np.float32) >= rate
        return x * (keep * np.float32(1 / (1 - rate)))

    return dropout if rate else no_dropout
