import numpy as np  # noqa: F401 (the example in the task uses it)
from numpy.random import Generator

from minidecode.decoders import greedy as decoder
from minidecode.decoders.hypothesis import Stopping, answer
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise
from minidecode.homework.exercises import common
from minidecode.homework.inputs import REAL_OFFSETS, REAL_SIZE, Inputs, Toy, some_tokens, some_toy
from minidecode.step import Step, Tokens


def greedy(step: Step, prompt: Tokens, max_new_tokens: int, eos: int) -> Tokens:
    """Take the likeliest token, again and again. Return the new tokens, without the prompt.

        token = argmax of the logits that follow the prompt and the tokens so far

    `step` is the model. A prefix is a tuple of token ids, such as `prompt`. step(prefixes) takes a
    list of B whole prefixes and returns logits (B, V), so step([prefix])[0] scores the next token.

    Stop after the token `eos`, which is part of the result, or after `max_new_tokens` (1 or more).
    The prompt may hold an `eos` too, which stops nothing.

    >>> table = np.array([[0.0, 1.0, 2.0], [2.0, 0.0, 1.0], [0.0, 2.0, 1.0]])
    >>> step = lambda prefixes: table[[prefix[-1] for prefix in prefixes]]
    >>> [int(token) for token in greedy(step, (2,), 5, 0)]
    [1, 0]
    """
    return answer(decoder.greedy(step, prompt, Stopping(max_new_tokens, [eos])))[0].tokens


def ordinary_inputs(rng: Generator) -> Inputs:
    for most in sorted((1, 2, 3, 5, 8) * 4):
        eos = int(rng.integers(4))
        prompt = tuple(token + (token >= eos) for token in some_tokens(rng, 3, 1 + most % 3))
        yield some_toy(rng), prompt, most, eos


def edge_cases(rng: Generator) -> Inputs:
    """An EOS in the prompt, and logits of -inf."""
    for prompt in [(0,), (0, 1), (2, 0)] * 3:
        yield some_toy(rng, forbidden=0.2), prompt, 4, 0


def numerical_range(rng: Generator) -> Inputs:
    """A real model's logits: 50,257 of them, in float32, and so far from 0 that exp fails."""
    yield from [(Toy(REAL_SIZE, offset=offset), (1,), 2, 0) for offset in REAL_OFFSETS]


EXERCISE = Exercise(
    greedy,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    mistakes=[*common.loop_mistakes(greedy), EXP_OVERFLOWS],
)
