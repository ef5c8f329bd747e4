from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import Exercise, Mistake
from minidecode.homework.exercises import common
from minidecode.homework.exercises.greedy import greedy
from minidecode.homework.inputs import Inputs, normal, some_tokens
from minidecode.models.rnn import classroom
from minidecode.models.rnn.common import RNNConfig
from minidecode.models.rnn.layers import Layers
from minidecode.step import Array, Step, Tokens


def encoder_decoder(
    weights: dict[str, Array], source: Tokens, bom: int, eom: int, max_new_tokens: int
) -> Tokens:
    """Read a message with one GRU, and write a reply greedily with another. Return its tokens.

    weights["embedding"] is E (V, W), with a row for each token, and weights["output_bias"] is (V,).
    The two GRUs are named "encoder" and "decoder". Each has four arrays, which are the w, u, w_bias
    and u_bias of the exercise gru_step. Do that one first, and then import it
    (`from gru_step import gru_step`), or copy it here.

        weights[name + ".input.weight"], weights[name + ".hidden.weight"],
        weights[name + ".input.bias"],   weights[name + ".hidden.bias"]

    1. Start from h = W zeros. For each token of `source`, h = gru_step(E[token], h, the encoder's).
    2. Start the reply from the token `bom`, which means begin of message. Then, again and again:

           h     = gru_step(E[token], h, the decoder's)
           token = argmax of  h @ E.T + output_bias         (the same E: the embedding is tied)

    Stop after the token `eom`, which is part of the result, or after `max_new_tokens` (1 or more).
    The result leaves out the first `bom`. `source` is a tuple of one or more ids, read as it is.

    >>> weights = {"embedding": np.array([[-1.0], [0.0], [1.0]]), "output_bias": np.zeros(3)}
    >>> for name, sign in ("encoder", 1), ("decoder", -9):
    ...     weights[name + ".input.weight"] = np.array([[0.0, 0.0, sign]])
    ...     weights[name + ".hidden.weight"] = np.zeros((1, 3))
    ...     weights[name + ".input.bias"] = weights[name + ".hidden.bias"] = np.zeros(3)
    >>> [int(token) for token in encoder_decoder(weights, (2,), 1, 0, 5)]
    [2, 0]
    """
    return greedy(step_after(weights, source), (bom,), max_new_tokens, eom)


def step_after(weights: dict[str, Array], source: Tokens) -> Step:
    """The library's classroom model, once it has read the source, for one prefix at a time."""
    # That model takes token 0 for padding. So give it an unused row 0, and count from 1.
    tables = "embedding", "output_bias"
    parts = Layers(weights | {name: np.insert(weights[name], 0, 0, axis=0) for name in tables})
    memory, first = classroom.encode(parts, np.array([source], dtype=int).T + 1)

    def step(prefixes: Sequence[Tokens]) -> Array:
        states = classroom.decode(parts, memory, first, np.array(prefixes).T + 1)
        return classroom.predict(parts, states[-1]).logits[:, 1:]

    return step


def models(rng: Generator, *lengths: tuple[int, int]) -> Inputs:
    """Random models, each with a source and a limit of these lengths, and no near tie to break."""
    for length, most in lengths:
        shapes = classroom.shapes(RNNConfig("classroom", vocab_size=12, width=6))
        weights = {name: normal(rng, *shape) for name, shape in shapes.items()}
        source, (bom, eom) = some_tokens(rng, 12, length), rng.permutation(12)[:2].tolist()
        text, step = (
            (bom, *encoder_decoder(weights, source, bom, eom, most)),
            step_after(weights, source),
        )
        rows = np.sort([step([text[:end]])[0] for end in range(1, len(text))])
        if (rows[:, -1] - rows[:, -2]).min() > 0.01:
            yield weights, source, bom, eom, most


def ordinary_inputs(rng: Generator) -> Inputs:
    return models(rng, *sorted([(2, 2), (3, 4), (4, 8)] * 6))


def edge_cases(rng: Generator) -> Inputs:
    """A source of one token, a reply of one token, and `eom` in the source."""
    yield from models(rng, (1, 3), (1, 3), (3, 1), (3, 1))
    for weights, source, bom, _, most in models(rng, (3, 1), (3, 1), (3, 1)):
        yield weights, source, bom, source[0], most


EXERCISE = Exercise(
    encoder_decoder,
    aspects=[ordinary_inputs, edge_cases],
    mistakes=[
        Mistake(
            "uses one GRU for both jobs",
            "The encoder and the decoder have weights of their own.",
            common.mixing_up(encoder_decoder, "decoder", "encoder"),
            common.mixing_up(encoder_decoder, "encoder", "decoder"),
        ),
        Mistake(
            "forgets the source",
            "The encoder's last state is all that the decoder knows of it. Where does that go?",
            lambda weights, source, *others: encoder_decoder(weights, (), *others),
        ),
        Mistake(
            "leaves out the output bias",
            "The logits have two terms.",
            lambda w, *others: encoder_decoder(w | {"output_bias": 0 * w["output_bias"]}, *others),
        ),
        Mistake(
            "runs past `eom`",
            "There are two reasons to stop.",
            lambda weights, source, bom, eom, n: encoder_decoder(weights, source, bom, -1, n),
        ),
        Mistake(
            "leaves out the final `eom`",
            "The model chose that token too.",
            lambda *given: [token for token in encoder_decoder(*given) if token != given[3]],
        ),
    ],
)
