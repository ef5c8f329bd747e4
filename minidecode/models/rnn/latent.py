"""Model 3, VHRED (Serban et al. 2016): draw what to say first, then decode it word by word.

    u_i = the last state of a GRU that has read turn i
    c   = the last state of a second GRU that has read u_1 ... u_n
    z   ~ N(prior(c)) to generate, or N(posterior(c, u_reply)) to learn

Model 1's decoder then starts from c and z, and is reminded of them at every step. Training adds
KL(posterior || prior) to the loss: the nats that z gives away about the reply.
"""

import numpy as np

from minidecode.models.rnn import classroom
from minidecode.models.rnn.common import NEWLINE, PAD, Config, Dropout, State
from minidecode.models.rnn.gru import Shapes, Weights, gru_shapes, linear, linear_shapes, run_gru
from minidecode.step import Array

Gaussian = tuple[Array, Array]  # the mean and the log of the standard deviation, each (B, Z)

decode, predict = classroom.decode, classroom.predict


def shapes(config: Config) -> Shapes:
    width, latent = config.width, config.latent_size
    return {
        **classroom.shapes(config),
        **gru_shapes("conversation", width, width),
        **linear_shapes("prior", width, 2 * latent),
        **linear_shapes("posterior", 2 * width, 2 * latent),
        **linear_shapes("start", width + latent, width),
        **linear_shapes("reminder", width + latent, 3 * width),
    }


def summarise(weights: Weights, source: Array, dropout: Dropout) -> Array:
    """The context c (B, W) of sources (S, B) whose turns end in NEWLINE, the last in EOM."""
    ends = source == NEWLINE
    words = dropout(weights["embedding"][source])
    states = np.stack(run_gru(weights, "encoder", words, (source != PAD) & ~ends), axis=1)
    ends[-1] = True
    # Number the turns back from the last, so that rows with fewer turns are padded on the left.
    number = np.cumsum(ends[::-1], axis=0)[::-1] * ends
    wanted = np.arange(int(number.max()), 0, -1, like=source)
    pick = number.T[:, None] == wanted[:, None]  # (B, turns, S)
    turns = (pick.astype(np.float32) @ states).swapaxes(0, 1)
    return run_gru(weights, "conversation", turns, pick.any(axis=-1).T)[-1]


def gaussian(weights: Weights, name: str, x: Array) -> Gaussian:
    both = linear(weights, name, x)
    size = both.shape[-1] // 2
    return both[:, :size], both[:, size:]


def posterior(weights: Weights, context: Array, reply: Array, dropout: Dropout) -> Gaussian:
    _, read = classroom.encode(weights, reply, dropout)
    return gaussian(weights, "posterior", np.concatenate([context, read["hidden"]], axis=-1))


def divergence(q: Gaussian, p: Gaussian) -> Array:
    """KL(q || p) for each row, in nats."""
    gap, log_ratio = (q[0] - p[0]) * np.exp(-p[1]), q[1] - p[1]
    return (0.5 * (gap * gap + np.exp(2 * log_ratio) - 1) - log_ratio).sum(axis=-1)


def plan(weights: Weights, context: Array, belief: Gaussian, noise: Array) -> tuple[State, State]:
    """The decoder's memory and first state, for z = mean + deviation * noise."""
    mean, log_deviation = belief
    both = np.concatenate([context, mean + np.exp(log_deviation) * noise], axis=-1)
    hidden = np.tanh(linear(weights, "start", both))
    return {"reminder": linear(weights, "reminder", both)}, {"hidden": hidden}


def encode(
    weights: Weights, source: Array, dropout: Dropout, noise: Array | None = None
) -> tuple[State, State]:
    """As for the other models. `noise` (B, Z) is standard normal; without it, z is the mean."""
    context = summarise(weights, source, dropout)
    prior = gaussian(weights, "prior", context)
    return plan(weights, context, prior, np.zeros_like(prior[0]) if noise is None else noise)
