"""Mirostat 2 (Basu et al. 2021): steer the cutoff so that the text stays equally surprising.

A token's surprise is -log2 p. Sample from the tokens whose surprise is at most mu, then move mu
against the error, as a thermostat would:

    mu -= rate * (surprise of the token drawn - target)
"""

import math
from collections.abc import Iterator

from minidecode.decoders.hypothesis import Adjust, Hypothesis, Record, Stopping, unchanged
from minidecode.decoders.sampling import Choose
from minidecode.filters import epsilon
from minidecode.step import Step, Tokens, checked, log_softmax, logprobs_of, softmax


def mirostat(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    choose: Choose,
    target: float,
    adjust: Adjust = unchanged,
    sequence: int = 0,
    rate: float = 0.1,
) -> Iterator[Record]:
    """Sample so that the mean surprise settles at `target` bits a token."""
    hypothesis, mu = Hypothesis(prompt), 2 * target
    while not hypothesis.finish_reason:
        parents = [hypothesis]
        logits = step([hypothesis.prefix])
        scores = log_softmax(checked(adjust(logits, parents)))
        [token] = choose(softmax(epsilon(scores, 2 ** -max(mu, 0))), [sequence])
        mu -= rate * (-float(scores[0, token]) / math.log(2) - target)
        hypothesis = hypothesis.extend(token, logprobs_of(logits, [token])[0], stopping)
        yield Record.of(parents, logits, [hypothesis], mu=mu)
