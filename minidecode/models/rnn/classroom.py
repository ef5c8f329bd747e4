"""The classroom encoder-decoder: one GRU reads the source, and a second writes the output.

    encoder:   h = GRU(E[x], h)  for each source token x, starting from h = 0
    decoder:   h = GRU(E[y], h)  for each output token y so far, starting from the encoder's last h
    logits   = h E^T + b

The encoder's last state is all that the decoder knows of the source, so training forces it to hold
whatever helps to predict the output. The first y is the begin-of-message token. One embedding E
reads the source, reads the output and, transposed, scores the next token.

Below, `layers` holds the weights, `layers.embed(tokens)` is E[tokens], and h is (B, W): a state of
W numbers for each of B texts that are read side by side.

Sutskever et al. 2014, "Sequence to Sequence Learning with Neural Networks".
"""

from minidecode.models.rnn.common import PAD, Memory, Prediction, RNNConfig, State
from minidecode.models.rnn.layers import Layers, Shapes, gru_shapes
from minidecode.step import Array


def encode(layers: Layers, source: Array) -> tuple[Memory, State]:
    """Read B sources, the columns of `source` (S, B). Only other models need the `Memory`."""
    w, u, w_bias, u_bias = layers.gru_weights("encoder")
    rows, width = source.shape[1], len(u)
    h = layers.zeros(rows, width)
    for x, is_token in zip(layers.embed(source), source != PAD, strict=True):
        h = layers.gru_step(x, h, w, u, w_bias, u_bias)
        h = h * is_token[:, None]  # padding comes before a short source, and leaves h at 0
    return {}, {"hidden": h}


def decode(layers: Layers, memory: Memory, state: State, tokens: Array) -> list[State]:
    """Go on from a state, and return the state after each of the output's `tokens` (T, B)."""
    w, u, w_bias, u_bias = layers.gru_weights("decoder")
    h, states = state["hidden"], []
    for y in layers.embed(tokens):
        h = layers.gru_step(y, h, w, u, w_bias, u_bias)
        states.append({"hidden": h})
    return states


def predict(layers: Layers, state: State) -> Prediction:
    """The logits (B, V) of the token that follows a state."""
    h = layers.dropout(state["hidden"])  # dropout does nothing, except in training
    return Prediction(logits=h @ layers.weights["embedding"].T + layers.weights["output_bias"])


def shapes(config: RNNConfig) -> Shapes:
    return {
        "embedding": (config.vocab_size, config.width),
        "output_bias": (config.vocab_size,),
        **gru_shapes("encoder", config.width),
        **gru_shapes("decoder", config.width),
    }
