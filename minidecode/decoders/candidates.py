"""What the searches share. A candidate is a hypothesis, its parent, followed by one more token.

In each array (B, V) here, row b and column t are for parent b followed by token t.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from minidecode.decoders.hypothesis import Adjust, Hypothesis, Stopping
from minidecode.step import NOT_A_DISTRIBUTION, Array, checked, logsumexp


def log_probabilities(
    logits: Array, parents: Sequence[Hypothesis], adjust: Adjust
) -> tuple[Array, Array]:
    """log p(token | parent): the model's own, and the same plus whatever `adjust` adds to a logit.

    Nothing is renormalised, so banning one token does not make a path through another likelier.
    """
    normaliser = logsumexp(checked(logits))
    logprobs = logits - normaliser
    adjusted = adjust(logits, parents) - normaliser
    if not adjusted.max() < np.inf:
        raise ValueError(NOT_A_DISTRIBUTION)
    return logprobs, adjusted


def totals_so_far(parents: Sequence[Hypothesis], like: Array) -> Array:
    """The parents' scores, as a column (B, 1)."""
    return np.asarray([[parent.score] for parent in parents], like.dtype, like=like)


def ranked(
    parents: Sequence[Hypothesis], logprobs: Array, totals: Array, stopping: Stopping
) -> Iterator[Hypothesis]:
    """The candidates that are not banned, from the highest total down. Each scores its total."""
    for indices in descending(totals.ravel(), batch=2 * len(parents) + 16):
        rows, tokens = divmod(indices, totals.shape[-1])
        columns = rows, tokens, logprobs[rows, tokens], totals[rows, tokens]
        for row, token, logprob, total in zip(*(column.tolist() for column in columns)):
            yield parents[row].extend(token, logprob, stopping, score=total)


def descending(values: Array, batch: int) -> Iterator[Array]:
    """The indices of the values above -inf, largest first, in batches: a search reads only a few.

    >>> [indices.tolist() for indices in descending(np.array([1, 3, -np.inf, 2]), batch=2)]
    [[1, 3], [0]]
    """
    start, end = 0, batch
    while True:
        place = max(len(values) - end, 0)
        threshold = np.partition(values, place)[place]  # the value that ranks `end`-th
        best = np.flatnonzero((values >= threshold) & (values > -np.inf))
        yield best[np.argsort(-values[best], kind="stable")[start:end]]
        if len(best) < end:
            return
        start, end = end, 8 * end


def by_score(hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)
