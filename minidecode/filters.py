"""Filters reshape the next-token distribution before a token is picked.

Each takes logits and returns new logits, with -inf for the tokens that it removes. The next softmax
shares out their mass, so each filter in a chain sees what the last one left, renormalised. They
work on the last axis, for one row (V,) or a batch (B, V), and never change their input.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from minidecode.step import Array, checked, log_softmax, shifted, softmax

Filter = Callable[[Array], Array]


def temperature(logits: Array, t: float) -> Array:
    """logits / t. Below 1 sharpens, above 1 flattens, and 0 is greedy."""
    _require("temperature", t, most=math.inf)
    if t == 0:
        return top_k(logits, 1)
    # Shifted first and divided in float64, the best logit stays 0 however small t is.
    with np.errstate(over="ignore"):
        scaled = shifted(checked(logits)) / np.float64(t)
        return scaled.astype(np.promote_types(logits.dtype, np.float32))


def top_k(logits: Array, k: int) -> Array:
    """Keep the k likeliest tokens (Fan et al. 2018). 0 keeps all."""
    _require("top_k", k, most=math.inf)
    k, size = operator.index(k), checked(logits).shape[-1]
    if not 0 < k < size:
        return _copy(logits)
    kth_best = np.partition(logits, -k, axis=-1)[..., -k, None]
    return _keep(logits, _first(logits, kth_best, k))


def top_p(logits: Array, p: float) -> Array:
    """Keep the fewest likeliest tokens whose mass reaches p (Holtzman et al. 2020).

    That is: sort the probabilities, add them up, and cut after the one that reaches p.

    >>> top_p(np.log([0.3, 0.1, 0.1, 0.5]), 0.8) > -np.inf
    array([ True, False, False,  True])
    """
    _require("top_p", p)
    probs = softmax(checked(logits))
    ranked = np.sort(logits.take(_contenders(probs, p), axis=-1), axis=-1)[..., ::-1]
    ranked_probs = probs.max(axis=-1, keepdims=True) * np.exp(shifted(ranked))  # as in `probs`
    return _keep(logits, _nucleus(logits, ranked, ranked_probs, p))


def min_p(logits: Array, p: float) -> Array:
    """Keep the tokens at least p times as likely as the best one (Nguyen et al. 2025)."""
    _require("min_p", p)
    return _keep(logits, np.exp(shifted(checked(logits))) >= p)


def typical(logits: Array, p: float) -> Array:
    """Top-p, but those whose surprise is nearest the entropy go first (Meister et al. 2023)."""
    _require("typical_p", p)
    logprobs = log_softmax(checked(logits))
    typicality = -np.abs(logprobs + _entropy(logprobs))
    order = np.argsort(-typicality, axis=-1)
    ranked = np.take_along_axis(typicality, order, axis=-1)
    probs = np.exp(np.take_along_axis(logprobs, order, axis=-1))
    return _keep(logits, _nucleus(typicality, ranked, probs, p))


def epsilon(logits: Array, cutoff: float) -> Array:
    """Keep the tokens whose probability is at least `cutoff` (Hewitt et al. 2022)."""
    _require("epsilon_cutoff", cutoff)
    return _at_least(checked(logits), cutoff)


def eta(logits: Array, cutoff: float) -> Array:
    """Epsilon, with a cutoff that drops when the model is unsure (Hewitt et al. 2022)."""
    _require("eta_cutoff", cutoff)
    entropy = _entropy(log_softmax(checked(logits)))
    return _at_least(logits, np.minimum(cutoff, math.sqrt(cutoff) * np.exp(-entropy)))


# Penalties and bans also read the tokens so far. In a batch, those hold for every row.


def repetition_penalty(logits: Array, tokens: Sequence[int], penalty: float) -> Array:
    """Make each token already seen less likely, once however often it came (Keskar et al. 2019).

    >>> repetition_penalty(np.array([2.0, -2.0, 1.0]), [0, 1, 1], 2.0)
    array([ 1., -4.,  1.])
    """
    if not 0 < penalty < math.inf:
        raise ValueError(f"repetition_penalty must be positive, not {penalty}")
    seen, logits = list(set(tokens)), _copy(logits)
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
    """Ban each token that would complete an n-gram for the second time. 0 bans none."""
    _require("no_repeat_ngram_size", n, most=math.inf)
    tokens, n = tuple(tokens), operator.index(n)
    starts = range(len(tokens) - n + 1 if n else 0)
    tail = tokens[len(starts) :]  # the last n - 1 tokens
    return ban(logits, [tokens[i + n - 1] for i in starts if tokens[i : i + n - 1] == tail])


def min_length(logits: Array, tokens: Sequence[int], length: int, eos: Collection[int]) -> Array:
    """Ban the end-of-sequence tokens until there are `length` tokens."""
    return ban(logits, eos if len(tokens) < length else ())


def ban(logits: Array, tokens: Collection[int]) -> Array:
    return logit_bias(logits, dict.fromkeys(tokens, -math.inf))


def logit_bias(logits: Array, bias: Mapping[int, float]) -> Array:
    """Add bias[token] to that token's logit."""
    logits = _copy(logits)
    logits[..., list(bias)] += np.asarray(list(bias.values()), like=logits)
    return logits


def _copy(logits: Array) -> Array:
    """Whole numbers become floats, which can hold -inf."""
    return logits.astype(np.promote_types(logits.dtype, np.float32))


def _keep(logits: Array, kept: Array) -> Array:
    return np.where(kept, logits, -np.inf)


def _first(merit: Array, threshold: Array, count: Array | int) -> Array:
    """Mark the `count` best tokens, of which the last has `threshold`. Ties go to the lowest id."""
    kept = merit >= threshold
    surplus = kept.sum(axis=-1, keepdims=True) - count
    if surplus.any():  # too many tie at the threshold: drop the last of them
        tied = merit == threshold
        kept &= ~tied | (tied[..., ::-1].cumsum(axis=-1)[..., ::-1] > surplus)
    return kept


def _nucleus(merit: Array, ranked: Array, probs: Array, p: float) -> Array:
    """Mark the best tokens until their mass reaches p. `ranked` and `probs` are sorted by merit."""
    mass = probs.cumsum(axis=-1, dtype=np.float64)
    goal = p - 1e-6 if p < 1 else math.inf  # the slack lets float32 and float64 agree
    # The tokens that leave the mass short of p all stay, and so does the one after them.
    short = (mass[..., :-1] < goal).sum(axis=-1, keepdims=True)
    return _first(merit, np.take_along_axis(ranked, short, axis=-1), short + 1)


def _contenders(probs: Array, p: float) -> Array:
    """Ids that surely include the nucleus. Sorting is slow, and most tokens are too unlikely."""
    for floor in (1e-3, 1e-4, 1e-5, 1e-6):
        likely = probs > floor
        if ((probs * likely).sum(axis=-1) > p + 1e-4).all():
            return np.flatnonzero(likely.reshape(-1, likely.shape[-1]).any(axis=0))
    return np.arange(probs.shape[-1], like=probs)


def _at_least(logits: Array, floor: Array | float) -> Array:
    probs = softmax(logits)
    return _keep(logits, probs >= np.minimum(floor, probs.max(axis=-1, keepdims=True)))


def _entropy(logprobs: Array) -> Array:
    finite = np.maximum(logprobs, -1e4)  # 0 * log(0) counts as 0
    return -(np.exp(logprobs) * finite).sum(axis=-1, keepdims=True)


def _require(name: str, value: float, most: float = 1) -> None:
    if not (0 <= value <= most and math.isfinite(value)):
        raise ValueError(f"{name} must be a finite number from 0 to {most}, not {value}")
