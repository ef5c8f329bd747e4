"""Exact search for the most probable sequence (Stahlberg and Byrne 2019).

Go depth first: try ending here, then go on with the likeliest token. A total can only fall, so any
prefix that is already below the best answer is skipped with all that lies under it. When nothing
is left to try, the answer is proved. It is often very short: search errors are part of why beam
search reads well.
"""

from collections.abc import Iterator

import numpy as np

from minidecode.decoders.beam import best_first, ranked_children, running_totals
from minidecode.decoders.hypothesis import Adjust, Hypothesis, Record, Stopping, unchanged
from minidecode.step import Array, Step, Tokens, checked, log_softmax


def exact_search(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    budget: int,
    adjust: Adjust = unchanged,
    count: int = 1,
) -> Iterator[Record]:
    """The `count` best sequences, asking about `budget` prefixes at most.

    The note `proved` is false if the budget ran out first: the answer is then the best found.
    """
    finished: list[Hypothesis] = []

    def to_beat() -> float:
        return finished[-1].score if len(finished) == count else -np.inf

    def hopefuls(parent: Hypothesis, logprobs: Array, totals: Array) -> Iterator[Hypothesis]:
        for token in stopping.eos:
            if (total := float(totals[0, token])) > to_beat():
                yield parent.extend(token, float(logprobs[0, token]), stopping, total)
        for child in ranked_children([parent], logprobs, totals, stopping):
            if child.score <= to_beat():
                return
            if child.token not in stopping.eos:
                yield child

    live = [Hypothesis(prompt)]
    untried: list[Iterator[Hypothesis]] = []  # for each depth, the children still to visit
    for nodes in range(1, budget + 1):
        parents, live, children = live, [], []
        logits = checked(step([parents[0].prefix]))
        logprobs = log_softmax(logits)
        scores = adjust(logprobs, parents)
        if not scores.max() <= 0:
            raise ValueError(
                "exact search needs log-probabilities: a setting made one positive or NaN"
            )
        untried.append(hopefuls(parents[0], logprobs, running_totals(parents, scores)))

        while untried and not live:
            if child := next(untried[-1], None):
                children.append(child)
                if child.finish_reason:
                    finished = best_first([*finished, child])[:count]
                else:
                    live = [child]
            else:
                untried.pop()

        proved = not live
        if (proved or nodes == budget) and not finished:
            cause = "the settings ban them all" if proved else f"its budget of {budget} ran out"
            raise ValueError(f"exact search found no sequence: {cause}")
        notes = {"nodes": nodes, "proved": proved}
        yield Record(parents, logits, children, live if nodes < budget else [], finished, notes)
        if proved:
            return
