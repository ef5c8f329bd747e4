"""Best-first search, or A* (Hart, Nilsson and Raphael 1968): always extend the best prefix so far.

Keep every prefix that has been reached in a heap, by the best total that it could still lead to:

    priority = log p(the output so far) + heuristic(an estimate of log p(the best rest))

No rest has a log-probability above 0, so with no heuristic that estimate is 0. Once the best
priority is below a finished sequence, nothing can beat that sequence, and it is proved the best.
(Textbooks put finished sequences in the heap too, and stop when one comes out, which is the same.)
A closer estimate saves work, and keeps the proof as long as it is never too low (is admissible).

Depth-first search (exact.py) proves the same answer. This visits no prefix that it could have
skipped, but it may finish no good sequence before the very end.

>>> from minidecode.decoders.hypothesis import answer
>>> from minidecode.models.table import GARDEN_PATH as toy
>>> [best] = answer(a_star(toy, (), Stopping(5, toy.eos), budget=10))
>>> toy.decode(best.tokens)
'a dog .'
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from minidecode.decoders.candidates import by_score, log_probabilities, ranked
from minidecode.decoders.exact import endings, nothing_found, require_falling
from minidecode.decoders.hypothesis import (
    Adjust,
    Hypothesis,
    Record,
    Stopping,
    require_positive,
    unchanged,
)
from minidecode.step import Array, Step, Tokens

Heuristic = Callable[[Tokens, Tokens], float]  # (prompt, output) -> a number of at most 0
FIRST_CHILDREN = 8


class Entry(NamedTuple):
    cost: float  # minus the priority, since a heap gives its smallest first
    number: int  # which breaks ties
    hypothesis: Hypothesis
    children_made: int  # on earlier visits


def a_star(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    budget: int,
    adjust: Adjust = unchanged,
    count: int = 1,
    heuristic: Heuristic | None = None,
) -> Iterator[Record]:
    """The `count` best sequences, calling the step on `budget` different prefixes at most.

    The note `proved` is false if the budget ran out first: the answer is then the best found.
    """
    require_positive(budget=budget, count=count)
    finished: list[Hypothesis] = []
    heap: list[Entry] = []
    numbers = itertools.count()

    def push(priority: float, hypothesis: Hypothesis, children_made: int = 0) -> None:
        heapq.heappush(heap, Entry(-priority, next(numbers), hypothesis, children_made))

    def next_children(parent: Hypothesis, made: int, logits: Array) -> list[Hypothesis]:
        """A prefix has thousands of children, too many to keep, so make only the next best few.

        The parent goes back in the heap to stand for the rest, with the best total among them. If
        its turn comes again, the step's cache still has it, and it makes twice as many.
        """
        logprobs, adjusted = log_probabilities(logits, [parent], adjust)
        totals = parent.score + require_falling(adjusted)
        candidates = ranked([parent], logprobs, totals, stopping)
        longer = (child for child in candidates if child.token not in stopping.eos)
        end = 2 * made + FIRST_CHILDREN
        children = list(itertools.islice(longer, made, end))
        if best_of_the_rest := next(longer, None):
            push(best_of_the_rest.score, parent, end)
        return children if made else children + endings(parent, logprobs, totals, stopping)

    push(0.0, Hypothesis(prompt))
    nodes, going_on = 0, True
    while going_on:
        # Take the best prefix, and put its children in its place.
        best = heapq.heappop(heap)
        if best.children_made == 0:
            nodes += 1
        logits = step([best.hypothesis.prefix])
        children = next_children(best.hypothesis, best.children_made, logits)
        for child in children:
            if child.finish_reason:
                finished = by_score([*finished, child])[:count]
            else:
                push(child.score + _estimate(heuristic, child), child)

        # Stop once nothing in the heap could win, or when a new prefix would pass the budget.
        score_to_beat = finished[-1].score if len(finished) == count else -math.inf
        proved = not heap or -heap[0].cost <= score_to_beat
        going_on = not proved and (nodes < budget or heap[0].children_made > 0)
        if not going_on and not finished:
            raise nothing_found(proved, budget)
        live = [heap[0].hypothesis] if going_on else []
        notes = {"nodes": nodes, "proved": proved}
        yield Record([best.hypothesis], logits, children, live, finished, notes)


def _estimate(heuristic: Heuristic | None, hypothesis: Hypothesis) -> float:
    estimate = heuristic(hypothesis.prompt, hypothesis.tokens) if heuristic else 0.0
    if not (hasattr(estimate, "__float__") and estimate <= 0):
        raise ValueError(
            f"heuristic must return a log-probability, which is at most 0, not {estimate!r}"
        )
    return float(estimate)
