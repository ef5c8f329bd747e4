"""Exercises on one row of logits."""

from collections.abc import Callable

import numpy as np

from minidecode.step import Array, Tokens, log_softmax


def softmax(logits: Array) -> Array:
    """Turn logits, the model's raw score for each token, into probabilities.

        p[i] = exp(logits[i]) / sum over j of exp(logits[j])

    `logits` is one row (V,), or a batch (B, V) in which each row is its own distribution. Return an
    array of the same shape. A logit of -inf gets probability 0; each row has a finite one.

    Logits can be as far from 0 as 1,000, where exp overflows. Adding one number to a whole row
    changes nothing in the formula.

    >>> softmax(np.array([np.log(3), 0, -np.inf])).round(2).tolist()
    [0.75, 0.25, 0.0]
    """
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def temperature(logits: Array, t: float) -> Array:
    """Sharpen (t < 1) or flatten (t > 1) a distribution. Return new logits (V,), such that

        softmax(new logits) = softmax(logits / t)

    t = 0 is greedy: every token but the likeliest gets -inf. No t above 0 may give NaN or +inf,
    even t = 1e-38 with float32 logits, whose largest value is 3e38. You may add one number to all
    of the logits, since softmax does not notice.

    >>> weights = np.exp(temperature(np.log([0.75, 0.25]), 0.5))
    >>> (weights / weights.sum()).round(2).tolist()
    [0.9, 0.1]
    """
    if t == 0:
        return np.where(logits == logits.max(), logits, -np.inf)
    return (logits - logits.max()) / t


def top_k(logits: Array, k: int) -> Array:
    """Keep the k likeliest tokens. Return the logits (V,), with -inf for every other token.

    k is from 1 to V. Keep exactly k: if tokens tie for the last place, choose any of them. Each
    logit stays at its own index, since the index is the token's id.

    >>> top_k(np.array([1.0, 3.0, -1.0, 2.0]), 2).tolist()
    [-inf, 3.0, -inf, 2.0]
    """
    order = np.argsort(-logits)
    keep = np.arange(len(logits)) < k
    keep = keep[np.argsort(order)]
    return np.where(keep, logits, -np.inf)


def top_p(logits: Array, p: float) -> Array:
    """Keep the nucleus of the distribution. Return the logits (V,), -inf for tokens outside it.

        nucleus = the fewest likeliest tokens whose probabilities add up to p or more

    The probabilities are softmax(logits) = exp(logits) / sum(exp(logits)). p is from 0 to 1. The
    likeliest token always stays, even at p = 0. p = 1 keeps every token, even one so unlikely that
    rounding hides it in the sum. If tokens tie for the last place, choose any of them. Apart from 0
    and 1, the grader keeps p away from the sums themselves, so rounding cannot count against you.

    >>> np.exp(top_p(np.log([0.3, 0.05, 0.15, 0.5]), 0.7)).round(2).tolist()
    [0.3, 0.0, 0.0, 0.5]
    """
    order = np.argsort(-logits)
    probs = np.exp(log_softmax(logits))[order]
    before = np.append(0, probs.cumsum()[:-1])
    keep = before < p
    keep[0] = True
    keep |= p == 1
    keep = keep[np.argsort(order)]
    return np.where(keep, logits, -np.inf)


def min_p(logits: Array, p: float) -> Array:
    """Keep the tokens that can compete with the best. Return the logits (V,), -inf for the rest.

        keep token i  if  probs[i] >= p * max(probs)

    where probs = softmax(logits) = exp(logits) / sum(exp(logits)), and p is from 0 to 1.

    >>> np.exp(min_p(np.log([0.15, 0.5, 0.3, 0.05]), 0.2)).round(2).tolist()
    [0.15, 0.5, 0.3, 0.0]
    """
    probs = np.exp(log_softmax(logits))
    keep = probs >= p * probs.max()
    return np.where(keep, logits, -np.inf)


def repetition_penalty(logits: Array, tokens: Tokens, penalty: float) -> Array:
    """Make the tokens already seen less likely. Return new logits (V,).

        new logit = logit / penalty  if the logit is positive,  logit * penalty  if not

    `tokens` is a tuple of the ids so far, and may be empty. A token is penalised once, however
    often it came, and the others keep their logits. `penalty` is 1 or more.

    >>> repetition_penalty(np.array([2.0, -2.0, 1.0]), (0, 1, 1), 2.0).tolist()
    [1.0, -4.0, 1.0]
    """
    new = logits.copy()
    for token in set(tokens):
        new[token] = new[token] / penalty if new[token] > 0 else new[token] * penalty
    return new


def no_repeat_ngram(logits: Array, tokens: Tokens, n: int) -> Array:
    """Forbid any run of n tokens from coming twice. Return the logits (V,), -inf for each ban.

        ban token x  if  the last n - 1 tokens, followed by x, already occur in `tokens`

    `tokens` is a tuple of the ids so far, and may be shorter than n, or empty. n is 1 or more, and
    n = 1 bans every token seen. Runs may overlap: after (2, 2), n = 2 bans 2.

    >>> no_repeat_ngram(np.ones(4), (0, 1, 2, 1, 3, 0, 1), 3).tolist()
    [1.0, 1.0, -inf, 1.0]
    """
    new = logits.copy()
    for start in range(len(tokens) - n + 1):
        if tokens[start : start + n - 1] == tokens[len(tokens) - n + 1 :]:
            new[tokens[start + n - 1]] = -np.inf
    return new


def debug_typical(logits: Array, p: float) -> Array:
    """Find the bug: this typical-sampling filter passes its example, but is wrong. Mend it.

    A token's surprise is -log(its probability), and the entropy is the expected surprise. Take
    tokens in order of |surprise - entropy|, smallest first, until their probabilities add up to p
    or more. Return the logits (V,), with -inf for the tokens not taken. The logits are finite, and
    p is above 0 and below 1.

    >>> np.exp(debug_typical(np.log([0.5, 0.3, 0.15, 0.05]), 0.2)).round(2).tolist()
    [0.0, 0.3, 0.0, 0.0]
    """
    probs = np.exp(logits - logits.max())
    probs /= probs.sum()
    surprise = -np.log(probs)
    entropy = (probs * surprise).sum()
    order = np.argsort(np.abs(surprise - entropy))
    before = probs[order].cumsum() - probs[order]
    keep = before < p
    keep = keep[np.argsort(order)]
    return np.where(keep, logits, -np.inf)


def test_top_p(top_p: Callable[[Array, float], Array]) -> None:
    """Write a test that passes every right top-p filter and fails every wrong one.

    The grader calls your function many times, each with another `top_p`. Call it on inputs of your
    own, and `assert` what must be true of its results. Returning passes it; any exception fails it.

    top_p(logits, p) takes a float array (V,) and a p from 0 to 1. A right one leaves that array
    alone, and returns a copy with -inf for every token outside the nucleus:

        nucleus = the fewest likeliest tokens whose probabilities add up to p or more

    The probabilities are exp(logits) / sum(exp(logits)). The likeliest token always stays, even at
    p = 0. p = 1 keeps every token, even one so unlikely that rounding hides it in the sum. Right
    filters differ in which of several tied tokens they keep, and in what they do when any other p
    is within 1e-5 of one of the sums. If you draw random inputs, fix the seed.

    >>> try:
    ...     test_top_p(lambda logits, p: logits)
    ... except AssertionError:
    ...     print("caught a filter that removes nothing")
    caught a filter that removes nothing
    """
    logits = np.log([0.3, 0.1, 0.4, 0.1, 0.1]) + 5
    assert top_p(np.array([0.0, -50.0]), 1)[1] == -50
    for p, size in [(0, 1), (0.5, 2), (0.75, 3)]:
        given = logits.copy()
        result = top_p(given, p)
        kept = result > -np.inf
        assert (given == logits).all() and (result[kept] == logits[kept]).all()
        assert sorted(logits[kept]) == sorted(logits)[-size:]
