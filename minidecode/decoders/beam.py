"""Beam search: keep the `width` best hypotheses, and not just one (Lowerre 1976).

The likeliest first word need not start the likeliest sentence, and there are far too many sentences
to try them all. So each step extends every live hypothesis by every token, ranks all of these
candidates by their total log-probability, and keeps the best few.

A hypothesis that ends is set aside. Every token lowers a total, which favours short outputs, so the
finished ones are compared by

    score = total log-probability / length ** length_penalty

>>> from minidecode.decoders.hypothesis import answer
>>> from minidecode.models.table import GARDEN_PATH as toy
>>> [toy.decode(h.tokens) for h in answer(beam_search(toy, (), Stopping(5, toy.eos), width=2))]
['a dog .', 'the cat .']
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from minidecode.decoders.candidates import by_score, log_probabilities, ranked, totals_so_far
from minidecode.decoders.hypothesis import (
    Adjust,
    Hypothesis,
    Record,
    Stopping,
    require_positive,
    unchanged,
)
from minidecode.step import DeadEnd, Step, Tokens


def beam_search(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    width: int,
    adjust: Adjust = unchanged,
    length_penalty: float = 0.0,
    early_stopping: bool | str = "never",
) -> Iterator[Record]:
    """The best `width` outputs that it finds. `cannot_improve` explains `early_stopping`."""
    require_positive(width=width)
    if not isinstance(early_stopping, bool) and early_stopping != "never":
        raise ValueError(f"early_stopping must be 'never', True or False, not {early_stopping!r}")
    live = [Hypothesis(prompt)]  # just one: `width` copies would all pick the same token
    finished: list[Hypothesis] = []
    while live:
        # Expand: every parent, followed by every token, is a candidate. Its total is the parent's
        # total plus log p(token | parent).
        parents = live
        logits = step([parent.prefix for parent in parents])
        logprobs, adjusted = log_probabilities(logits, parents, adjust)  # equal, unless adjusted
        totals = totals_so_far(parents, like=adjusted) + adjusted  # (B, V)

        # Rank: the best `width` that can go on stay live. One that ends is set aside, provided
        # that it is among the best `width` of all.
        live, ended = [], []
        for rank, child in enumerate(ranked(parents, logprobs, totals, stopping), start=1):
            if not child.finish_reason:
                live.append(child)
            elif rank <= width:
                final_score = child.score / len(child.tokens) ** length_penalty
                ended.append(replace(child, score=final_score))  # a copy, with that score
            elif child.finish_reason in ("length", "context"):
                break  # it has reached the length limit, and so have all the rest
            if len(live) == width:
                break
        children = live + ended
        finished = by_score(finished + ended)[:width]
        if not live and not finished:
            raise DeadEnd

        # Stop, once there are enough results and going on would not change them.
        if len(finished) == width:
            totals_can_rise = bool((adjusted > logprobs).any())  # only an adjustment can do that
            worst = finished[-1].score
            if cannot_improve(
                live, worst, stopping, length_penalty, early_stopping, totals_can_rise
            ):
                live = []
        yield Record(parents, logits, children, live, finished)


def cannot_improve(
    live: Sequence[Hypothesis],
    score_to_beat: float,
    stopping: Stopping,
    length_penalty: float,
    early_stopping: bool | str,
    totals_can_rise: bool,
) -> bool:
    """Whether to give up the live hypotheses, which come best first.

    `early_stopping` has the same three values as in Hugging Face's transformers library. True gives
    up at once. False gives up if none would win were it to end now. "never" gives up only if none
    could ever win, so it alone never changes the answer.
    """
    if early_stopping is True or not live:
        return True
    best = live[0]
    score_now = best.score / len(best.tokens) ** length_penalty
    if early_stopping is False:
        return score_now <= score_to_beat
    # A log-probability is never positive, so at best the total stays put while the length grows.
    # That bound fails if an adjustment is adding to the scores.
    score_at_longest = best.score / stopping.room(best.prompt) ** length_penalty
    best_possible_score = max(score_now, score_at_longest)
    return best_possible_score <= score_to_beat and not totals_can_rise
