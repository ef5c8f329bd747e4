"""Decode many candidates, then judge each one whole.

Best-of-n ranks them by any reward. Minimum Bayes risk (Kumar and Byrne 2004; Eikema and Aziz 2020)
needs no judge: it treats the samples as stand-ins for the right answer, and picks the one that
agrees most with all of them.

    expected utility of y = mean over samples y' of utility(y, y')

The candidates can be beams too, and each then counts as one sample.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

from minidecode.decoders.hypothesis import Completion


def expected_utilities(samples: Sequence[str], utility: Callable[[str, str], float]) -> list[float]:
    """Each sample's mean utility(candidate, reference), with every sample as the reference.

    >>> expected_utilities(["a", "b", "a", "a"], lambda y, reference: y == reference)
    [0.75, 0.25, 0.75, 0.75]
    """
    counts = Counter(samples)  # a sample that came twice counts twice, but is judged once
    totals = {y: sum(n * utility(y, other) for other, n in counts.items()) for y in counts}
    return [totals[y] / len(samples) for y in samples]


def overlap(candidate: str, reference: str) -> float:
    """The F1 score of the runs of 1 to 4 characters that two texts share, from 0 to 1.

    Like chrF (Popović 2015), it needs no words, so it suits text with no spaces too.
    """
    ours, theirs = _ngrams(candidate), _ngrams(reference)
    return 2 * len(ours & theirs) / (len(ours) + len(theirs)) if ours or theirs else 1.0


def mbr(
    texts: Sequence[str], utility: Callable[[str, str], float] = overlap
) -> list[tuple[str, float]]:
    """Texts from anywhere, each with its expected utility, the best first.

    >>> [text for text, _ in mbr(["a dog", "the cat sat", "the cat"])]
    ['the cat', 'the cat sat', 'a dog']
    """
    if isinstance(texts, str):
        raise ValueError("mbr ranks a list of texts, not one text")
    return sorted(zip(texts, expected_utilities(texts, utility)), key=lambda pair: -pair[1])


@lru_cache(maxsize=2048)
def _ngrams(text: str) -> frozenset[str]:
    """Repeats are numbered, so that a plain set intersection counts them rightly."""
    text = " ".join(text.lower().split())
    counts = Counter(text[i : i + n] for n in range(1, 5) for i in range(len(text) - n + 1))
    return frozenset(f"{i} {ngram}" for ngram, count in counts.items() for i in range(count))


def mean_logprob(completion: Completion) -> float:
    return completion.logprob / len(completion.tokens)
