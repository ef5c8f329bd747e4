from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from minidecode.decoders.hypothesis import Hypothesis, Stopping, answer
from minidecode.decoders.particles import sequential_monte_carlo
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake
from minidecode.homework.inputs import REAL_OFFSETS, Function, Inputs, Toy, some_tokens, some_toy
from minidecode.step import Array, DeadEnd, Step, Tokens, log_softmax, softmax

Allowed = Callable[[Tokens], list[int]]


def particle_weights(
    step: Step,
    prompt: Tokens,
    max_new_tokens: int,
    eos: int,
    allowed: Allowed,
    outputs: Sequence[Tokens],
) -> tuple[list[float], float]:
    """Weigh samples that were drawn under a mask, as sequential Monte Carlo does.

    `step` is the model. A prefix is a tuple of token ids, such as `prompt`. step(prefixes) takes a
    list of B whole prefixes and returns logits (B, V), so step([prefix])[0] scores the next token.
    Logits are not normalised: log p = logits - log(sum(exp(logits))).

    allowed(output so far) is the mask: a list of the ids that may come next. It is not given the
    prompt. `outputs` is a list of one or more particles, each a tuple of tokens that were drawn
    from those alone. That forgot how much probability was masked, which the weight puts back:

        left[i] = the sum, over t in allowed(output[:i]), of p(t | prompt + output[:i])
        weight  = left[0] * left[1] * ...             one factor for each token, `eos` too

    An output is finished if its last token is `eos`, or it has `max_new_tokens` (1 or more). Any
    other, even an empty one, stopped at a dead end: the mask left nothing, so its weight is 0.

    The mean weight, over all the particles, estimates the probability that the model obeys the
    mask unaided. Return (a list of each log(weight), log(the mean weight)), with -inf for log(0).

    >>> step = lambda prefixes: np.log([[0.1, 0.5, 0.4] for _ in prefixes])
    >>> allowed = {(): [1, 2], (1,): [0], (2,): []}.get
    >>> logs, log_mean = particle_weights(step, (1,), 5, 0, allowed, [(1, 0), (2,), (1, 0)])
    >>> [round(float(np.exp(each)), 2) for each in (*logs, log_mean)]  # 0.9 * 0.1 = 0.09
    [0.09, 0.0, 0.09, 0.06]
    """
    stopping = Stopping(max_new_tokens, [eos])
    return with_mean([log_weight(step, prompt, stopping, allowed, output) for output in outputs])


def log_weight(
    step: Step, prompt: Tokens, stopping: Stopping, allowed: Allowed, output: Tokens
) -> float:
    """Run the library's decoder with one particle, and make it draw these tokens."""
    draws = iter([*output, 0])  # the last draw picks the result from the one particle

    def choose(probs: Array, sequences: Sequence[int]) -> list[int]:
        return [next(draws)]

    def mask(logits: Array, parents: Sequence[Hypothesis]) -> Array:
        return masked(logits, allowed(parents[0].tokens))

    try:
        [particle] = answer(sequential_monte_carlo(step, prompt, stopping, choose, 1, mask))
    except DeadEnd:
        return -np.inf
    return particle.score


def masked(logits: Array, tokens: list[int]) -> Array:
    return np.where(np.isin(np.arange(logits.shape[-1]), tokens), logits, -np.inf)


def with_mean(logs: list[float]) -> tuple[list[float], float]:
    return logs, float(np.logaddexp.reduce(logs) - np.log(len(logs)))


def masked_sample(
    step: Step, prompt: Tokens, most: int, eos: int, allowed: Allowed, rng: Generator
) -> Tokens:
    output: Tokens = ()
    while len(output) < most and eos not in output:
        logits = masked(step([prompt + output])[0], allowed(output)).astype(float)
        if logits.max() == -np.inf:
            break
        output += (int(rng.choice(len(logits), p=softmax(logits))),)
    return output


@dataclass(frozen=True)
class Rule:
    """Stands for the argument `allowed`. It looks only at the output's last token."""

    first: Tokens
    after: tuple[Tokens, ...]

    def __call__(self, output: Tokens) -> list[int]:
        return list(self.after[output[-1]] if len(output) else self.first)

    def __repr__(self) -> str:
        later = [f"{list(tokens)} after a {last}" for last, tokens in enumerate(self.after)]
        return f"{list(self.first)} at first, then {', '.join(later)}"


def sampled(rng: Generator, toy: Toy, most: int, count: int, sizes: Sequence[int]) -> Inputs:
    """`count` particles, under a random mask that allows one of `sizes` tokens at a time."""
    first, *after = [
        tuple(sorted(rng.permutation(4)[:size].tolist())) for size in [2, *rng.choice(sizes, 4)]
    ]
    task = toy, some_tokens(rng, 4, 2), most, int(rng.integers(4)), Rule(first, tuple(after))
    yield *task, [masked_sample(*task, rng) for _ in range(count)]


def ordinary_inputs(rng: Generator) -> Inputs:
    yield Toy(3), (1,), 2, 0, Rule((1, 2), ((), (0,), (1, 2))), [(1, 0), (2, 2)]
    yield Toy(3), (1,), 3, 0, Rule((1, 2), ((), (0,), ())), [(1, 0), (2,)]
    for most, count in [(1, 2), (2, 3), (3, 4), (5, 6)] * 3:
        yield from sampled(rng, some_toy(rng), most, count, sizes=[0, 1, 2, 3])


def edge_cases(rng: Generator) -> Inputs:
    """Every particle at a dead end, a mask that bans nothing, and logits of -inf."""
    yield Toy(3), (1,), 2, 0, Rule((1, 2), ((), (), ())), [(1,), (2,)]
    yield Toy(3), (0,), 2, 0, Rule((), ((), (), ())), [()]
    yield Toy(2), (0,), 2, 0, Rule((0, 1), ((0, 1), (0, 1))), [(1, 0)]
    for _ in range(6):
        yield from sampled(rng, some_toy(rng, forbidden=0.4), 3, 4, sizes=[1, 2, 3])


def numerical_range(rng: Generator) -> Inputs:
    """Weights so small that they round to 0, and logits so far from 0 that exp fails."""
    only_ones = Rule((1,), ((1,),) * 4)
    yield Toy(spread=8, context=150), (1,), 140, 0, only_ones, [(1,) * 140] * 2
    for offset in REAL_OFFSETS:
        yield Toy(offset=offset), (1,), 2, 0, only_ones, [(1, 1)]


def weighing(combine: Function, dead_ends_count: bool = False) -> Function:
    """A wrong solution, whose log weight is combine(each log left, each token's own log p)."""

    def wrong(
        step: Step, prompt: Tokens, most: int, eos: int, allowed: Allowed, outputs: Any
    ) -> Any:
        logs = []
        for output in outputs:
            left, own = [], []
            for i, token in enumerate(output):
                logprobs = log_softmax(step([prompt + output[:i]])[0])
                left.append(np.logaddexp.reduce(logprobs[allowed(output[:i])]))
                own.append(logprobs[token])
            counts = dead_ends_count or eos in output or len(output) == most
            logs.append(combine(left, own) if counts else -np.inf)
        return with_mean(logs)

    return wrong


def estimating(estimate: Function) -> Function:
    """A wrong solution, with the right log weights, and estimate(those) beside them."""

    def wrong(*inputs: Any) -> Any:
        logs, _ = particle_weights(*inputs)
        return logs, estimate(logs)

    return wrong


EXERCISE = Exercise(
    particle_weights,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    mistakes=[
        Mistake(
            "weighs by the probability of the token that was drawn",
            "The draw already favoured likely tokens. What did renormalising leave out?",
            weighing(lambda left, own: sum(own)),
            weighing(lambda left, own: sum(own) - sum(left)),
        ),
        Mistake(
            "gives every finished particle a weight of 1",
            "After renormalising, the allowed tokens always add up to 1. Add them up before.",
            weighing(lambda left, own: 0.0),
        ),
        Mistake(
            "leaves factors out of a weight",
            "Every token, from the first to the last, was drawn under a mask.",
            weighing(lambda left, own: sum(left[-1:])),
            weighing(lambda left, own: sum(left[:-1])),
        ),
        Mistake(
            "lets a particle at a dead end keep its weight",
            "What did the mask leave, at the step that the particle could not take?",
            weighing(lambda left, own: sum(left), dead_ends_count=True),
        ),
        Mistake(
            "leaves the dead ends out of the mean",
            "A particle that failed is evidence too: it shows that the mask is hard to obey.",
            estimating(lambda logs: with_mean([x for x in logs if x > -np.inf] or logs)[1]),
        ),
        Mistake(
            "takes the mean of the logs",
            "The log of a mean is not the mean of the logs.",
            estimating(np.mean),
        ),
        Mistake(
            "adds up the weights, and does not divide",
            "Should twice as many particles make the estimate twice as large?",
            estimating(np.logaddexp.reduce),
        ),
        EXP_OVERFLOWS,
    ],
)
