"""Beam search: keep the `width` best hypotheses, not just one (Lowerre 1976).

Each step extends every beam by every token, and keeps the best of all those. A hypothesis that ends
leaves the beam. Every token lowers a total, which favours short outputs, so the finished ones are
compared by

    score = total log-probability / length ** length_penalty

>>> from minidecode.decoders.hypothesis import answer
>>> from minidecode.models.table import GARDEN_PATH as toy
>>> [toy.decode(h.tokens) for h in answer(beam_search(toy, (), Stopping(5, toy.eos), width=2))]
['a dog .', 'the cat .']
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from minidecode.decoders.hypothesis import Adjust, Hypothesis, Record, Stopping, unchanged
from minidecode.step import Array, Step, Tokens, checked, log_softmax


def beam_search(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    width: int,
    adjust: Adjust = unchanged,
    length_penalty: float = 0.0,
    early_stopping: bool | str = "never",
) -> Iterator[Record]:
    """Once `width` hypotheses have finished, `early_stopping` says when to give up the live ones:

    True: at once. False: when none would win if it ended now. "never": when none could ever win.
    """
    live = [Hypothesis(prompt)]  # just one: `width` copies would all pick the same token
    finished: list[Hypothesis] = []
    longest = min(stopping.max_new_tokens, stopping.context - len(prompt))
    spare = width * max(1, len(stopping.eos))  # every beam might end, in each of these ways

    for length in count(1):
        asked = live
        logits = checked(step([h.prefix for h in asked]))
        logprobs = log_softmax(logits)
        scores = adjust(logprobs, asked)
        totals = running_totals(asked, scores)
        if not finished or totals.max() != -np.inf:  # a dead end is fine if there is an answer
            checked(totals.ravel())
        candidates = best_children(asked, logprobs, totals, width + spare, stopping)

        live = [h for h in candidates if not h.finish_reason][:width]
        ended = [h for h in candidates[:width] if h.finish_reason]
        ended = [replace(h, score=h.score / length**length_penalty) for h in ended]
        finished = best_first(finished + ended)[:width]
        grown = live + ended

        if live and len(finished) == width:
            hope = live[0].score / length**length_penalty
            if early_stopping == "never":
                # A total can only fall, so its best hope is to stay put while the divisor grows.
                # But there is no such bound while an adjustment is raising scores.
                hope = max(hope, live[0].score / longest**length_penalty)
                hope = np.inf if (scores > logprobs).any() else hope
            if early_stopping is True or hope <= finished[-1].score:
                live = []
        yield Record(asked, logits, grown, live, finished)
        if not live:
            return


def running_totals(parents: Sequence[Hypothesis], scores: Array) -> Array:
    """The score (B, V) of each parent followed by each token."""
    return scores + np.asarray([[h.score] for h in parents], dtype=scores.dtype, like=scores)


def best_children(
    parents: Sequence[Hypothesis], logprobs: Array, totals: Array, most: int, stopping: Stopping
) -> list[Hypothesis]:
    """Extend the parents by the `most` best of the (B, V) totals, best first. None is -inf."""
    flat = totals.ravel()
    # Finding the threshold first leaves a handful to sort, in place of B * V.
    threshold = np.partition(flat, -most)[-most] if most < flat.size else -np.inf
    best = np.flatnonzero((flat >= threshold) & (flat > -np.inf))
    best = best[np.argsort(-flat[best], kind="stable")[:most]]
    rows, tokens = divmod(best, totals.shape[-1])
    columns = rows.tolist(), tokens.tolist(), logprobs[rows, tokens].tolist(), flat[best].tolist()
    return [
        parents[row].extend(token, logprob, stopping, score=total)
        for row, token, logprob, total in zip(*columns)
    ]


def best_first(hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda h: -h.score)
