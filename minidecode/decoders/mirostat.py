"""Mirostat 2 (Basu et al. 2021): steer the cutoff so that the text stays equally surprising.

A fixed cutoff lets a long text drift into repeating itself, or into nonsense. A token's surprise is
-log2 p. Sample from the tokens whose surprise is at most mu, then move mu against the error, as a
thermostat would:

    mu -= rate * (surprise of the token drawn - target)

A cut can only lower the surprise, so a target above that of plain sampling is never met.
"""

import math
from collections.abc import Iterator
from statistics import fmean

from minidecode.decoders.hypothesis import Adjust, Hypothesis, Record, Stopping, unchanged
from minidecode.decoders.sampling import Choose
from minidecode.filters import epsilon
from minidecode.step import Step, Tokens, checked, log_softmax, softmax


def mirostat(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    choose: Choose,
    target: float,
    adjust: Adjust = unchanged,
    rate: float = 0.1,
) -> Iterator[Record]:
    """Aim at a mean surprise of `target` bits a token. The note `surprise` is the mean reached."""
    hypothesis, mu, surprises = Hypothesis(prompt), 2 * target, []
    while not hypothesis.finish_reason:
        parent = hypothesis
        logits = checked(step([parent.prefix]))
        logprobs = log_softmax(logits)[0]
        adjusted = log_softmax(checked(adjust(logits, [parent])))
        [token] = choose(softmax(epsilon(adjusted, cutoff=2 ** -max(mu, 0))), [0])
        surprise = -float(adjusted[0, token]) / math.log(2)
        mu -= rate * (surprise - target)
        surprises.append(surprise)
        hypothesis = parent.extend(token, logprobs[token], stopping)
        yield Record.of([parent], logits, [hypothesis], mu=mu, surprise=fmean(surprises))
