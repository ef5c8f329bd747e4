"""Tiny encoder-decoders with random weights."""

import numpy as np

from minidecode.models.rnn.common import RNNConfig
from minidecode.models.rnn.network import ARCHITECTURES, RNN

VOCABULARY = 12


def random_weights(shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def random_model(architecture):
    config = RNNConfig(architecture, VOCABULARY, 8, latent_size=3 * (architecture == "latent"))
    return RNN(config, random_weights(ARCHITECTURES[architecture].shapes(config)))
