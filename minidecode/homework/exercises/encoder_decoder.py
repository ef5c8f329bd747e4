from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from minidecode.homework.exercise import Exercise
from minidecode.homework.exercises import gru_step
from minidecode.homework.inputs import Inputs, normal
from minidecode.homework.tracing import Value
from minidecode.models.rnn import classroom
from minidecode.models.rnn.common import RNNConfig
from minidecode.step import Array, Tokens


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
    rows = reply_logits(weights, source, bom, eom, max_new_tokens)
    return tuple(int(row.argmax()) for row in rows)


LOGITS = "the logits, h @ E.T + output_bias"


def reply_logits(*inputs: Any) -> list[Array]:
    return [value.array for value in values(*inputs) if value.name == LOGITS]


def values(
    weights: dict[str, Array], source: Tokens, bom: int, eom: int, max_new_tokens: int
) -> Iterator[Value]:
    """The whole computation, with each intermediate value named as in the task."""
    table = weights["embedding"]
    h = np.zeros_like(table[0])

    def read(part: str, name: str, token: int) -> list[Value]:
        nonlocal h
        kinds = "input.weight", "hidden.weight", "input.bias", "hidden.bias"
        arrays = [weights[f"{name}.{kind}"] for kind in kinds]
        step = list(gru_step.values(table[token], h, *arrays, part=part, of=f", in the {name}"))
        h = step[-1].array
        return step

    for number, token in enumerate(source):
        part = f"the encoder's step on source[{number}], where x = E[{token}]"
        yield from read(part, "encoder", token)
    yield from read("the decoder's first step, where x = E[bom]", "decoder", bom)
    for number in range(max_new_tokens):
        product = h @ table.T
        logits = product + weights["output_bias"]
        token = int(logits.argmax())
        ends = token == eom or number + 1 == max_new_tokens
        then = "the end of the reply" if ends else f"the decoder's step with x = E[{token}]"
        part = f"the choice of reply[{number}] = {token} and {then}"
        yield Value(part, "h @ E.T", product)
        yield Value(part, LOGITS, logits, cumulative=True)
        if ends:
            return
        yield from read(part, "decoder", token)


def models(rng: Generator, *lengths: tuple[int, int], eom_in_source: bool = False) -> Inputs:
    """Random models, each with a source and a limit of these lengths, and no near tie to break."""
    for length, most in lengths:
        shapes = classroom.shapes(RNNConfig("classroom", vocab_size=12, width=6))
        weights = {name: normal(rng, *shape) for name, shape in shapes.items()}
        bom, eom, *others = rng.permutation(12).tolist()
        # The source's tokens all differ, so that one mistake does not look like another.
        source = (others[0], eom, *others[2:length]) if eom_in_source else tuple(others[:length])
        rows = np.sort(reply_logits(weights, source, bom, eom, most))
        if (rows[:, -1] - rows[:, -2]).min() > 0.01:
            yield weights, source, bom, eom, most


def ordinary_inputs(rng: Generator) -> Inputs:
    return models(rng, *sorted([(2, 2), (3, 4), (4, 8)] * 6))


def edge_cases(rng: Generator) -> Inputs:
    """A source of one token, a reply of one token, and `eom` in the source."""
    yield from models(rng, (1, 3), (1, 3), (3, 1), (3, 1))
    yield from models(rng, *[(4, 4)] * 8, eom_in_source=True)


EXERCISE = Exercise(encoder_decoder, aspects=[ordinary_inputs, edge_cases], values=values)
