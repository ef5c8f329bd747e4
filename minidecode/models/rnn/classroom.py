"""Model 1: the encoder's final state starts the decoder (Sutskever et al. 2014).

    h_0      = the last state of a GRU that has read the source
    h_t      = GRU(E[y_t], h_{t-1}),  where y_1 is the begin-of-message token
    logits_t = h_t E^T + b

One embedding E reads the source, reads the output and, transposed, scores the next token.
"""

from minidecode.models.rnn.common import PAD, Config, Dropout, Prediction, State
from minidecode.models.rnn.gru import Shapes, Weights, gru_shapes, gru_update, linear, run_gru
from minidecode.step import Array


def shapes(config: Config) -> Shapes:
    width = config.width
    return {
        "embedding": (config.vocab_size, width),
        "output_bias": (config.vocab_size,),
        **gru_shapes("encoder", width, width),
        **gru_shapes("decoder", width, width),
    }


def encode(weights: Weights, source: Array, dropout: Dropout) -> tuple[State, State]:
    words = dropout(weights["embedding"][source])
    return {}, {"hidden": run_gru(weights, "encoder", words, source != PAD)[-1]}


def decode(
    weights: Weights, memory: State, state: State, tokens: Array, dropout: Dropout
) -> list[State]:
    from_words = linear(weights, "decoder.input", dropout(weights["embedding"][tokens]))
    if "reminder" in memory:  # model 3 repeats its plan to the decoder at every step
        from_words = from_words + memory["reminder"]
    hidden, states = state["hidden"], []
    for t in range(len(tokens)):
        hidden = gru_update(weights, "decoder", from_words[t], hidden)
        states.append({"hidden": hidden})
    return states


def predict(weights: Weights, state: State, dropout: Dropout) -> Prediction:
    return Prediction(dropout(state["hidden"]) @ weights["embedding"].T + weights["output_bias"])
