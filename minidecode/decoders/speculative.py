"""Speculative decoding: guess several tokens cheaply, then check them all in one pass.

A pass spends most of its time reading the weights, so a few tokens cost little more than one.

A guess x, drawn from the draft's distribution q, is kept with probability min(1, p(x) / q(x)).
At the first rejection, the token is drawn from the residual, max(p - q, 0), normalised.
The two routes add up to exactly p, however bad the draft (Leviathan et al. 2023; Chen et al. 2023).
If every guess is kept, the same pass gives one more token free.

The chance that a guess is kept, once it is checked, is the paper's alpha = sum(min(p, q)).

For greedy decoding, keep only the best token: p is then certain, and the same rule compares tokens.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from minidecode.decoders.hypothesis import Adjust, Hypothesis, Record, Stopping, unchanged
from minidecode.decoders.sampling import Choose
from minidecode.step import Array, DeadEnd, Step, Tokens, checked, log_softmax, softmax

# Guesses at what follows a hypothesis: each a token, and the distribution that it was drawn from,
# or None if it was certain. The second argument draws one index from a distribution.
Draw = Callable[[Array], int]
Propose = Callable[[Hypothesis, Draw], Iterator[tuple[int, Array | None]]]


def speculate(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    choose: Choose,
    propose: Propose,
    adjust: Adjust = unchanged,
) -> Iterator[Record]:
    """Each record's `parents` are the hypothesis, then it with one guess, with two, and so on."""

    def draw(probs: Array) -> int:
        return choose(probs[None], [0])[0]

    hypothesis, drafted, accepted, rejected = Hypothesis(prompt), 0, 0, 0
    while not hypothesis.finish_reason:
        parents, guesses = [hypothesis], []
        for guess, q in propose(hypothesis, draw):
            guesses.append((guess, q))
            parents.append(parents[-1].extend(guess, 0.0, stopping))
            if parents[-1].finish_reason:
                parents.pop()  # nothing follows it, so there is nothing to ask
                break
        logits = step([h.prefix for h in parents])

        children = []
        for i, row in enumerate(logits):
            logprobs = log_softmax(checked(row))
            p = softmax(checked(adjust(row[None], [hypothesis])))[0]
            token = accept_or_redraw(p, *guesses[i], draw) if i < len(guesses) else draw(p)
            hypothesis = hypothesis.extend(token, logprobs[token], stopping)
            children.append(hypothesis)
            if i == len(guesses):
                break
            if token != guesses[i][0]:  # a rejected guess is never redrawn
                rejected += 1
                break
            accepted += 1

        drafted += len(guesses)
        notes = {
            "drafted": drafted,
            "accepted": accepted,
            "rejected": rejected,  # the guesses after a rejected one are dropped unchecked
            "acceptance_rate": accepted / max(drafted, 1),
            "alpha": accepted / max(accepted + rejected, 1),
        }
        yield replace(Record.of(parents, logits, [hypothesis]), children=children, notes=notes)


def accept_or_redraw(p: Array, guess: int, q: Array | None, draw: Draw) -> int:
    """A token distributed as p, given a guess distributed as q."""
    if q is None:
        q = np.zeros_like(p)
        q[guess] = 1
    keep = min(1.0, float(p[guess] / q[guess]))
    if draw(np.array([keep, 1 - keep])) == 0:
        return guess
    residual = np.maximum(p - q, 0)  # all 0 only if p and q differ by no more than rounding
    return draw(residual / residual.sum() if residual.any() else p)


def draft_model(
    draft: Step, most: int, adjust: Adjust = unchanged, context: int = sys.maxsize
) -> Propose:
    """Guess by sampling up to `most` tokens from a smaller model, under the same filters."""

    def propose(hypothesis: Hypothesis, draw: Draw) -> Iterator[tuple[int, Array | None]]:
        for _ in range(min(most, context - len(hypothesis.prefix))):
            try:
                q = softmax(checked(adjust(draft([hypothesis.prefix]), [hypothesis])))[0]
            except DeadEnd:  # the draft's dead end need not be the target's
                return
            hypothesis = Hypothesis(hypothesis.prompt, hypothesis, draw(q))
            yield hypothesis.token, q

    return propose


def prompt_lookup(most: int, longest_match: int = 3) -> Propose:
    """Guess that the text is quoting itself: copy what followed its last few tokens before."""

    def propose(hypothesis: Hypothesis, draw: Draw) -> Iterator[tuple[int, Array | None]]:
        text = hypothesis.prefix
        for n in range(longest_match, 0, -1):
            for end in range(len(text) - 1, n - 1, -1):
                if text[end - 1] == text[-1] and text[end - n : end] == text[-n:]:
                    # A wrong guess still costs time, so a weaker match earns fewer of them.
                    count = most if n == longest_match else min(most, n)
                    return ((token, None) for token in islice(cycle(text[end:]), count))
        return iter(())

    return propose
