"""Numbers that describe a method's outputs: how likely, how varied, and how near to a reference.

No one of them says that a text is good. The likeliest text repeats itself, and the most varied is
nonsense (Holtzman et al. 2020), so read them together.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from minidecode.comparing.intervals import Estimate, jackknife
from minidecode.decoders.hypothesis import Completion
from minidecode.step import Tokens

Outputs = Sequence[list[Completion]]  # a list for each prompt
References = Sequence[Sequence[str]]  # one or more for each prompt

BLEU_TOKENIZER = "13a"  # sacrebleu's default, which splits at spaces and punctuation


def logprob_per_token(outputs: Sequence[Completion]) -> float:
    """The model's own log-probability of the outputs, over their tokens: -log(perplexity)."""
    tokens = sum(len(output.tokens) for output in outputs)
    return sum(output.logprob for output in outputs) / max(tokens, 1)


def repetition(tokens: Tokens) -> float:
    """The share of an output's trigrams that it has already used (Welleck et al. 2020).

    >>> repetition((1, 2, 3, 1, 2, 3))
    0.25
    """
    trigrams = ngrams(tokens, 3)
    return 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0.0


def distinct(texts: Sequence[Sequence[str]], n: int) -> float:
    """The different n-grams in all the texts, over the number of words (Li et al. 2016).

    >>> distinct([words("I don't know."), words("i DON'T care.")], n=2)
    0.625
    """
    different = {ngram for text in texts for ngram in ngrams(text, n)}
    return len(different) / max(sum(map(len, texts)), 1)


def ngrams(items: Sequence[Any], n: int) -> list[tuple[Any, ...]]:
    """Each run of n neighbours."""
    return list(zip(*(items[start:] for start in range(n))))


def words(text: str) -> list[str]:
    """The words and punctuation marks, in lower case. Unlike tokens, they suit any model."""
    return re.findall(r"[\w']+|[^\w\s]", text.lower())


def measure(outputs: Outputs) -> dict[str, Estimate]:
    """The measures that need no references."""
    repetitions = [[repetition(output.tokens) for output in own] for own in outputs]
    texts = [[words(output.text) for output in own] for own in outputs]
    lengths = [[len(output.tokens) for output in own] for own in outputs]
    return {
        "logprob_per_token": jackknife(logprob_per_token, outputs),
        "repetition": jackknife(np.mean, repetitions),
        "distinct_1": jackknife(partial(distinct, n=1), texts),
        "distinct_2": jackknife(partial(distinct, n=2), texts),
        "length": jackknife(np.mean, lengths),
    }


def reference_metrics(bleu_tokenizer: str) -> dict[str, Any]:
    """BLEU (Papineni et al. 2002) counts shared word n-grams, and chrF (Popović 2015) characters'.

    They come from sacrebleu, so that the figures compare with published ones.
    """
    try:
        from sacrebleu import BLEU, CHRF
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('references need sacrebleu: pip install -e ".[bleu]"') from error
    if bleu_tokenizer not in BLEU.TOKENIZERS:
        raise ValueError(f"the BLEU tokenizer must be one of {', '.join(BLEU.TOKENIZERS)}")
    try:
        bleu = BLEU(tokenize=bleu_tokenizer, force=True)  # `force` only silences a warning
    except (ImportError, RuntimeError) as error:  # sacrebleu's message names the missing package
        raise ModuleNotFoundError(str(error).strip()) from error
    return {"bleu": bleu, "chrf": CHRF()}


def against_references(metric: Any, outputs: Outputs, references: References) -> Estimate:
    """metric.corpus_score in its two halves, so that the jackknife counts each n-gram only once."""
    counts = [
        [ngram_counts(metric, output.text, own_references) for output in own_outputs]
        for own_outputs, own_references in zip(outputs, references, strict=True)
    ]
    return jackknife(partial(corpus_score, metric), counts)


def ngram_counts(metric: Any, text: str, references: Sequence[str]) -> list[int]:
    """The first half: how many n-grams a text has, and how many it shares with its references."""
    composed = partial(unicodedata.normalize, "NFC")  # the two ways to store é must match
    streams = [[composed(reference)] for reference in references]
    return metric._extract_corpus_statistics([composed(text)], streams)[0]


def corpus_score(metric: Any, counts: list[list[int]]) -> float:
    """The second half: one score from the counts of many texts."""
    return metric._aggregate_and_compute(counts).score
