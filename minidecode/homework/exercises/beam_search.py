from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from minidecode.decoders import beam
from minidecode.decoders.hypothesis import Stopping, answer
from minidecode.homework.answers import same
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise
from minidecode.homework.inputs import REAL_OFFSETS, Inputs, Toy, some_tokens, some_toy
from minidecode.homework.observe import Observation
from minidecode.step import Step, Tokens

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


class Candidate(NamedTuple):
    tokens: Tokens
    score: float  # its total, divided by length ** alpha if it has finished
    fate: str
    row: str  # its line in a table


MAX_ROWS = 12  # all of a step's candidates, except with a large vocabulary
FORMULA = """\
Each total below is the parent's total + (the last token's logit - log(sum(exp(logits)))). That sum
is over one row: the logits after the parent's own prefix."""


def steps(
    step: Toy, prompt: Tokens, most: int, eos: int, width: int, alpha: float
) -> Iterator[list[Candidate]]:
    """The best candidates at each step of a search with no early stop."""
    live: Beams = [((), 0.0)]
    for length in range(1, most + 1):
        extended = []
        for tokens, before in live:
            logits = step.logits_after(prompt + tokens).astype(float)
            normaliser = np.logaddexp.reduce(logits)
            for token in np.flatnonzero(logits > -np.inf).tolist():
                total = before + logits[token] - normaliser
                terms = f"{before:.3f} + ({logits[token]:.3f} - {normaliser:.3f}) = {total:.3f}"
                extended.append((total, (*tokens, token), terms))
        live, candidates = [], []
        for rank, (score, tokens, terms) in enumerate(sorted(extended, reverse=True)[:MAX_ROWS], 1):
            if tokens[-1] != eos and length < most:
                fate = "live" if len(live) < width else "dropped, as `width` better ones are live"
                live = [*live, (tokens, score)][:width]
            elif rank > width:
                fate = "dropped, as it has ended but is not in the first `width`"
            else:
                fate, score = "finished", score / length**alpha
                if alpha:
                    terms += f", with score total / {length} ** alpha = {score:.3f}"
            row = f"    {rank}. {list(tokens)}: {terms}, {fate}"
            candidates.append(Candidate(tokens, score, fate, row))
        yield candidates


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
    live, done = [prompt], list[list[Candidate]]()
    search = steps(step, prompt, most, eos, width, alpha)
    for _, group in groupby(map(tuple, seen.asked), key=len):
        if set(asked := list(group)) != set(live):
            return departure(done, live, f"Your code gave it {asked[:20]}.")
        done.append(next(search))
        live = [prompt + each.tokens for each in done[-1] if each.fate == "live"]
    if seen.error:
        return ""
    if any(len(tokens) > len(done) for tokens, _ in expected):
        return departure(done, live, "Your code stopped instead, and so missed a better result.")
    fault = fault_in_result(seen.answer, [each for candidates in done for each in candidates])
    return "\n".join(["`step` got the right prefixes.", fault, FORMULA, *map(table, done[:8])])


def departure(done: list[list[Candidate]], live: list[Tokens], instead: str) -> str:
    where = f"after step {len(done)}.\n{FORMULA}\n{table(done[-1])}" if done else "at the start."
    right = f"Next, `step` must be given {live}: for each live beam, the prompt and its tokens."
    if not live:
        right = "No beam is live now, so `step` must not be called again."
    return f"It first departs {where}\n{right}\n{instead}"


def table(candidates: list[Candidate]) -> str:
    heading = f"Step {len(candidates[0].tokens)}'s candidates, best first:"
    return "\n".join([heading, *(each.row for each in candidates)])


def fault_in_result(returned: Beams, candidates: list[Candidate]) -> str:
    """The first returned beam that is wrong in itself, or else how they must be chosen."""
    by_tokens = {each.tokens: each for each in candidates}
    for tokens, score in returned:
        if not (right := by_tokens.get(tuple(tokens))):
            return f"You return {tokens}, which is none of the candidates with a finite total."
        if [other for other, _ in returned].count(tokens) > 1:
            return f"You return {tokens} more than once. Does your search start with one beam?"
        if right.fate != "finished":
            return f"You return {tokens}, which never finishes: it is {right.fate}."
        if not same(score, right.score):
            return f"You return {tokens} with {score:.3f}, and it must have {right.score:.3f}."
    finished = [f"    {list(c.tokens)}: {c.score:.3f}" for c in candidates if c.fate == "finished"]
    advice = (
        "Each beam that you return is finished, and has the right number. But all of these must\n"
        "join the finished list, which is then sorted, best first, and only then cut to `width`:"
    )
    return "\n".join([advice, *finished])


EXERCISE = Exercise(
    beam_search,
    aspects=[ordinary_inputs, edge_cases, numerical_range],
    mistakes=[EXP_OVERFLOWS],
    diagnose=diagnose,
)
