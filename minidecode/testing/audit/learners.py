"""Rivals for faults that are on no list. They learn from earlier tokens, and never from this one.

Each `ratio` returns q(x) / ceiling(x) for the token that was drawn, and only then learns from it.
An average of that with the constant 1 will do as well, since its mean is still at most 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from minidecode.step import Array, Tokens
from minidecode.testing.audit.cells import Cells


@dataclass(frozen=True)
class Position:
    prefix: Tokens
    token: int  # the one that was drawn
    ceilings: Array  # (V,)
    cells: Cells  # ranked
    suspected: Array | None  # the suspect model's probabilities (V,), under the claimed settings


class Learner(Protocol):
    def ratio(self, position: Position) -> float: ...

    def finding(self) -> str: ...


class Bands:
    """Put the tokens into bands, and favour each band by as much as it has been drawn too often.

    `split(position)` gives the total ceiling of each band, and the band of the token.
    """

    def __init__(
        self,
        size: int,
        split: Callable[[Position], tuple[Array, int]],
        name: Callable[[int], str],
    ) -> None:
        self.split, self.name = split, name
        self.observed, self.expected = np.zeros(size), np.zeros(size)

    def ratio(self, position: Position) -> float:
        ceilings, band = self.split(position)
        weights = (self.observed + 2) / (self.expected + 2)  # the 2 keeps early weights near 1
        ratio = weights[band] / (weights @ ceilings)  # q is weights * ceilings, normalised
        self.observed[band] += 1
        self.expected += ceilings / ceilings.sum()
        return float(ratio)

    def finding(self) -> str:
        """The band whose count is furthest off, by its Poisson deviance."""
        observed, expected = self.observed, self.expected + 1e-30
        band = int((observed * np.log(observed / expected + 1e-30) - observed + expected).argmax())
        return (
            f"{self.name(band)} came {observed[band]:,.0f} times, where the claim expects "
            f"{expected[band]:,.1f}"
        )


class Repeats:
    """Expect the same prefix to lead to the same token again, as it does if a seed is reused."""

    MAX_PREFIXES = 20_000

    def __init__(self) -> None:
        self.next_token: dict[int, int] = {}  # by the hash of the prefix

    def ratio(self, position: Position) -> float:
        key, token = hash(position.prefix), position.token
        earlier = self.next_token.get(key)
        if earlier is not None or len(self.next_token) < self.MAX_PREFIXES:
            self.next_token[key] = token
        if earlier is None:
            return 1.0
        # At most half of q goes to the repeat, so that a different token does not cost too much. A
        # very unlikely token gets less: if it comes again, the claim is wrong in some other way.
        most = float(position.ceilings[earlier])
        share = min(0.5, 20 * most)
        return 1 - share + (share / most if token == earlier else 0)

    def finding(self) -> str:
        return (
            "a repeated prompt gets the same tokens again, as if one seed were reused, or a reply "
            "were cached or listed twice"
        )


class Impossible:
    """Keep a little probability for every token, so that one that cannot come fails at once."""

    def __init__(self) -> None:
        self.rarest = (math.inf, -1)  # a ceiling, and its token

    def ratio(self, position: Position) -> float:
        ceilings, token = position.ceilings, position.token
        self.rarest = min(self.rarest, (float(ceilings[token]), token))
        return 0.9999 + 0.0001 / len(ceilings) / float(ceilings[token])

    def finding(self) -> str:
        return f"tokens came that the claim all but rules out, such as id {self.rarest[1]}"


class Suspect:
    """Another model that the user names, with the claimed settings. It keeps no state."""

    def ratio(self, position: Position) -> float:
        assert position.suspected is not None
        return float(position.suspected[position.token]) / float(position.ceilings[position.token])

    def finding(self) -> str:
        return "the suspect model fits far better"


def learners(vocab_size: int, has_suspect: bool) -> list[Learner]:
    by_id = [_by_id(vocab_size, parts) for parts in (2, 8, 32, vocab_size) if parts <= vocab_size]
    found: list[Learner] = [*by_id, _by_rank(), _by_probability(), _by_context()]
    found += [Repeats(), Impossible()]
    if has_suspect:
        found.append(Suspect())
    return found


def _by_id(vocab_size: int, parts: int) -> Bands:
    """For a lost range of ids, or a token that is banned or biased."""
    edges = np.arange(parts + 1) * vocab_size // parts

    def split(position: Position) -> tuple[Array, int]:
        if parts == vocab_size:
            return position.ceilings, position.token
        band = int(edges.searchsorted(position.token, side="right")) - 1
        return np.add.reduceat(position.ceilings, edges[:-1]), band

    def name(band: int) -> str:
        first, last = edges[band], edges[band + 1] - 1
        return f"id {first}" if first == last else f"ids {first:,} to {last:,}"

    return Bands(parts, split, name)


def _by_rank() -> Bands:
    """For a cut or a tilt of any shape."""
    edges = [1, 2, 3, 5, 10, 30, 100, 1000]
    names = ["the likeliest token", "the second likeliest token"]
    names += [f"tokens of rank {a} to {b - 1}" for a, b in pairwise(edges[2:])]
    names.append(f"tokens of rank {edges[-1]:,} or more")

    def band(cells: Cells) -> Array:
        return np.digitize(cells.counts.cumsum() - cells.counts + 1, edges[1:])

    return Bands(len(names), _split_cells(band, len(names)), names.__getitem__)


def _by_probability() -> Bands:
    """For tokens that the claim cuts or finds very rare, and for a model that is worse."""
    edges = [0.99, 0.9, 0.5, 0.1, 0.01, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7]
    spans = [
        f"over {edges[0]}",
        *(f"{b:g} to {a:g}" for a, b in pairwise(edges)),
        "next to nothing",
    ]

    def band(cells: Cells) -> Array:
        return np.digitize(cells.claimed / np.maximum(cells.counts, 1), edges)

    return Bands(
        len(spans), _split_cells(band, len(spans)), lambda i: f"tokens of probability {spans[i]}"
    )


def _by_context() -> Bands:
    """For any way of avoiding repetition, and for another model, which copies more or less."""
    names = ["tokens that are new to the text", "tokens that came earlier in the text"]
    names += [f"tokens that repeat a {n}-gram" for n in (2, 3, 4)]

    def split(position: Position) -> tuple[Array, int]:
        prefix = np.array(position.prefix, dtype=np.intp)
        band = np.zeros(len(position.ceilings), dtype=np.int8)
        places = np.arange(len(prefix))  # those that follow the same n - 1 tokens as we do now
        for n in range(1, min(len(names), len(prefix) + 1)):
            band[prefix[places]] = n
            places = places[places >= n]
            places = places[prefix[places - n] == prefix[-n]]
        seen = np.unique(prefix)  # every other token is in band 0
        totals = np.bincount(band[seen], position.ceilings[seen], len(names)).astype(float)
        totals[0] = position.ceilings.sum(where=band == 0)
        return totals, int(band[position.token])

    return Bands(len(names), split, names.__getitem__)


def _split_cells(
    band_of: Callable[[Cells], Array], size: int
) -> Callable[[Position], tuple[Array, int]]:
    def split(position: Position) -> tuple[Array, int]:
        cells, bands = position.cells, band_of(position.cells)
        return np.bincount(bands, cells.ceilings, size), int(bands[cells.drawn][0])

    return split
