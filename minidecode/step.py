"""The one idea: a language model maps a prefix to a distribution over the next token.

    p(next token | prefix) = softmax(step([prefix])[0])

A token is a piece of text, known by its number, and a prefix is the tokens so far. The model gives
each possible next token a score, its logit, and softmax turns the logits into probabilities.

A `Step` takes B whole prefixes, of any lengths, and returns (B, V) logits. Row b depends on prefix
b alone, and -inf means forbidden. Every model here is a step, and a step is all that a decoder
sees. A cache is a memo behind that function: it changes the cost, never the answer.

Shapes in this package use these letters:

    B prefixes      V tokens in the vocabulary      D numbers in a token's vector
    N new tokens    S tokens that they can see      d numbers in one attention head
    H query heads   G key-value heads

An `Array` is NumPy's or, on a GPU, CuPy's. NumPy's functions hand a CuPy array on to CuPy, and
`like=x` makes a new array wherever `x` lives, so one copy of the code serves both.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tokens = tuple[int, ...]
Step = Callable[[Sequence[Tokens]], Array]


def shifted(logits: Array) -> Array:
    """The same distribution with its largest logit at 0, so that exp cannot overflow."""
    with np.errstate(over="ignore"):  # a gap too wide for a float is rightly -inf
        return logits - logits.max(axis=-1, keepdims=True)


def softmax(logits: Array) -> Array:
    """p_i = exp(logit_i) / sum_j exp(logit_j)

    >>> softmax(np.array([1000.0, 1000.0, -np.inf]))
    array([0.5, 0.5, 0. ])
    """
    weights = np.exp(shifted(logits))
    return weights / weights.sum(axis=-1, keepdims=True)


def log_softmax(logits: Array) -> Array:
    """log(softmax(logits)), without rounding the small probabilities to 0 on the way."""
    logits = shifted(logits)
    return logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))


def logsumexp(logits: Array) -> Array:
    """log(sum(exp(logits))): subtracting it from a row of logits leaves log-probabilities."""
    largest = logits.max(axis=-1, keepdims=True)
    return largest + np.log(np.exp(shifted(logits)).sum(axis=-1, keepdims=True))


def entropy(logprobs: Array) -> Array:
    """-sum(p * log p): the surprise to be expected from a draw. High means unsure."""
    finite = np.maximum(logprobs, -1e4)  # so that 0 * log(0) counts as 0
    return -(np.exp(logprobs) * finite).sum(axis=-1, keepdims=True)


def logprobs_of(logits: Array, tokens: Sequence[int]) -> list[float]:
    """The log-probability that each row of the logits (B, V) gives to its own token."""
    check_ids(tokens, logits.shape[-1])
    return log_softmax(checked(logits))[np.arange(len(tokens)), np.array(tokens)].tolist()


def check_ids(tokens: Collection[int], vocab_size: int) -> None:
    """Refuse an id that is not in the vocabulary. Left alone, NumPy would read -1 as the last."""
    if len(tokens) and not 0 <= min(tokens) <= max(tokens) < vocab_size:
        raise ValueError(f"token ids must be from 0 to {vocab_size - 1}")


NOT_A_DISTRIBUTION = "the logits hold NaN or +inf, so they are not a distribution"


class DeadEnd(ValueError):
    """No token may come next."""

    def __init__(self, message: str = "every token is banned, so there is no way to go on") -> None:
        super().__init__(message)


def checked(logits: Array) -> Array:
    """The logits, if each row is a distribution. Left alone, argmax would pick a NaN."""
    best = logits.max(axis=-1)
    if np.isfinite(best).all():
        return logits
    raise DeadEnd() if (best < np.inf).all() else ValueError(NOT_A_DISTRIBUTION)
