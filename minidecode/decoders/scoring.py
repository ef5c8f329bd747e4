"""Scoring: the model is given a text, and says how likely it finds each token (teacher forcing).

    log p(text) = the sum, over its tokens, of log p(token | the tokens before it)

A text longer than the model's context is read in overlapping windows. Each window moves on by a
stride, and scores only the tokens that the last one did not reach, so each is scored once.
"""

from collections.abc import Iterator, Sequence

from minidecode.step import Step, Tokens, logprobs_of


def token_logprobs(step: Step, texts: Sequence[tuple[Tokens, Tokens]]) -> list[list[float]]:
    """For each (prompt, tokens): log p(token | the prompt and the tokens before it), for each."""
    rows = iter(step([prompt + tokens[:i] for prompt, tokens in texts for i in range(len(tokens))]))
    return [[logprobs_of(next(rows)[None], [token])[0] for token in tokens] for _, tokens in texts]


def windows(length: int, first: int, window: int, stride: int) -> Iterator[tuple[int, int, int]]:
    """To score the tokens from `first` on: each window's start, its first scored token, its end.

    >>> list(windows(length=9, first=1, window=4, stride=3))
    [(0, 1, 4), (3, 4, 7), (6, 7, 9)]
    """
    for start in range(0, length, stride):
        end = min(start + window, length)
        if first < end:
            yield start, first, end
            first = end
