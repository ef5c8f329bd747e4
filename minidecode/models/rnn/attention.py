"""Model 2: the decoder looks back at the source at every step, and may copy from it.

    h_t = GRU(E[y_t], c_{t-1}, h_{t-1})                    input feeding (Luong et al. 2015)
    a_t = softmax(keys . h_t + where to look next)         attention (Bahdanau et al. 2015)
    c_t = a_t values
    p   = g * (a_t, summed by source token) + (1 - g) * softmax(logits)     (See et al. 2017)

The gate g, like the logits, comes from h_t and c_t. Copying the source's EOM ends the message.
"""

import numpy as np

from minidecode.models.rnn import classroom
from minidecode.models.rnn.common import PAD, Config, Dropout, Prediction, State
from minidecode.models.rnn.gru import (
    Shapes,
    Weights,
    gru_shapes,
    gru_update,
    linear,
    linear_shapes,
    run_gru,
    sigmoid,
)
from minidecode.step import Array, softmax

CUES, OFFSETS = 4, 3  # see `where_next`


def shapes(config: Config) -> Shapes:
    width = config.width
    return {
        **classroom.shapes(config),
        **gru_shapes("backward_encoder", width, width),
        **linear_shapes("keys", 3 * width, width),
        **linear_shapes("values", 3 * width, width),
        **linear_shapes("feed", width, 3 * width),
        **linear_shapes("where", width, OFFSETS * CUES),
        **linear_shapes("readout", 2 * width, width),
        **linear_shapes("copy_gate", width, 1),
    }


def encode(weights: Weights, source: Array, dropout: Dropout) -> tuple[State, State]:
    words, real = dropout(weights["embedding"][source]), source != PAD
    forward = run_gru(weights, "encoder", words, real)
    backward = run_gru(weights, "backward_encoder", words[::-1], real[::-1])[::-1]
    notes = np.concatenate([dropout(np.stack(forward)), dropout(np.stack(backward)), words], -1)
    notes = notes.swapaxes(0, 1)  # (B, S, 3W)
    rows, positions, _ = notes.shape
    width = words.shape[-1]
    memory = {
        "tokens": source.T[..., None],
        "keys": linear(weights, "keys", notes) * width**-0.5,
        "values": linear(weights, "values", notes),
    }
    nowhere = np.zeros((rows, positions, 1), dtype=np.float32, like=source)
    nothing = np.zeros((rows, width), dtype=np.float32, like=source)
    return memory, {"hidden": forward[-1], "read": nothing, "look": nowhere, "covered": nowhere}


def where_next(weights: Weights, hidden: Array, cues: list[Array]) -> Array:
    """Attention scores (B, S) by position, which let the decoder keep its place in the source.

    Each cue (B, S) marks some positions. The decoder chooses how much to favour those positions,
    the ones just after them, and the ones after those.
    """
    rows, positions = cues[0].shape
    favour = linear(weights, "where", hidden).reshape(rows, OFFSETS, CUES)
    marks = (favour @ np.stack(cues, axis=1)).reshape(rows, OFFSETS * positions)
    places = np.arange(positions, like=cues[0])
    shifts = np.concatenate([places[:, None] + offset == places for offset in range(OFFSETS)])
    return marks @ shifts.astype(np.float32)


def decode(
    weights: Weights, memory: State, state: State, tokens: Array, dropout: Dropout
) -> list[State]:
    from_words = linear(weights, "decoder.input", dropout(weights["embedding"][tokens]))
    source, keys = memory["tokens"][..., 0], memory["keys"].swapaxes(1, 2)
    real = source != PAD
    hide_padding = ~real * np.float32(-1e9)
    hidden, read = state["hidden"], state["read"]
    look, covered = state["look"][..., 0], state["covered"][..., 0]
    states = []
    for t in range(len(tokens)):
        from_input = from_words[t] + linear(weights, "feed", dropout(read))
        hidden = gru_update(weights, "decoder", from_input, hidden)
        written = ((source == tokens[t, :, None]) & real).astype(np.float32)
        by_place = where_next(weights, hidden, [written, look, written * look, covered])
        by_content = (hidden[:, None] @ keys)[:, 0]
        look = softmax(by_content + by_place + hide_padding)
        read = (look[:, None] @ memory["values"])[:, 0]
        covered = covered + look * (1 - covered)
        states.append(
            {"hidden": hidden, "read": read, "look": look[..., None], "covered": covered[..., None]}
        )
    return states


def predict(weights: Weights, state: State, dropout: Dropout) -> Prediction:
    both = dropout(np.concatenate([state["hidden"], state["read"]], axis=-1))
    thought = np.tanh(linear(weights, "readout", both))
    gate = sigmoid(linear(weights, "copy_gate", thought))
    logits = classroom.predict(weights, {"hidden": thought}, dropout).logits
    return Prediction(logits, copy=gate * state["look"][..., 0])
