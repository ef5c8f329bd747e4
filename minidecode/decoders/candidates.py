"""What the searches share: every way to extend some hypotheses by one token, best first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from minidecode.decoders.hypothesis import Adjust, Hypothesis, Stopping
from minidecode.step import NOT_A_DISTRIBUTION, Array, checked, logsumexp


@dataclass(frozen=True)
class Candidates:
    """Row b, column t of each array (B, V) is for parent b followed by token t."""

    parents: Sequence[Hypothesis]
    logprobs: Array  # the model's own, for the token alone
    totals: Array  # the score of the whole output
    can_rise: bool = False  # whether an adjustment made some token likelier than the model has it

    @staticmethod
    def of(parents: Sequence[Hypothesis], logits: Array, adjust: Adjust) -> Candidates:
        """total = the parent's total + log p(token | parent) + whatever `adjust` adds to its logit

        Nothing is renormalised, so banning one token does not make a path through another likelier.
        """
        normaliser = logsumexp(checked(logits))
        logprobs = logits - normaliser
        scores = adjust(logits, parents) - normaliser
        if not scores.max() < np.inf:
            raise ValueError(NOT_A_DISTRIBUTION)
        so_far = np.asarray([[parent.score] for parent in parents], scores.dtype, like=scores)
        return Candidates(parents, logprobs, so_far + scores, bool((scores > logprobs).any()))

    def ranked(self, stopping: Stopping) -> Iterator[Hypothesis]:
        """The candidates that are not banned, from the highest total down."""
        for indices in descending(self.totals.ravel(), batch=2 * len(self.parents) + 16):
            rows, tokens = divmod(indices, self.totals.shape[-1])
            columns = rows, tokens, self.logprobs[rows, tokens], self.totals[rows, tokens]
            for row, token, logprob, total in zip(*(column.tolist() for column in columns)):
                yield self.parents[row].extend(token, logprob, stopping, score=total)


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


def best_first(hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)
