"""Maximum mutual information (Li et al. 2016): prefer replies that suit this message alone.

The likeliest reply is often one that would suit any message, such as "I don't know". There are two
ways to discount those:

    antilm    log p(reply | message) - weight * log p(reply)               while decoding
    bidi      log p(reply | message) + weight * log p(message | reply)     to rerank the beams
"""

from collections.abc import Sequence

import numpy as np

from minidecode.decoders.contrastive import contrast
from minidecode.decoders.hypothesis import Adjust
from minidecode.step import Step, Tokens, logprobs_of

ANTILM_TOKENS = 5  # further in, a penalty on likely words would break the grammar


def antilm(step: Step, empty_prompt: Tokens, weight: float) -> Adjust:
    """Subtract weight * log p(reply), which comes from the same model, given no message."""
    return contrast(step, weight, prompt=empty_prompt, first=ANTILM_TOKENS)


def backward_logprobs(step: Step, replies: Sequence[Tokens], message: Tokens) -> list[float]:
    """log p(message | reply) for bidi. Each reply is a prefix that asks for its message."""
    totals = np.zeros(len(replies))
    for i, token in enumerate(message):
        logits = step([reply + message[:i] for reply in replies])
        totals += logprobs_of(logits, [token] * len(replies))
    return totals.tolist()
