"""The attention model: the decoder looks back at the source at every step, and may copy from it.

One vector is too little to hold a long sentence. So the encoder keeps a key and a value for every
source position, and the decoder fetches what it needs for each token. There are three ideas:

    attend            a = softmax(h . keys / sqrt(W) + bias),  context = a . values
    position_bias     bias = a learnt mix of cues, such as "the position after the last one"
    mix_in_copying    p = gate * p_copy + (1 - gate) * softmax(logits)

Attention is from Bahdanau et al. 2015, "Neural Machine Translation by Jointly Learning to Align and
Translate". Scoring by a dot product, and feeding the context into the next step, are from Luong et
al. 2015. Copying is the pointer-generator of See et al. 2017.
"""

import numpy as np

from minidecode.models.rnn import classroom
from minidecode.models.rnn.common import PAD, Memory, Prediction, RNNConfig, State
from minidecode.models.rnn.gru import sigmoid
from minidecode.models.rnn.layers import Layers, Shapes, gru_shapes, linear_shapes
from minidecode.step import Array, softmax


def attend(h: Array, keys: Array, values: Array, bias: Array) -> tuple[Array, Array]:
    """How much the state h (B, W) attends to each position (B, S), and what it reads (B, W).

    `keys` is (B, W, S) and `values` is (B, S, W). A position wins by having a key that is like h.
    """
    scores = (h[:, None] @ keys)[:, 0] / h.shape[-1] ** 0.5
    attention = softmax(scores + bias)
    context = (attention[:, None] @ values)[:, 0]
    return attention, context


def position_bias(layers: Layers, h: Array, same: Array, last: Array, coverage: Array) -> Array:
    """Scores (B, S) that help the decoder to keep its place. Keys say only what a position holds.

    Four cues mark positions: those with the `same` token as was just written, those that had the
    `last` step's attention, those with both, and those already attended to (the `coverage`). From
    h, the decoder chooses how much to favour each cue's positions, the next, and the next but one.
    """
    cues = np.stack([same, last, same * last, coverage], axis=1)  # (B, 4, S)
    padded = np.concatenate([layers.zeros(len(h), 4, 2), cues], axis=-1)
    one_later, two_later = padded[..., 1:-1], padded[..., :-2]
    all_cues = np.concatenate([cues, one_later, two_later], axis=1)  # (B, 12, S)
    return (layers.linear("where", h)[:, None] @ all_cues)[:, 0]


def mix_in_copying(probs: Array, gate: Array, attention: Array, source: Array) -> Array:
    """With chance `gate`, copy the token of a position drawn from `attention`. Else use `probs`.

    So the model can write a name that it never met in training. Here token 2 is the whole source:

    >>> mix_in_copying(np.array([[0.5, 0.5, 0]]), 0.2, np.array([[0.9, 0.1]]), np.array([[2, 2]]))
    array([[0.4, 0.4, 0.2]])
    """
    rows, vocabulary = probs.shape
    mixed = ((1 - gate) * probs).reshape(-1)  # CuPy's `add.at` needs one flat index
    places = np.arange(rows, like=probs)[:, None] * vocabulary + source
    np.add.at(mixed, places, gate * attention)
    return mixed.reshape(rows, vocabulary)


def encode(layers: Layers, source: Array) -> tuple[Memory, State]:
    """Read the source in both directions, so that each position knows what is on either side."""
    words, is_token = layers.embed(source), source != PAD
    forward = layers.run_gru("encoder", words, is_token)
    backward = layers.run_gru("backward_encoder", words[::-1], is_token[::-1])[::-1]
    annotations = np.concatenate([layers.dropout(forward), layers.dropout(backward), words], -1)
    annotations = annotations.swapaxes(0, 1)  # (B, S, 3W)
    memory = {
        "source": source.T,
        "keys": layers.linear("keys", annotations),
        "values": layers.linear("values", annotations),
    }
    h, nowhere = forward[-1], layers.zeros(*source.T.shape)
    context = layers.zeros(*h.shape)
    return memory, {"hidden": h, "context": context, "attention": nowhere, "coverage": nowhere}


def decode(layers: Layers, memory: Memory, state: State, tokens: Array) -> list[State]:
    decoder = layers.gru_weights("decoder", second_input="feed")
    source, keys, values = memory["source"], memory["keys"].swapaxes(1, 2), memory["values"]
    hide_padding = (source == PAD) * np.float32(-1e9)
    states = []
    for token, word in zip(tokens, layers.embed(tokens), strict=True):
        x = np.concatenate([word, layers.dropout(state["context"])], axis=-1)
        h = layers.gru_step(x, state["hidden"], *decoder)
        same = ((source == token[:, None]) & (source != PAD)).astype(np.float32)
        bias = position_bias(layers, h, same, state["attention"], state["coverage"])
        attention, context = attend(h, keys, values, bias + hide_padding)
        coverage = state["coverage"] + attention * (1 - state["coverage"])
        state = {"hidden": h, "context": context, "attention": attention, "coverage": coverage}
        states.append(state)
    return states


def predict(layers: Layers, state: State) -> Prediction:
    """The logits and the copy gate both come from the decoder's state and what it has just read."""
    both = layers.dropout(np.concatenate([state["hidden"], state["context"]], axis=-1))
    readout = np.tanh(layers.linear("readout", both))
    logits = classroom.predict(layers, {"hidden": readout}).logits
    return Prediction(logits, copy_gate=sigmoid(layers.linear("copy_gate", readout)))


def shapes(config: RNNConfig) -> Shapes:
    width = config.width
    return {
        **classroom.shapes(config),
        **gru_shapes("backward_encoder", width),
        **linear_shapes("keys", 3 * width, width),
        **linear_shapes("values", 3 * width, width),
        **linear_shapes("feed", width, 3 * width),
        **linear_shapes("where", width, 12),
        **linear_shapes("readout", 2 * width, width),
        **linear_shapes("copy_gate", width, 1),
    }
