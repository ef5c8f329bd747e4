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
    """Once `width` hypotheses have finished, `early_stopping` says when to give up the live ones.

    True: at once. False: when none would win if it ended now. "never": only when none could ever
    win. The names are transformers'.
    """
    live = [Hypothesis(prompt)]  # just one: `width` copies would all pick the same token
    finished: list[Hypothesis] = []
    length, longest = 0, stopping.room(prompt)
    while live:
        parents, length = live, length + 1
        logits = checked(step([h.prefix for h in parents]))
        logprobs = log_softmax(logits)
        scores = adjust(logprobs, parents)
        totals = running_totals(parents, scores)
        out_of_road = finished and totals.max() == -np.inf
        if not out_of_road:
            checked(totals.ravel())  # raises on NaN, or at a dead end with no answer to give

        live, ended = [], []
        for rank, child in enumerate(ranked_children(parents, logprobs, totals, stopping), 1):
            if not child.finish_reason:
                live.append(child)
            elif rank <= width:  # an ending counts only if it would have made the beam
                ended.append(replace(child, score=child.score / length**length_penalty))
            if len(live) == width or (length == longest and rank == width):
                break
        children, finished = live + ended, best_first(finished + ended)[:width]

        if live and len(finished) == width:
            hope = live[0].score / length**length_penalty
            if early_stopping == "never":
                # A total can only fall, so its best hope is to stay put while the divisor grows.
                # But there is no such bound while an adjustment is raising scores.
                hope = max(hope, live[0].score / longest**length_penalty)
                hope = np.inf if (scores > logprobs).any() else hope
            if early_stopping is True or hope <= finished[-1].score:
                live = []
        yield Record(parents, logits, children, live, finished)


def running_totals(parents: Sequence[Hypothesis], scores: Array) -> Array:
    """The score (B, V) of each parent followed by each token."""
    return scores + np.asarray([[h.score] for h in parents], dtype=scores.dtype, like=scores)


def ranked_children(
    parents: Sequence[Hypothesis], logprobs: Array, totals: Array, stopping: Stopping
) -> Iterator[Hypothesis]:
    """Each possible way to extend the parents, in order of the (B, V) totals, made as asked for."""
    for batch in descending(totals.ravel(), likely_needed=2 * len(parents) + 16):
        rows, tokens = divmod(batch, totals.shape[-1])
        columns = rows, tokens, logprobs[rows, tokens], totals[rows, tokens]
        for row, token, logprob, total in zip(*(column.tolist() for column in columns)):
            yield parents[row].extend(token, logprob, stopping, score=total)


def descending(values: Array, likely_needed: int) -> Iterator[Array]:
    """argsort(-values) without the -infs, a batch at a time: sorting all B * V would be slow."""
    # At least `count` values reach the count-th best of these peaks, which is far quicker to find.
    peaks = values[: len(values) // 32 * 32].reshape(32, -1).max(axis=0)
    done, count = 0, likely_needed
    while True:
        threshold = np.partition(peaks, -count)[-count] if count < len(peaks) else -np.inf
        best = np.flatnonzero((values >= threshold) & (values > -np.inf))
        yield best[np.argsort(-values[best], kind="stable")[done:count]]
        if len(best) < count:
            return
        done, count = count, 8 * count


def best_first(hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda h: -h.score)
