from collections.abc import Iterator
from itertools import groupby

import numpy as np
from numpy.random import Generator

from minidecode.decoders import beam
from minidecode.decoders.hypothesis import Stopping, answer
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Symptom
from minidecode.homework.inputs import REAL_OFFSETS, Inputs, Toy, some_tokens, some_toy
from minidecode.homework.observe import Observation
from minidecode.step import Step, Tokens, log_softmax

Beams = list[tuple[Tokens, float]]


def beam_search(step: Step, prompt: Tokens, max_new_tokens: int, eos: int, width: int) -> Beams:
    """Search for the likeliest outputs, keeping `width` of them alive at a time.

    `step` is the model. A prefix is a tuple of token ids, such as `prompt`. step(prefixes) takes a
    list of B whole prefixes and returns logits (B, V), which are not normalised:
    log p = logits - log(sum(exp(logits))). A beam's total is the sum of log p over its new tokens.

    Start with one live beam, which has no tokens and a total of 0. While any beam is live:

    1. Extend every live beam by every token. Drop the candidates whose total is -inf, and rank all
       the others together, highest total first.
    2. A candidate has ended if its last token is `eos`, or it has `max_new_tokens` (1 or more).
       Those that have ended and rank in the first `width` join the finished list.
    3. The best `width` candidates that have not ended, whatever their rank, are the live beams.

    Return the best `width` finished beams (or all, if there are fewer), best first, as a list of
    (tokens, total). The tokens leave out the prompt, and include a final `eos`. No totals tie.

    >>> table = np.log([[0.1, 0.5, 0.4], [0.4, 0.3, 0.3], [0.9, 0.05, 0.05]])
    >>> step = lambda prefixes: table[[prefix[-1] for prefix in prefixes]]
    >>> for tokens, total in beam_search(step, (0,), 2, 0, 2):
    ...     print(*tokens, f"with probability {np.exp(total):.2f}")
    2 0 with probability 0.36
    1 0 with probability 0.20
    """
    return search(step, prompt, max_new_tokens, eos, width)


def search(step: Step, prompt: Tokens, most: int, eos: int, width: int, alpha: float = 0) -> Beams:
    found = beam.beam_search(step, prompt, Stopping(most, [eos]), width, length_penalty=alpha)
    return [(hypothesis.tokens, hypothesis.score) for hypothesis in answer(found)]


def ordinary_inputs(rng: Generator) -> Inputs:
    yield Toy(3), (1,), 1, 0, 2
    for most, width in sorted([(2, 1), (2, 2), (3, 2), (4, 3), (6, 2), (8, 3)] * 10):
        size = int(rng.integers(3, 5))
        yield some_toy(rng, size), some_tokens(rng, size, 2), most, int(rng.integers(size)), width


def edge_cases(rng: Generator) -> Inputs:
    """Logits of -inf, and fewer possible outputs than `width`."""
    yield Toy(3, forbidden=1), (1,), 1, 0, 2
    yield from [(some_toy(rng, forbidden=0.5), (1,), 3, 0, 3) for _ in range(5)]


def numerical_range(rng: Generator) -> Inputs:
    """Outputs so long that their probabilities round to 0 in float32, and logits so far from 0
    that exp fails, as a real model's are."""
    yield from [(Toy(offset=offset), (1,), 2, 0, 2) for offset in REAL_OFFSETS]
    yield Toy(200, seed=1, offset=-1, context=50), (1,), 40, 0, 1


def steps(
    step: Toy, prompt: Tokens, most: int, eos: int, width: int, alpha: float
) -> Iterator[tuple[list[Tokens], str]]:
    """After each step of a search with no early stop: the live prefixes, and a table of it."""
    live: Beams = [((), 0.0)]
    for length in range(1, most + 1):
        candidates = [
            (before + logprob, before, (*tokens, token))
            for tokens, before in live
            for token, logprob in enumerate(log_softmax(step.logits_after(prompt + tokens)))
            if logprob > -np.inf
        ]
        live = []
        lines = [f"Step {length}'s best candidates (tokens: parent's total + log p = total):"]
        best = sorted(candidates, reverse=True)[: 2 * width + 1]  # at most `width` end in eos
        for rank, (total, before, tokens) in enumerate(best, 1):
            if tokens[-1] != eos and length < most:
                fate = "live" if len(live) < width else "dropped, as `width` better ones are live"
                live = [*live, (tokens, total)][:width]
            elif rank > width:
                fate = "dropped, as it has ended but is not in the first `width`"
            elif alpha:
                fate = (
                    f"finished, with score total / {length} ** alpha = {total / length**alpha:.3f}"
                )
            else:
                fate = "finished"
            addition = f"{before:.3f} + {total - before:.3f} = {total:.3f}"
            lines.append(f"    {rank}. {list(tokens)}: {addition}, {fate}")
        yield [prompt + tokens for tokens, _ in live], "\n".join(lines)


def diagnose(
    seen: Observation,
    expected: Beams,
    step: Toy,
    prompt: Tokens,
    most: int,
    eos: int,
    width: int,
    alpha: float = 0,
) -> str:
    """Find the first step with wrong live beams. They show in the prefixes that `step` is given."""
    live, tables = [prompt], list[str]()
    search = steps(step, prompt, most, eos, width, alpha)
    for _, group in groupby(map(tuple, seen.asked), key=len):
        if set(asked := list(group)) != set(live):
            return departure(tables, live, f"Your code gave it {asked[:20]}.")
        live, table = next(search)
        tables.append(table)
    if seen.error:
        return ""
    if any(len(tokens) > len(tables) for tokens, _ in expected):
        return departure(tables, live, "Your code stopped instead, and so missed a better result.")
    advice = "`step` got the right prefixes, so compare your totals and finished beams with these."
    return "\n".join([advice, *tables[:8]])


def departure(tables: list[str], live: list[Tokens], instead: str) -> str:
    where = f"after step {len(tables)}" if tables else "at the start"
    right = f"Next, `step` must be given {live}: for each live beam, the prompt and its tokens."
    if not live:
        right = "No beam is live now, so `step` must not be called again."
    return "\n".join([f"It first departs {where}.", *tables[-1:], right, instead])


REPEATS_A_BEAM = Symptom(
    "returns one beam several times",
    "How many beams does your search start with, and can one be added to a list twice?",
    lambda seen, *_: len({(*tokens, total) for tokens, total in seen.answer}) < len(seen.answer),
)
EXERCISE = Exercise(
    beam_search,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    mistakes=[REPEATS_A_BEAM, EXP_OVERFLOWS],
    diagnose=diagnose,
)
