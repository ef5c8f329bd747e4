"""The audit's test: a likelihood ratio that may be read after every token.

The claim gives each position a distribution p. An engine in low precision follows p only roughly,
so we ask less of it: that it draws each token x with probability at most ceiling(x), a little above
p(x). A rival is any other distribution q, fixed before the token is seen. Its evidence is the
product, over the tokens that were drawn, of

    ratio = 0.99 * q(x) / ceiling(x) + 0.01

The audit fails as soon as the mean of the rivals' evidence reaches 1 / alpha.

Proof that this happens with probability at most alpha. Whatever came before, let the engine draw x
with probability e(x) <= ceiling(x). Then the mean of q(x) / ceiling(x) is

    sum_x e(x) * q(x) / ceiling(x)  <=  sum_x q(x)  <=  1

so the mean of the ratio is at most 1 too. Each rival's evidence thus starts at 1, is never negative
and is not expected to grow: it is a supermartingale, and so is the mean of them all. By Ville's
inequality, the chance that it ever reaches 1 / alpha is at most alpha. The proof also holds if x is
a group of tokens, whose ceiling is the sum of theirs.
"""

import numpy as np

from minidecode.step import Array, softmax

ROUNDING = 0.05  # the typical error in a logit that is computed in bfloat16
TINY = 1e-30  # in place of a ceiling of 0. Raising a ceiling keeps the proof true.


def ceiling(claimed: Array, logits: Array, rounding: float) -> Array:
    """The most probability that a correct engine may give each token.

    `claimed` is p (V,), and `logits` are the scores before the temperature and the cuts.

    >>> ceiling(np.array([1.0, 0.0, 0.0]), np.array([2.0, 1.95, 0.0]), 0.05).round(3)
    array([1.001, 0.368, 0.   ])
    """
    # A float's error grows with its size, and GPT-2's logits are near -100.
    error, kept = rounding * float(np.clip(abs(logits.max()) / 32, 1, 8)), claimed > 0

    def in_place_of(token: np.intp, width: float) -> Array:
        """That token's probability, fading as the logits get further from its own."""
        distance = np.minimum(abs(logits - logits[token]) / width, 60)
        return claimed[token] * np.exp(-distance) * (logits > -np.inf)

    # Rounding can swap close logits. That matters at a cut, and at the top if it is very sharp.
    near_top = in_place_of(claimed.argmax(), 2 * error)
    near_cut = 0 if kept.all() else in_place_of(np.where(kept, logits, np.inf).argmin(), error)
    most = np.where(kept, np.maximum(claimed, near_top), near_cut)
    # Every token may also gain a little, even far below a cut: 0.1% in all, by default.
    return most + error / 100 * (claimed + softmax(logits)) + TINY


def log_ratio(rival: Array, ceilings: Array | float) -> Array:
    """The log of what a token multiplies a rival's evidence by.

    Without the 0.01, one stray token that the rival rules out would end its evidence for good.
    """
    return np.log(0.99 * rival / ceilings + 0.01)
