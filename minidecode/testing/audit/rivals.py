"""Rivals that are the claim with other settings, and the search for the one that fits best."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from minidecode import filters
from minidecode.step import Array
from minidecode.testing.audit import cells
from minidecode.testing.audit.cells import Cells
from minidecode.testing.audit.evidence import TINY, log_ratio

ORDER = ("temperature", "top_k", "top_p", "min_p")  # as in `generate`
LLAMA_CPP_ORDER = ("top_k", "top_p", "min_p", "temperature")
VLLM_ORDER = ("temperature", "min_p", "top_k", "top_p")
CUTS = ORDER[1:]
OFF = {"repetition_penalty": 1.0, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
USUAL_VALUES: dict[str, Sequence[Any]] = {
    "repetition_penalty": (1.0, 1.02, 1.05, 1.1, 1.15, 1.2, 1.3, 1.5, 2.0),
    "temperature": (
        *(n / 10 for n in (0, 1, 2, 3, 4, 5, 13, 14, 15, 17, 20, 25, 30)),
        *(n / 100 for n in range(60, 125, 5)),
    ),
    "top_k": (0, 2, 3, 4, 5, 8, 10, 15, 20, 25, 30, 40, 50, 64, 100, 200, 500, 1000),
    "top_p": (1.0, 0.99, 0.98, 0.95, 0.92, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6, 0.5, 0.3),
    "min_p": (0.0, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3),
    "order": (ORDER, LLAMA_CPP_ORDER, VLLM_ORDER),
    "extras": (False,),
}
COST_OF_A_CHANGE = 4.0  # in log evidence: a fit must gain this much for each setting it changes


class Sampler(NamedTuple):
    """The settings that rivals vary. A temperature of 0 is greedy decoding."""

    repetition_penalty: float = 1.0
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    order: tuple[str, ...] = ORDER
    extras: bool = False  # whether the claim's other settings and the user's filters apply too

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
    nearby = [round(claim.temperature * n / 100, 3) for n in (90, 94, 97, 103, 106, 110)]
    rivals = [*_neighbours(claim), *(claim._replace(temperature=t) for t in nearby), Sampler()]
    return [rival for rival in dict.fromkeys(rivals) if rival != claim]


def _neighbours(sampler: Sampler, names: Iterable[str] = USUAL_VALUES) -> list[Sampler]:
    return [sampler._replace(**{name: value}) for name in names for value in USUAL_VALUES[name]]


class Positions:
    """Some positions of the outputs, at which to compare samplers with the claim."""

    def __init__(self, summary: Cells, claim: Sampler) -> None:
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

    def log_ratios(self, sampler: Sampler) -> tuple[Array, float]:
        """One for each token that was drawn; and their expected sum, were the sampler right."""
        probs, here = self.probabilities(sampler)
        for_each_cell = log_ratio(probs, np.maximum(here.ceilings, TINY))
        return for_each_cell[here.drawn], float((probs * for_each_cell).sum())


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


def best_fit(summary: Cells, claim: Sampler) -> tuple[Sampler, float]:
    """The sampler with the most log evidence, less the cost of its changes; and that score."""
    positions = Positions(summary, claim)

    @cache
    def score(sampler: Sampler) -> float:
        changes = [name for name in claim._fields if getattr(sampler, name) != getattr(claim, name)]
        # An engine that keeps every value, in its own order, is likelier than one that drops any.
        cost = 0 if changes == ["order"] else COST_OF_A_CHANGE * len(changes)
        return float(positions.log_ratios(sampler)[0].sum()) - cost

    # A cut moves when the temperature does, so changing one thing at a time can get stuck. So also
    # start from several temperatures, applied first or last, and fit the cuts to each.
    fits = [_hill_climb(claim, score, USUAL_VALUES)]
    for temperature, order in product((0.6, 0.8, 1.0, 1.5), (ORDER, LLAMA_CPP_ORDER)):
        fits.append(_hill_climb(Sampler(temperature=temperature, order=order), score, CUTS))
    best = _hill_climb(max(fits, key=score), score, USUAL_VALUES)
    return best, score(best)


def _hill_climb(best: Sampler, score: Callable[[Sampler], float], names: Iterable[str]) -> Sampler:
    """Make the best single change to these settings, until none helps."""
    while (better := max([best, *_neighbours(best, names)], key=score)) != best:
        best = better
    return best
