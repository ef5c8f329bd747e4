import numpy as np  # noqa: F401 (the example in the task uses it)
from numpy.random import Generator

from minidecode.decoders.scoring import token_logprobs
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake, Symptom
from minidecode.homework.inputs import (
    REAL_OFFSETS,
    REAL_SIZE,
    Function,
    Inputs,
    Toy,
    some_tokens,
    some_toy,
)
from minidecode.step import Step, Tokens


def score(step: Step, prompt: Tokens, tokens: Tokens) -> float:
    """Find how likely the model is to follow the prompt with `tokens`. Return the natural log:

        sum over i of  log p(tokens[i] | the prompt, then the tokens before i)

    `step` is the model. A prefix is a tuple of token ids, such as `prompt`. step(prefixes) takes a
    list of B whole prefixes and returns logits (B, V), so step([prefix])[0] scores the next token.
    Logits are not normalised: log p = logits - log(sum(exp(logits))).

    Neither tuple is empty. The prompt is given, so its own probability does not count.

    >>> table = np.log([[1.0, 1.0], [1.0, 4.0]])
    >>> step = lambda prefixes: table[[prefix[-1] for prefix in prefixes]]
    >>> round(float(np.exp(score(step, (0,), (1, 1)))), 2)  # 0.5 * 0.8
    0.4
    """
    return sum(token_logprobs(step, [(prompt, tokens)])[0])


def ordinary_inputs(rng: Generator) -> Inputs:
    for prompt, length in (1, 1), (2, 1), (1, 2), (2, 2), (3, 5), (5, 3):
        yield some_toy(rng), some_tokens(rng, 4, prompt), some_tokens(rng, 4, length)


def numerical_range(rng: Generator) -> Inputs:
    """A text so long that its probability rounds to 0, and a real model's logits: 50,257 of them,
    in float32, and so far from 0 that exp fails."""
    yield Toy(200, spread=5, context=100), (1,), some_tokens(rng, 200, 80)
    yield from [(Toy(REAL_SIZE, offset=offset), (1,), (2,)) for offset in REAL_OFFSETS]


def adding(term: Function) -> Function:
    """A wrong score: the sum of term(step, the prefix before a token, that token)."""
    return lambda step, prompt, tokens: sum(
        term(step, prompt + tokens[:i], token) for i, token in enumerate(tokens)
    )


EXERCISE = Exercise(
    score,
    aspects=[ordinary_inputs, numerical_range],
    mistakes=[
        Mistake(
            "has scores shifted by one",
            "Which prefix predicts a token: the one that ends with it, or the one just before?",
            adding(lambda step, prefix, token: score(step, (*prefix, token), (token,))),
            adding(lambda step, prefix, token: score(step, prefix[:-1], (token,))),
        ),
        Mistake(
            "has a length that is off by one",
            "How many terms does your sum have for one token?",
            lambda step, prompt, tokens: score(step, prompt, tokens[:-1]) if tokens[1:] else 0.0,
            lambda step, p, tokens: score(step, p + tokens[:1], tokens[1:]) if tokens[1:] else 0.0,
        ),
        Mistake(
            "counts the prompt",
            "The prompt is given. Only what follows it is the model's work.",
            lambda step, prompt, tokens: score(step, prompt[:1], prompt[1:] + tokens),
            lambda step, prompt, tokens: score(step, (), prompt + tokens),
        ),
        Mistake(
            "adds up raw logits",
            "Logits become log-probabilities only once they are normalised.",
            adding(lambda step, prefix, token: step([prefix])[0, token]),
        ),
        Symptom(
            "takes the log of a number that has rounded to 0",
            "A product of many probabilities can be too small for a float, and so can exp(logit).",
            "zero encountered in log",
        ),
        EXP_OVERFLOWS,
    ],
)
