"""The latent model, VHRED: first draw what to say, as a vector z, and then decode it word by word.

A message has many good replies. A model that draws only token by token must spread itself over all
of them, and its likeliest reply is a dull one. Here z makes the large choice, and the decoder need
only put it into words.

    u_i = the last state of a GRU that has read turn i
    c   = the last state of a second GRU that has read u_1 ... u_n
    z   ~ prior(c) to generate, or posterior(c, the true reply) to learn; both are Gaussians

The decoder starts from c and z, and reads them again at every step. Training adds KL(posterior ||
prior) to the loss, which keeps the two close, so that a z from the prior also decodes well.

Serban et al. 2016, "A Hierarchical Latent Variable Encoder-Decoder Model for Generating Dialogues".
"""

from typing import NamedTuple

import numpy as np

from minidecode.models.rnn import classroom
from minidecode.models.rnn.common import NEWLINE, PAD, Memory, RNNConfig, State
from minidecode.models.rnn.layers import Layers, Shapes, gru_shapes, linear_shapes
from minidecode.step import Array


class Gaussian(NamedTuple):
    mean: Array  # (B, Z)
    log_deviation: Array  # (B, Z)

    def sample(self, noise: Array) -> Array:
        """A draw, given standard normal noise. Written so, it passes gradients to both fields."""
        return self.mean + np.exp(self.log_deviation) * noise


def kl_divergence(q: Gaussian, p: Gaussian) -> Array:
    """KL(q || p) for each row, in nats."""
    gap = (q.mean - p.mean) * np.exp(-p.log_deviation)
    log_ratio = q.log_deviation - p.log_deviation
    return (0.5 * (gap * gap + np.exp(2 * log_ratio) - 1) - log_ratio).sum(axis=-1)


def summarise(layers: Layers, source: Array) -> Array:
    """The context c (B, W) of sources (S, B) whose turns end in NEWLINE, the last in EOM."""
    ends = source == NEWLINE
    states = layers.run_gru("encoder", layers.embed(source), (source != PAD) & ~ends)
    ends[-1] = True
    # Number the turns back from the last, so that rows with fewer turns are padded on the left.
    number = np.cumsum(ends[::-1], axis=0)[::-1] * ends
    countdown = np.arange(int(number.max()), 0, -1, like=source)
    ends_turn = number.T[:, None] == countdown[:, None]  # (B, turns, S)
    turns = (ends_turn.astype(np.float32) @ states.swapaxes(0, 1)).swapaxes(0, 1)
    return layers.run_gru("conversation", turns, ends_turn.any(axis=-1).T)[-1]


def prior(layers: Layers, context: Array) -> Gaussian:
    return as_gaussian(layers.linear("prior", context))


def posterior(layers: Layers, context: Array, reply: Array) -> Gaussian:
    _, state = classroom.encode(layers, reply)
    return as_gaussian(layers.linear("posterior", np.concatenate([context, state["hidden"]], -1)))


def as_gaussian(both: Array) -> Gaussian:
    size = both.shape[-1] // 2
    return Gaussian(both[:, :size], both[:, size:])


def start_decoder(layers: Layers, context: Array, z: Array) -> tuple[Memory, State]:
    plan = np.concatenate([context, z], axis=-1)
    return {"plan": plan}, {"hidden": np.tanh(layers.linear("start", plan))}


def encode(layers: Layers, source: Array, noise: Array | None = None) -> tuple[Memory, State]:
    """As for the other models. `noise` (B, Z) is standard normal; without it, z is the mean."""
    context = summarise(layers, source)
    belief = prior(layers, context)
    return start_decoder(layers, context, belief.mean if noise is None else belief.sample(noise))


def decode(layers: Layers, memory: Memory, state: State, tokens: Array) -> list[State]:
    decoder = layers.gru_weights("decoder", second_input="reminder")
    h, states = state["hidden"], []
    for word in layers.embed(tokens):
        h = layers.gru_step(np.concatenate([word, memory["plan"]], axis=-1), h, *decoder)
        states.append({"hidden": h})
    return states


predict = classroom.predict


def shapes(config: RNNConfig) -> Shapes:
    width, latent = config.width, config.latent_size
    return {
        **classroom.shapes(config),
        **gru_shapes("conversation", width),
        **linear_shapes("prior", width, 2 * latent),
        **linear_shapes("posterior", 2 * width, 2 * latent),
        **linear_shapes("start", width + latent, width),
        **linear_shapes("reminder", width + latent, 3 * width),
    }
