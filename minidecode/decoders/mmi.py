"""Maximum mutual information (Li et al. 2016): prefer replies that suit this message alone.

The likeliest reply is often one that would suit any message, such as "I don't know". There are two
ways to discount those:

    antilm    log p(reply | message) - weight * log p(reply)               while decoding
    bidi      log p(reply | message) + weight * log p(message | reply)     to rerank the beams
"""

from collections.abc import Sequence

import numpy as np

from minidecode.decoders.contrastive import contrast
from minidecode.decoders.hypothesis import Adjust, Completion
from minidecode.decoders.methods import AdjustMethod, Request, Reranker, RerankMethod, Settings
from minidecode.settings import Number, OneOf, Setting
from minidecode.step import Tokens, logprobs_of

USUAL_WEIGHTS = {"antilm": 0.5, "bidi": 3.0}
ANTILM_TOKENS = 5  # further in, a penalty on likely words would break the grammar


def antilm(request: Request) -> Adjust:
    """p(reply) comes from the same model, given no message."""
    step, weight = request.new_step(), _weight(request)
    return contrast(step, weight, prompt=request.empty_prompt, first=ANTILM_TOKENS)


def bidi(request: Request) -> Reranker:
    step, weight, reverse = request.new_step(), _weight(request), request.reverse
    assert reverse

    def rerank(prompt: Tokens, replies: Sequence[Completion]) -> list[dict[str, float]]:
        prefixes, (message, *_) = zip(*(reverse(prompt, reply.tokens) for reply in replies))
        backward = np.zeros(len(replies))
        for i, token in enumerate(message):  # each token of the message, after all the replies
            logits = step([prefix + message[:i] for prefix in prefixes])
            backward += logprobs_of(logits, [token] * len(replies))
        return [
            {"beam score": reply.score, f"{weight:g} × log p(message | reply)": weight * logprob}
            for reply, logprob in zip(replies, backward.tolist())
        ]

    return rerank


def _weight(request: Request) -> float:
    if not request.reverse:
        raise ValueError("mmi needs a model that was also trained in reverse, such as dialogue")
    return USUAL_WEIGHTS[request["mmi"]] if request["mmi_weight"] is None else request["mmi_weight"]


def _require_beams(settings: Settings) -> None:
    if settings["num_beams"] == 1:
        raise ValueError("mmi='bidi' reranks a list of beams: set num_beams above 1")


SETTINGS = [
    Setting(
        "mmi",
        None,
        OneOf(("antilm", "bidi")),
        "For the dialogue model: avoid replies that would suit any message, while decoding "
        "(antilm) or by reranking the beams (bidi).",
    ),
    Setting(
        "mmi_weight",
        None,
        Number(0, 100),
        "How strongly. By default 0.5 for antilm, and 3 for bidi.",
    ),
]
METHODS = [
    AdjustMethod(settings=SETTINGS, when="antilm", build=antilm),
    RerankMethod(
        settings=SETTINGS,
        when="bidi",
        check=_require_beams,
        rule="The winner is the beam that is both likely and best explains the message.",
        build=bidi,
    ),
]
