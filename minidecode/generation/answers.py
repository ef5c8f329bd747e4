"""The setting `choices`: from the scores of the whole answers to an adjustment."""

from collections.abc import Sequence

import numpy as np

from minidecode.decoders.adjustments import chain
from minidecode.decoders.choices import answer_logprobs, towards
from minidecode.decoders.hypothesis import Adjust
from minidecode.generation.generate import Named, builtin_filters
from minidecode.generation.log import Log
from minidecode.generation.settings import Settings
from minidecode.step import Step, Tokens


def steer_to_answers(
    settings: Settings,
    step: Step,
    prompt: Tokens,
    answers: Sequence[Tokens],
    eos: Tokens,
    penalties: Named,
    log: Log,
) -> Adjust:
    """Score the whole answers, filter that distribution, and steer the decoder by it."""
    only_the_best = not (settings.samples or settings["decoder"] or settings.width or penalties)
    adjust = chain(*(adjust for _, adjust in penalties))
    logprobs = answer_logprobs(step, prompt, answers, eos, adjust, only_the_best)
    scores = np.array([list(logprobs.values())])
    for function in builtin_filters(settings).values():
        scores = function(scores)
    filtered = dict(zip(logprobs, scores[0].tolist()))
    log.choices = {answer: (logprobs[answer], filtered[answer]) for answer in logprobs}
    return towards(filtered, sampling=settings.samples and settings["temperature"] != 0)
