"""`Model.score`: from a text to its tokens, and from their log-probabilities to a `Score`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from minidecode.decoders.scoring import token_logprobs, windows
from minidecode.generation.healing import heal
from minidecode.generation.kinds import FLAG, Number, validated
from minidecode.loading.codec import Codec, Prompt
from minidecode.step import Step, Tokens

BATCH = 512  # tokens in one call of the step: the logits of a whole long text take gigabytes
MAX_TOKENS = 1_000_000


@dataclass(frozen=True)
class Score:
    tokens: Tokens  # those that were scored
    token_logprobs: tuple[float, ...]
    logprob: float  # their sum
    perplexity: float  # exp(-their mean)
    windows: int  # how many it took to read the text
    window: int  # the most tokens that the model read at once
    stride: int  # how far each window was from the one before, if the text needed several


def score(
    new_step: Callable[[], Step],
    codec: Codec,
    text: Prompt,
    prompt: Prompt,
    progress: Callable[[int, int], object] | None,
    window: int | None,
    stride: int | None,
    token_healing: bool | None,
) -> Score:
    prefix, tokens = _tokens(codec, text, prompt, validated("token_healing", token_healing, FLAG))
    whole = prefix + tokens
    if not codec.continues_prompt and (window or stride or len(whole) - 1 > codec.context):
        raise ValueError(
            f"{codec.name} must read its whole source, so it cannot score in windows: the text "
            f"needs {len(whole) - 1:,} tokens, and the context holds {codec.context:,}"
        )
    window = validated("window", window, Number(2, codec.context, whole=True), codec.context)
    stride = validated("stride", stride, Number(1, window - 1, whole=True), window // 2)
    spans = list(windows(len(whole), len(prefix), window, stride))
    spans = spans if codec.continues_prompt else [(0, len(prefix), len(whole))]

    logprobs: list[float] = []
    for start, first, end in spans:
        step = new_step()
        for i in range(first, end, BATCH):
            logprobs += token_logprobs(step, whole[start:i], whole[i : min(i + BATCH, end)])
            if progress:
                progress(len(logprobs), len(tokens))
    with np.errstate(over="ignore"):
        perplexity = float(np.exp(-np.mean(logprobs)))
    return Score(
        tokens, tuple(logprobs), math.fsum(logprobs), perplexity, len(spans), window, stride
    )


def _tokens(
    codec: Codec, text: Prompt, prompt: Prompt, healing: bool | None
) -> tuple[Tokens, Tokens]:
    """The ids that are given, and the ids to score."""
    start = heal(codec, prompt, healing)
    if isinstance(text, str):
        tokens = codec.tokens_to_score(start.prefix, start.healed + text if text else "")
    elif (tokens := codec.ids(text)) and tokens[0] not in start.first_tokens:
        start = heal(codec, prompt, False)  # these ids do not write the prompt's end again
    if len(tokens) > MAX_TOKENS:
        raise ValueError(f"the text is too long: the limit is {MAX_TOKENS:,} tokens")
    # With no prompt and no BOS, nothing predicts the first token.
    prefix, tokens = (start.prefix, tokens) if start.prefix else (tokens[:1], tokens[1:])
    if not tokens:
        alone = f": {codec.name} has no BOS, so it needs two tokens or a prompt"
        raise ValueError(f"there is no text to score{alone if prefix and not start.prefix else ''}")
    return prefix, tokens
