"""`Model.score`: from texts to their tokens, and from their log-probabilities to `Score`s."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minidecode.decoders.scoring import token_logprobs, windows
from minidecode.fast.batching import packed
from minidecode.generation.healing import Start, heal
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


class Piece(NamedTuple):
    """Some tokens to score, at most `BATCH` of them, and those of their window that come before."""

    text: int  # the index of the text
    before: Tokens
    tokens: Tokens


def score(
    new_step: Callable[[], Step],
    codec: Codec,
    texts: Sequence[Prompt],
    prompt: Prompt,
    progress: Callable[[int, int], object] | None,
    window: int | None,
    stride: int | None,
    token_healing: bool | None,
) -> list[Score]:
    start = heal(codec, prompt, validated("token_healing", token_healing, FLAG))
    encoded = []
    for number, text in enumerate(texts, 1):
        try:
            encoded.append(_tokens(codec, text, prompt, start))
        except ValueError as error:
            raise ValueError(f"text {number}: {error}" if len(texts) > 1 else error) from None
    longest = max((len(prefix) + len(tokens) - 1 for prefix, tokens in encoded), default=0)
    if not codec.continues_prompt and (window or stride or longest > codec.context):
        raise ValueError(
            f"{codec.name} must read its whole source, so it cannot score in windows: the text "
            f"needs {longest:,} tokens, and the context holds {codec.context:,}"
        )
    window = validated("window", window, Number(2, codec.context, whole=True), codec.context)
    stride = validated("stride", stride, Number(1, window - 1, whole=True), window // 2)

    # The windows that start at one place share a cache, so the prompt in them is read only once.
    spans_from: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    wholes = [prefix + tokens for prefix, tokens in encoded]
    for index, ((prefix, _), whole) in enumerate(zip(encoded, wholes)):
        size = window if codec.continues_prompt else len(whole)
        for begin, first, end in windows(len(whole), len(prefix), size, stride):
            spans_from[begin].append((index, first, end))

    logprobs: list[list[float]] = [[] for _ in texts]
    done, total = 0, sum(len(tokens) for _, tokens in encoded)
    for begin, spans in sorted(spans_from.items()):
        step = new_step()
        pieces = (
            Piece(index, wholes[index][begin:i], wholes[index][i : min(i + BATCH, end)])
            for index, first, end in spans
            for i in range(first, end, BATCH)
        )
        for batch in packed(pieces, lambda piece: len(piece.tokens), BATCH):
            found = token_logprobs(step, [(piece.before, piece.tokens) for piece in batch])
            for piece, own in zip(batch, found):
                logprobs[piece.text] += own
                done += len(own)
            if progress:
                progress(done, total)

    counts = Counter(index for spans in spans_from.values() for index, _, _ in spans)
    return [
        Score(tokens, tuple(own), math.fsum(own), _perplexity(own), counts[index], window, stride)
        for index, ((_, tokens), own) in enumerate(zip(encoded, logprobs))
    ]


def _perplexity(logprobs: Sequence[float]) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(-np.mean(logprobs)))


def _tokens(codec: Codec, text: Prompt, prompt: Prompt, start: Start) -> tuple[Tokens, Tokens]:
    """The ids that are given, and the ids to score."""
    if not isinstance(text, str | tuple):
        raise ValueError(f"a text is a string or a tuple of token ids, not {type(text).__name__}")
    if isinstance(text, str):
        tokens = codec.tokens_to_score(start.prefix, start.healed + text if text else "")
    elif (tokens := codec.ids(text)) and start.healed and tokens[0] not in start.first_tokens:
        start = heal(codec, prompt, False)  # these ids do not write the prompt's end again
    if len(tokens) > MAX_TOKENS:
        raise ValueError(f"the text is too long: the limit is {MAX_TOKENS:,} tokens")
    # With no prompt and no BOS, nothing predicts the first token.
    prefix, tokens = (start.prefix, tokens) if start.prefix else (tokens[:1], tokens[1:])
    if not tokens:
        alone = f": {codec.name} has no BOS, so it needs two tokens or a prompt"
        raise ValueError(f"there is no text to score{alone if prefix and not start.prefix else ''}")
    return prefix, tokens
