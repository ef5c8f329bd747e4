from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from minidecode import filters
from minidecode.decoders import beam
from minidecode.decoders.hypothesis import Hypothesis, Stopping, answer
from minidecode.homework.exercise import EXP_OVERFLOWS, Exercise, Mistake, Symptom
from minidecode.homework.inputs import REAL_OFFSETS, Inputs, Toy, some_tokens, some_toy
from minidecode.step import Array, Step, Tokens, logsumexp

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


def search(
    step: Step, prompt: Tokens, most: int, eos: int, width: int, alpha: float = 0, **options: Any
) -> Beams:
    stopping = Stopping(most, [eos])
    found = beam.beam_search(step, prompt, stopping, width, length_penalty=alpha, **options)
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


def best_child(logits: Array, parents: Sequence[Hypothesis], from_length: int) -> Array:
    return filters.top_k(logits, 1) if len(parents[0].tokens) >= from_length else logits


def last_step(logits: Array, parents: Sequence[Hypothesis]) -> Array:
    return logits - [[parent.score] for parent in parents]


def every_ending(
    step: Step, prompt: Tokens, most: int, eos: int, width: int, **options: Any
) -> Beams:
    """Each beam that ends in the course of a search, with its total."""
    records = beam.beam_search(step, prompt, Stopping(most, [eos]), width, **options)
    return [(h.tokens, h.logprob) for record in records for h in record.children if h.finish_reason]


def best(beams: Beams, width: int) -> Beams:
    return sorted(beams, key=lambda beam: -beam[1])[:width]


def totals(beams: Beams) -> list[float]:
    return [total for _, total in beams]


MISTAKES: list[Mistake | Symptom] = [
    Mistake(
        "adds up raw logits",
        "Logits become log-probabilities only once they are normalised.",
        partial(search, adjust=lambda logits, _: logits + logsumexp(logits)),
    ),
    Mistake(
        "keeps only the best child of each parent",
        "Two of the best candidates may have the same parent.",
        partial(search, adjust=partial(best_child, from_length=0)),
        partial(search, adjust=partial(best_child, from_length=1)),
    ),
    Mistake(
        "ranks by the last step only",
        "A likely token does not make up for an unlikely past.",
        partial(search, adjust=last_step),
        lambda *given: best(every_ending(*given[:5], adjust=last_step), given[4]),
    ),
    Mistake(
        "stops too early",
        "When you stop, could a live beam still earn a place in the result?",
        partial(search, early_stopping=True),
    ),
    Symptom(
        "returns one beam several times",
        "Did you start with `width` copies of the empty beam? They all choose the same token.",
        lambda seen, *_: len({tuple(tokens) for tokens, _ in seen.answer}) < len(seen.answer),
    ),
    Symptom(
        "extends finished beams",
        "Nothing may follow EOS.",
        lambda seen, _, step, prompt, most, eos, *__: any(eos in t[:-1] for t, _ in seen.answer),
    ),
    Symptom(
        "puts the right totals on the wrong tokens",
        "Whose child is each candidate? And is the prompt left out, and a final EOS kept?",
        lambda seen, expected, *_: (
            len(seen.answer) == len(expected)
            and np.allclose(totals(seen.answer), totals(expected), 1e-5, 0)
        ),
    ),
    Symptom(
        "keeps impossible beams",
        "There may be fewer possible outputs than `width`.",
        lambda seen, expected, *_: -np.inf in totals(seen.answer)[len(expected) :],
    ),
    EXP_OVERFLOWS,
]
EXERCISE = Exercise(
    beam_search, aspects=[ordinary_inputs, edge_cases, numerical_range], mistakes=MISTAKES
)
