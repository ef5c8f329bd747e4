"""Exact search for the most probable sequence (Stahlberg and Byrne 2019).

Go depth first: try ending here, then go on with the likeliest token. A total can only fall, so any
prefix that is already below the best answer is skipped with all that lies under it. When nothing
is left to try, the answer is proved. It is often very short: search errors are part of why beam
search reads well.
"""

from collections.abc import Iterator

import numpy as np

from minidecode.decoders.candidates import by_score, log_probabilities, ranked
from minidecode.decoders.hypothesis import (
    Adjust,
    Hypothesis,
    Record,
    Stopping,
    require_positive,
    unchanged,
)
from minidecode.step import Array, Step, Tokens

ROUNDING = 1e-4  # a total that rises by less than this has stayed the same


def exact_search(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    budget: int,
    adjust: Adjust = unchanged,
    count: int = 1,
) -> Iterator[Record]:
    """The `count` best sequences, calling the step on `budget` prefixes at most.

    The note `proved` is false if the budget ran out first: the answer is then the best found.
    """
    require_positive(budget=budget, count=count)
    finished: list[Hypothesis] = []

    def score_to_beat() -> float:
        return finished[-1].score if len(finished) == count else -np.inf

    def worth_visiting(parent: Hypothesis, logprobs: Array, totals: Array) -> Iterator[Hypothesis]:
        """One parent's children, for as long as they could still win: first those that end."""
        for child in endings(parent, logprobs, totals, stopping):
            if child.score > score_to_beat():
                yield child
        for child in ranked([parent], logprobs, totals, stopping):
            if child.score <= score_to_beat():
                return
            if child.token not in stopping.eos:
                yield child

    live = [Hypothesis(prompt)]
    stack: list[Iterator[Hypothesis]] = []  # for each depth, the children still to visit
    for nodes in range(1, budget + 1):
        parents, live, children = live, [], []
        logits = step([parents[0].prefix])
        logprobs, adjusted = log_probabilities(logits, parents, adjust)
        totals = parents[0].score + require_falling(adjusted)
        stack.append(worth_visiting(parents[0], logprobs, totals))

        while stack and not live:  # find the next prefix to visit
            if child := next(stack[-1], None):
                children.append(child)
                if child.finish_reason:
                    finished = by_score([*finished, child])[:count]
                else:
                    live = [child]
            else:
                stack.pop()

        proved = not live
        if (proved or nodes == budget) and not finished:
            raise nothing_found(proved, budget)
        notes = {"nodes": nodes, "proved": proved}
        yield Record(parents, logits, children, live if nodes < budget else [], finished, notes)
        if proved:
            return


def endings(
    parent: Hypothesis, logprobs: Array, totals: Array, stopping: Stopping
) -> list[Hypothesis]:
    """The parent, followed by each end-of-sequence token that is not banned."""
    allowed = [token for token in stopping.eos if totals[0, token] > -np.inf]
    return [parent.extend(t, logprobs[0, t], stopping, totals[0, t]) for t in allowed]


def require_falling(adjusted: Array) -> Array:
    """The adjusted log-probabilities, if none would make a total rise. The proof rests on that."""
    if adjusted.max() > ROUNDING:
        raise ValueError("this search needs log-probabilities, but an adjustment made one positive")
    return adjusted


def nothing_found(proved: bool, budget: int) -> ValueError:
    cause = "the settings ban them all" if proved else f"its budget of {budget} ran out"
    return ValueError(f"the search found no sequence: {cause}")
