"""Rivals that are the claim with other settings, and the search for the one that fits best."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import permutations
from typing import Any

import numpy as np

from minidecode import filters
from minidecode.step import Array
from minidecode.testing.audit import cells
from minidecode.testing.audit.cells import Cells
from minidecode.testing.audit.evidence import log_ratio

ORDER = ("temperature", "top_k", "top_p", "min_p")  # as in `generate`
CUTS = ORDER[1:]
OFF = {"repetition_penalty": 1.0, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
USUAL_VALUES: dict[str, Sequence[float]] = {
    "repetition_penalty": (1.0, 1.02, 1.05, 1.1, 1.15, 1.2, 1.3, 1.5, 2.0),
    "temperature": (
        *(n / 10 for n in (0, 1, 2, 3, 4, 5, 13, 14, 15, 17, 20, 25, 30)),
        *(n / 100 for n in range(60, 125, 5)),
    ),
    "top_k": (0, 2, 3, 4, 5, 8, 10, 15, 20, 25, 30, 40, 50, 64, 100, 200, 500, 1000),
    "top_p": (1.0, 0.99, 0.98, 0.95, 0.92, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6, 0.5, 0.3),
    "min_p": (0.0, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3),
}
COST_OF_A_CHANGE = 4.0  # in log evidence: a fit must gain this much for each setting it changes


@dataclass(frozen=True)
class Sampler:
    """The settings that rivals vary. A temperature of 0 is greedy decoding."""

    repetition_penalty: float = 1.0
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    order: tuple[str, ...] = ORDER
    extras: bool = False  # whether the claim's other settings and the user's filters apply too

    def replace(self, **changes: Any) -> "Sampler":
        return replace(self, **changes)

    @property
    def active(self) -> tuple[str, ...]:
        """The filters that are on, in the order that they apply."""
        return tuple(name for name in self.order if getattr(self, name) != OFF[name])

    @property
    def reordered(self) -> bool:
        return self.temperature > 0 and list(self.active) != sorted(self.active, key=ORDER.index)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that are on, under `generate`'s names."""
        names = ["repetition_penalty", *(self.active if self.temperature else ["temperature"])]
        return {name: getattr(self, name) for name in names if getattr(self, name) != OFF[name]}


def listed_rivals(claim: Sampler) -> list[Sampler]:
    """The claim with any one thing changed, and plain sampling."""
    slightly_off = [_off_by(claim, sign * error) for error in (0.03, 0.06, 0.1) for sign in (-1, 1)]
    rivals = [*_neighbours(claim), *slightly_off, Sampler()]
    return [rival for rival in dict.fromkeys(rivals) if rival != claim]


def weight(rival: Sampler, claim: Sampler) -> float:
    """A rival with more weight needs less evidence. So favour the faults that are slow to show."""
    if rival in (_off_by(claim, -0.1), _off_by(claim, 0.1)):
        return 40
    # The top-k that llama.cpp and transformers apply unless they are told not to.
    return 15 if rival in (claim.replace(top_k=40), claim.replace(top_k=50)) else 1


def _off_by(claim: Sampler, error: float) -> Sampler:
    return claim.replace(temperature=round(claim.temperature * (1 + error), 3))


def _neighbours(sampler: Sampler, names: Sequence[str] = tuple(OFF)) -> Iterator[Sampler]:
    for name in names:
        yield from (sampler.replace(**{name: value}) for value in USUAL_VALUES[name])
    if "temperature" in names:
        inactive = tuple(name for name in sampler.order if name not in sampler.active)
        others = [order for order in permutations(sampler.active) if order != sampler.active]
        yield from (sampler.replace(order=order + inactive) for order in others)
        yield sampler.replace(extras=False)


class Positions:
    """Some positions of the outputs, at which to compare samplers with the claim."""

    def __init__(self, summary: Cells, claim: Sampler) -> None:
        self.claim = claim
        self.ranked = cache(partial(cells.ranked, summary))
        self.claim_without_extras = cache(lambda penalty: _filtered(self.ranked(penalty), claim))

    def probabilities(self, sampler: Sampler) -> tuple[Array, Cells]:
        """The sampler's probability for each cell (positions, cells), and those cells."""
        here = self.ranked(sampler.repetition_penalty)
        probs = _filtered(here, sampler)
        if not sampler.extras:
            return probs, here
        # A user's filter cannot run on cells. So assume that it scales each cell by as much as it
        # does in the claim, and that it leaves alone the cells that the claim's cuts remove.
        without = self.claim_without_extras(sampler.repetition_penalty)
        scaled = probs * here.claimed / np.maximum(without, 1e-20)
        probs = np.where(without > 1e-20, scaled, probs + here.claimed)
        return probs / np.maximum(probs.sum(axis=-1, keepdims=True), 1e-30), here

    def log_ratios(self, sampler: Sampler, blur: bool = False) -> Array:
        """For the token that was drawn at each position."""
        probs, here = self.probabilities(sampler)
        probs = cells.blurred(probs, here) if blur else probs
        return log_ratio(probs[here.drawn].astype(float), here.ceilings[here.drawn])


def _filtered(ranked: Cells, sampler: Sampler) -> Array:
    logits, counts = ranked.logits, ranked.counts
    for name in sampler.active:
        if name == "temperature" and sampler.temperature:
            logits = filters.temperature(logits, sampler.temperature)
        elif name == "min_p":
            logits = filters.min_p(logits, sampler.min_p)
        elif name == "top_p":
            counts = cells.top_p(logits, counts, sampler.top_p)
        else:
            counts = cells.top_k(counts, sampler.top_k if name == "top_k" else 1)
    return cells.probabilities(logits, counts)


def best_fit(positions: Positions) -> tuple[Sampler, float]:
    """The sampler with the most log evidence, less the cost of its changes; and that score."""
    claim = positions.claim

    @cache
    def score(sampler: Sampler, blur: bool = False) -> float:
        changes = sum(getattr(sampler, name) != getattr(claim, name) for name in vars(claim))
        return float(positions.log_ratios(sampler, blur).sum()) - COST_OF_A_CHANGE * changes

    best = _hill_climb(max([claim, Sampler()], key=score), score, tuple(OFF))
    # A cut moves when the temperature does, so changing one thing at a time can get stuck. Start
    # again from nearby temperatures, applied first or last, and fit the cuts to each.
    middle = best.temperature + 0.1  # a cut that was missed makes the temperature look too low
    nearby = sorted(USUAL_VALUES["temperature"], key=lambda t: abs(t - middle))[:7]
    uncut = best.replace(**{name: OFF[name] for name in CUTS})
    starts = [
        uncut.replace(temperature=t, order=order)
        for t in nearby
        for order in (ORDER, (*CUTS, "temperature"))
    ]
    best = max([best, *(_hill_climb(start, score, CUTS) for start in starts)], key=score)
    best = _hill_climb(best, score, tuple(OFF))

    # In low precision a cut looks wider than it is: top-k 50 can pass for top-k 64.
    def in_either_precision(sampler: Sampler) -> float:
        return max(score(sampler), score(sampler, blur=True))

    best = _hill_climb(best, in_either_precision, CUTS)
    return best, in_either_precision(best)


def _hill_climb(
    sampler: Sampler, score: Callable[[Sampler], float], names: Sequence[str]
) -> Sampler:
    """Make the best single change to these settings, until none helps."""
    while (better := max([sampler, *_neighbours(sampler, names)], key=score)) != sampler:
        sampler = better
    return sampler
