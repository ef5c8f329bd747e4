"""Rivals for faults that are on no list. They learn from earlier tokens, and never from this one.

Each `ratio` returns q(x) / ceiling(x) for the token that was drawn, and only then learns from it.
An average of that with the constant 1 will do as well, since its mean is still at most 1.
"""

import numpy as np

from minidecode.step import Array, Tokens


class Bands:
    """Split the ids into equal bands, and favour each by as much as it has been drawn too often."""

    def __init__(self, vocab_size: int, count: int) -> None:
        self.edges = np.arange(count + 1) * vocab_size // count
        self.observed, self.expected = np.zeros(count), np.zeros(count)

    def ratio(self, prefix: Tokens, token: int, ceilings: Array) -> float:
        ceilings = np.add.reduceat(ceilings, self.edges[:-1])  # now one for each band
        band = self.edges.searchsorted(token, side="right") - 1
        weights = (self.observed + 2) / (self.expected + 2)  # the 2 keeps early weights near 1
        ratio = weights[band] / (weights @ ceilings)  # q is weights * ceilings, normalised
        self.observed[band] += 1
        self.expected += ceilings / ceilings.sum()
        # A little of q is spread evenly, so that a token that cannot come fails at once.
        return 0.9999 * float(ratio) + 0.0001 / len(ceilings) / float(ceilings[band])

    def finding(self) -> str:
        """The band whose count is furthest off, by its Poisson deviance."""
        observed, expected = self.observed, self.expected + 1e-30
        band = (observed * np.log(observed / expected + 1e-30) - observed + expected).argmax()
        first, last = self.edges[band], self.edges[band + 1] - 1
        ids = f"id {first}" if first == last else f"ids {first:,} to {last:,}"
        return (
            f"{ids} came {observed[band]:,.0f} times, where the claim expects {expected[band]:,.1f}"
        )


class Repeats:
    """Expect the same prefix to lead to the same token again, as it does if a seed is reused."""

    def __init__(self) -> None:
        self.next_token: dict[int, int] = {}  # by the hash of the prefix

    def ratio(self, prefix: Tokens, token: int, ceilings: Array) -> float:
        earlier = self.next_token.get(hash(prefix))
        self.next_token[hash(prefix)] = token
        if earlier is None:
            return 1.0
        # At most half of q goes to the repeat, so that a different token does not cost too much. A
        # very unlikely token gets less: if it comes again, the claim is wrong in some other way.
        most = float(ceilings[earlier])
        share = min(0.5, 20 * most)
        return 1 - share + (share / most if token == earlier else 0)

    def finding(self) -> str:
        return "a repeated prompt gets the same tokens, as if a seed were reused or a reply cached"
