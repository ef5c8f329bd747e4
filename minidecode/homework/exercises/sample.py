import numpy as np  # noqa: F401 (the example in the task uses it)
from numpy.random import Generator

from minidecode.decoders import sampling
from minidecode.decoders.hypothesis import Stopping, answer
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise
from minidecode.homework.exercises import common
from minidecode.homework.inputs import REAL_OFFSETS, REAL_SIZE, Draws, Inputs, Toy, some_toy
from minidecode.step import Step, Tokens


def sample(step: Step, prompt: Tokens, max_new_tokens: int, eos: int, rng: Generator) -> Tokens:
    """Draw one token after another. Return the new tokens, without the prompt.

        P(token = i) = exp(logits[i]) / sum over j of exp(logits[j])

    `step` is the model. A prefix is a tuple of token ids, such as `prompt`. step(prefixes) takes a
    list of B whole prefixes and returns logits (B, V), so step([prefix])[0] scores the next token.
    Logits are not normalised, and may hold -inf.

    Stop after the token `eos`, which is part of the result, or after `max_new_tokens` (1 or more).
    The prompt may hold an `eos` too, which stops nothing.
    Draw in any way you like, but take all randomness from `rng`, a NumPy Generator. The grader
    calls you thousands of times, and judges how often each sequence comes.

    >>> step = lambda prefixes: np.zeros((len(prefixes), 2))
    >>> rng = np.random.default_rng(0)
    >>> sorted({tuple(map(int, sample(step, (1,), 2, 0, rng))) for _ in range(100)})
    [(0,), (1, 0), (1, 1)]
    """
    stopping = Stopping(max_new_tokens, [eos])
    return answer(sampling.sample(step, prompt, stopping, choosing(rng)))[0].tokens


def choosing(rng: Generator) -> sampling.Choose:
    return lambda probs, _: [int(rng.choice(len(row), p=row)) for row in probs]


def ordinary_inputs(rng: Generator) -> Inputs:
    yield Toy(3), (1,), 1, 0, Draws(1000)
    yield Toy(3, seed=1), (1,), 2, 0, Draws(3000)
    yield some_toy(rng, 3), (1, 0), 3, 2, Draws(1000)


def edge_cases(rng: Generator) -> Inputs:
    """An EOS in the prompt, and logits of -inf."""
    yield Toy(3, seed=1, forbidden=0.2), (1, 0), 2, 0, Draws(500)


def numerical_range(rng: Generator) -> Inputs:
    """A real model's logits: in float32, and so far from 0 that exp fails."""
    yield from [(Toy(3, offset=offset), (1,), 1, 0, Draws(300)) for offset in REAL_OFFSETS]
    yield Toy(REAL_SIZE, forbidden=0.9999, offset=REAL_OFFSETS[0]), (1,), 1, 0, Draws(1)


EXERCISE = Exercise(
    sample,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    mistakes=[*common.loop_mistakes(sample), EXP_OVERFLOWS],
)
