"""Filters reshape the next-token distribution before a token is picked.

A model gives every token some probability. Each unlikely token is rare, but there are thousands of
them, so plain sampling soon draws one and the text goes astray (Holtzman et al. 2020). Most filters
cut off that tail, and they differ in where they cut.

A filter takes logits and returns new logits, with -inf for the tokens that it removes. The next
softmax shares out their probability, so each filter in a chain sees what the last one left,
renormalised. They take one row (V,) or a batch (B, V), and never change their input. `generate`
always passes a batch.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from minidecode.step import Array, check_ids, checked, entropy, log_softmax, shifted, softmax

Filter = Callable[[Array], Array]
ROUNDING = 1e-6  # a sum this close to p has reached it, so that float32 and float64 agree


def temperature(logits: Array, t: float) -> Array:
    """logits / t. Below 1 sharpens the distribution, above 1 flattens it, and 0 is greedy.

    >>> softmax(temperature(np.log([0.75, 0.25]), 0.5)).round(2).tolist()
    [0.9, 0.1]
    """
    _require("temperature", t, most=math.inf)
    if t == 0:
        return top_k(logits, 1)
    logits = shifted(checked(logits))  # the best is now 0, so however small t is, it stays finite
    with np.errstate(over="ignore"):
        return (logits / np.float64(t)).astype(_float_type(logits))


def top_k(logits: Array, k: int) -> Array:
    """Keep the k likeliest tokens (Fan et al. 2018). 0 keeps all.

    >>> top_k(np.array([1.0, 3.0, -1.0, 2.0]), 2).tolist()
    [-inf, 3.0, -inf, 2.0]
    """
    _require("top_k", k, most=math.inf)
    best_first = sort_descending(checked(logits))
    keep = is_among_best(logits, best_first, operator.index(k)) | (k == 0)
    return np.where(keep, logits, -np.inf)


def top_p(logits: Array, p: float) -> Array:
    """Keep the nucleus: the fewest likeliest tokens whose probabilities add up to p.

    Unlike top-k, it keeps few tokens when the model is sure and many when it is not (Holtzman et
    al. 2020). p = 1 keeps all.

    >>> np.exp(top_p(np.log([0.3, 0.1, 0.1, 0.5]), 0.8)).round(2).tolist()
    [0.3, 0.0, 0.0, 0.5]
    """
    _require("top_p", p)
    best_first = sort_descending(checked(logits))
    probs = softmax(best_first)
    running_sum = probs.cumsum(axis=-1, dtype=np.float64)
    # Keep the tokens that leave the sum short of p, and the next one, which takes it there.
    count = (running_sum < p - ROUNDING).sum(axis=-1, keepdims=True) + 1
    keep = is_among_best(logits, best_first, count) | (p == 1)  # rounding can reach 1 too soon
    return np.where(keep, logits, -np.inf)


def sort_descending(scores: Array) -> Array:
    return np.sort(scores, axis=-1)[..., ::-1].copy()  # NumPy is slow on a reversed view


def is_among_best(scores: Array, best_first: Array, count: Array | int) -> Array:
    """True for the `count` highest scores of each row. Of equal scores, the lowest ids win.

    >>> scores = np.array([1, 5, 1, 1])
    >>> is_among_best(scores, sort_descending(scores), 2).tolist()
    [True, True, False, False]
    """
    counts = np.ones_like(scores[..., :1], dtype=int) * count  # one for each row
    last_place = counts.clip(1, scores.shape[-1]) - 1
    threshold = np.take_along_axis(best_first, last_place, axis=-1)  # the lowest score to stay
    keep = scores >= threshold
    if (keep.sum(axis=-1, keepdims=True) > counts).any():  # too many tie for the last place
        above, tied = scores > threshold, scores == threshold
        places_left = counts - above.sum(axis=-1, keepdims=True)
        keep = above | (tied & (tied.cumsum(axis=-1) <= places_left))
    return keep


def min_p(logits: Array, p: float) -> Array:
    """Keep the tokens at least p times as likely as the best one (Nguyen et al. 2025)."""
    _require("min_p", p)
    probs = softmax(checked(logits))
    return np.where(probs >= p * probs.max(axis=-1, keepdims=True), logits, -np.inf)


def typical(logits: Array, p: float) -> Array:
    """Like top-p, but take the most typical tokens first (Meister et al. 2023).

    A token's surprise is -log(its probability), and the entropy is the surprise to be expected. A
    token is typical if the two are close, so even the likeliest token can be removed.
    """
    _require("typical_p", p)
    logprobs = log_softmax(checked(logits))
    distance = np.abs(-logprobs - entropy(logprobs))
    typical_first = np.take_along_axis(np.exp(logprobs), np.argsort(distance, axis=-1), axis=-1)
    running_sum = typical_first.cumsum(axis=-1, dtype=np.float64)
    count = (running_sum < p - ROUNDING).sum(axis=-1, keepdims=True) + 1
    keep = is_among_best(-distance, sort_descending(-distance), count) | (p == 1)
    return np.where(keep, logits, -np.inf)


def epsilon(logits: Array, cutoff: float) -> Array:
    """Keep the tokens whose probability is at least `cutoff` (Hewitt et al. 2022), and the best."""
    _require("epsilon_cutoff", cutoff)
    probs = softmax(checked(logits))
    best = probs.max(axis=-1, keepdims=True)
    return np.where(probs >= np.minimum(cutoff, best), logits, -np.inf)


def eta(logits: Array, cutoff: float) -> Array:
    """Like epsilon, but the cutoff drops when the model is unsure (Hewitt et al. 2022)."""
    _require("eta_cutoff", cutoff)
    logprobs = log_softmax(checked(logits))
    lowered = np.minimum(cutoff, math.sqrt(cutoff) * np.exp(-entropy(logprobs)))
    probs = np.exp(logprobs)
    best = probs.max(axis=-1, keepdims=True)
    return np.where(probs >= np.minimum(lowered, best), logits, -np.inf)


# Penalties and bans also read the tokens so far. In a batch, those hold for every row.


def repetition_penalty(logits: Array, tokens: Sequence[int], penalty: float) -> Array:
    """Make each token already seen less likely, once however often it came (Keskar et al. 2019).

    >>> repetition_penalty(np.array([2.0, -2.0, 1.0]), [0, 1, 1], 2.0).tolist()
    [1.0, -4.0, 1.0]
    """
    if not 0 < penalty < math.inf:
        raise ValueError(f"repetition_penalty must be positive, not {penalty}")
    seen, logits = list(set(tokens)), logits.astype(_float_type(logits))
    check_ids(seen, logits.shape[-1])
    old = logits[..., seen]
    logits[..., seen] = np.where(old > 0, old / penalty, old * penalty)
    return logits


def frequency_penalty(logits: Array, tokens: Sequence[int], penalty: float) -> Array:
    """Subtract `penalty` from a token's logit for each time that it has come."""
    return logit_bias(logits, {token: -penalty * n for token, n in Counter(tokens).items()})


def presence_penalty(logits: Array, tokens: Sequence[int], penalty: float) -> Array:
    """Subtract `penalty` from the logit of each token that has come at all."""
    return logit_bias(logits, dict.fromkeys(tokens, -penalty))


def no_repeat_ngram(logits: Array, tokens: Sequence[int], n: int) -> Array:
    """Ban each token that would complete a run of n tokens for the second time. 0 bans none."""
    _require("no_repeat_ngram_size", n, most=math.inf)
    tokens, n = tuple(tokens), operator.index(n)
    starts = range(len(tokens) - n + 1 if n else 0)
    tail = tokens[len(starts) :]  # the last n - 1 tokens
    return ban(logits, [tokens[i + n - 1] for i in starts if tokens[i : i + n - 1] == tail])


def min_length(logits: Array, tokens: Sequence[int], length: int, eos: Collection[int]) -> Array:
    """Ban the end-of-sequence tokens until there are `length` tokens."""
    return ban(logits, eos if len(tokens) < length else ())


def ban(logits: Array, tokens: Collection[int]) -> Array:
    """Remove these tokens."""
    return logit_bias(logits, dict.fromkeys(tokens, -math.inf))


def logit_bias(logits: Array, bias: Mapping[int, float]) -> Array:
    """Add bias[token] to that token's logit."""
    check_ids(bias, logits.shape[-1])
    logits = logits.astype(_float_type(logits))
    logits[..., list(bias)] += np.asarray(list(bias.values()), like=logits)
    return logits


def _float_type(logits: Array) -> np.dtype:
    """The type for a copy of the logits: whole numbers become floats, which can hold -inf."""
    return np.promote_types(logits.dtype, np.float32)


def _require(name: str, value: float, most: float = 1) -> None:
    if not (0 <= value <= most and math.isfinite(value)):
        raise ValueError(f"{name} must be a finite number from 0 to {most}, not {value}")
