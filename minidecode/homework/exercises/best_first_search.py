import heapq
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np  # noqa: F401 (the example in the task uses it)
from numpy.random import Generator

from minidecode.decoders.astar import Heuristic, a_star
from minidecode.decoders.hypothesis import Stopping, answer
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake
from minidecode.homework.inputs import REAL_OFFSETS, Function, Inputs, Toy, some_tokens, some_toy
from minidecode.homework.observe import Observation
from minidecode.step import Step, Tokens, log_softmax

ROUNDING = 1e-3  # a priority this close to the best total ties with it


def best_first_search(
    step: Step, prompt: Tokens, max_new_tokens: int, eos: int, heuristic: Heuristic | None
) -> tuple[Tokens, float]:
    """Find the likeliest output of all, by A*. Return (its tokens, its total).

    `step` is the model. A prefix is a tuple of token ids, such as `prompt`. step(prefixes) takes a
    list of B whole prefixes and returns logits (B, V), which are not normalised:
    log p = logits - log(sum(exp(logits))). An output's total is the sum of log p over its tokens.
    It leaves out the prompt, and is finished if its last token is `eos`, or it has `max_new_tokens`
    (1 or more).

    Keep outputs in a heap (see `heapq`), starting with the empty one, by

        priority = total + heuristic(prompt, output)         or the total, if `heuristic` is None

    The heuristic estimates what the best way to finish would add to the total. It lies between
    that true amount and 0, and is 0 for a finished output. Again and again, take out the output
    with the highest priority. If it is finished, it is the answer, and there always is one. If not,
    expand it: call `step` on its prefix, and put in each output that is one token longer, unless
    its total is -inf.

    Do no needless work: never give `step` an output that is finished, or whose priority is below
    the answer's total. Ties may be broken in any way.

    >>> table = np.log([[0.1, 0.5, 0.4], [0.4, 0.3, 0.3], [0.9, 0.05, 0.05]])
    >>> step = lambda prefixes: table[[prefix[-1] for prefix in prefixes]]
    >>> tokens, total = best_first_search(step, (0,), 3, 0, None)
    >>> print(*tokens, f"with probability {np.exp(total):.2f}")
    2 0 with probability 0.36
    """
    return search(step, prompt, max_new_tokens, eos, heuristic)


def search(
    step: Step, prompt: Tokens, most: int, eos: int, heuristic: Any, budget: int = 10_000
) -> tuple[Tokens, float]:
    [best] = answer(a_star(step, prompt, Stopping(most, [eos]), budget, heuristic=heuristic))
    return best.tokens, best.score


def is_finished(output: Tokens, most: int, eos: int) -> bool:
    return eos in output or len(output) >= most


@cache
def best_total(toy: Toy, prompt: Tokens, most: int, eos: int) -> float:
    return search(replace(toy), prompt, most, eos, None)[1]  # a copy, to leave `asked` alone


@dataclass(frozen=True)
class Estimate:
    """Stands for the argument `heuristic`."""

    toy: Toy
    most: int
    eos: int
    share: float  # from 0, which tells nothing, to 1, which is exact

    def __call__(self, prompt: Tokens, output: Tokens) -> float:
        if is_finished(output, self.most, self.eos):
            return 0.0
        room = self.most - len(output)
        return self.share * best_total(self.toy, (*prompt, *output), room, self.eos)

    def __repr__(self) -> str:
        return f"{self.share} times what the best way to finish adds to the total"


def problems(rng: Generator, lengths: list[int], **settings: Any) -> Inputs:
    """For each max_new_tokens, a model to search with no heuristic, a loose one and an exact one.

    The model's context ends a search that does not stop.
    """
    for most in lengths:
        toy, prompt = some_toy(rng, 3, context=most + 2, **settings), some_tokens(rng, 3, 1)
        eos = int(rng.integers(3))
        for heuristic in None, Estimate(toy, most, eos, 0.7), Estimate(toy, most, eos, 1):
            yield toy, prompt, most, eos, heuristic


def ordinary_inputs(rng: Generator) -> Inputs:
    return problems(rng, sorted([2, 3, 5] * 6), spread=2)


def edge_cases(rng: Generator) -> Inputs:
    """An output of one token, logits of -inf, and ties."""
    yield from problems(rng, [1, 1])
    yield from problems(rng, [3, 3, 3], forbidden=0.5)
    yield from problems(rng, [1, 3, 3, 3], forbidden=0.4, spread=0)


def numerical_range(rng: Generator) -> Inputs:
    """Logits so far from 0 that exp fails, as a real model's are."""
    for offset in REAL_OFFSETS:
        yield from problems(rng, [3], spread=2, offset=offset)


def total_of(toy: Toy, prompt: Tokens, output: Tokens) -> float:
    rows = [log_softmax(toy.logits_after(prompt + output[:i])) for i in range(len(output))]
    return float(sum(row[token] for row, token in zip(rows, output)))


def needless(
    asked: Any, toy: Toy, prompt: Tokens, most: int, eos: int, heuristic: Any
) -> list[str]:
    """For each prefix that `step` should not have been given, the reason."""
    best, reasons = best_total(toy, prompt, most, eos), []
    for prefix in map(tuple, asked):
        output = prefix[len(prompt) :]
        if prefix[: len(prompt)] != prompt:
            reasons.append(f"{prefix}, which does not start with the prompt")
        elif is_finished(output, most, eos):
            reasons.append(f"{prefix}, whose output is finished")
        else:
            total = total_of(toy, prompt, output)
            estimate = heuristic(prompt, output) if heuristic else 0.0
            if total + estimate < best - ROUNDING:
                priority = f"{total:.3f} + {estimate:.3f}" if heuristic else f"{total:.3f}"
                reasons.append(
                    f"{prefix}, whose priority, {priority}, is below the best, {best:.3f}"
                )
    return reasons


def with_work(function: Function, toy: Toy, *others: Any) -> Any:
    """The function's result, and how much of its work was needless."""
    result = function(toy, *others)
    return result, f"needless prefixes: {len(needless(toy.asked, toy, *others))}"


def with_any_tie_break(result: Any, toy: Toy, prompt: Tokens, most: int, eos: int, _: Any) -> Any:
    """A finished output counts only as its true total, so that any of the best passes."""
    (tokens, total), work = result
    output = tuple(tokens)
    if not is_finished(output, most, eos) or is_finished(output[:-1], most, eos) or min(output) < 0:
        return result
    return [total_of(toy, prompt, output), total, work]


def diagnose(seen: Observation, expected: Any, *inputs: Any) -> str:
    return "\n".join(f"`step` was given {each}." for each in needless(seen.asked, *inputs)[:3])


def miscounting(
    step: Step, prompt: Tokens, most: int, eos: int, heuristic: Any, kept: int = 0, sign: int = 1
) -> tuple[Tokens, float]:
    """A* with a slip: estimates are `kept` in the totals, or have the wrong `sign`."""
    heap: list[tuple[float, Tokens, float]] = [(0.0, (), 0.0)]
    while True:
        _, output, total = heapq.heappop(heap)
        if is_finished(output, most, eos):
            return output, total
        for token, new in enumerate(total + log_softmax(step([prompt + output])[0])):
            child = (*output, token)
            estimate = sign * heuristic(prompt, child) if heuristic else 0.0
            heapq.heappush(heap, (-(new + estimate), child, new + kept * estimate))


EXERCISE = Exercise(
    best_first_search,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    mistakes=[
        Mistake(
            "stops at the first finished output that it sees",
            "An output that is still in the heap may lead to a better one. When is that ruled out?",
            partial(search, budget=1),
        ),
        Mistake(
            "ignores the heuristic",
            "The answer is right without it, but takes more work.",
            lambda step, prompt, most, eos, heuristic: search(step, prompt, most, eos, None),
        ),
        Mistake(
            "gives the heuristic the wrong sign",
            "`heapq` takes out the smallest first, so negate the whole priority.",
            partial(miscounting, sign=-1),
        ),
        Mistake(
            "keeps the estimates in the total",
            "A child's total builds on its parent's total, not on its parent's priority.",
            partial(miscounting, kept=1),
        ),
        EXP_OVERFLOWS,
    ],
    compare=with_any_tie_break,
    call=with_work,
    diagnose=diagnose,
)
