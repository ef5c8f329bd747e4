"""How much would a measure change on other prompts of the same kind?

The jackknife (Quenouille 1956, Tukey 1958) finds out from the prompts at hand. Leave one out,
measure again, and do so for each. The more those g values differ, the less sure the measure is:

    standard error = sqrt((g - 1) * the variance of the g values)

For a mean, that is the familiar s / sqrt(g). But it also works for BLEU and distinct-n, which are
not means. The bootstrap would not do here: it repeats prompts, which by itself lowers distinct-n.

The outputs of one prompt resemble each other, so they are left out together.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

Item = TypeVar("Item")
MAX_GROUPS = 40  # with more prompts than this, several are left out at a time


class Estimate(NamedTuple):
    """The 95% interval is value ± margin. A single prompt gives no margin."""

    value: float
    margin: float | None

    def text(self, style: str) -> str:
        """Both numbers in a format such as ".2f"."""
        margin = "" if self.margin is None else f" ±{self.margin:{style}}"
        return f"{self.value:{style}}{margin}"


def jackknife(measure: Callable[[list[Item]], float], by_prompt: Sequence[list[Item]]) -> Estimate:
    """`measure` of the items of all the prompts together, with its margin.

    >>> value, margin = jackknife(np.mean, [[1], [2], [6]])
    >>> value, round(margin, 2)
    (3.0, 6.57)
    """
    value = float(measure([item for items in by_prompt for item in items]))
    groups = min(len(by_prompt), MAX_GROUPS)
    if groups == 1:
        return Estimate(value, None)

    def without(group: int) -> list[Item]:
        return [item for i, items in enumerate(by_prompt) if i % groups != group for item in items]

    values = [measure(without(group)) for group in range(groups)]
    standard_error = math.sqrt((groups - 1) * np.var(values))
    return Estimate(value, student_t(groups - 1) * standard_error)


def student_t(degrees_of_freedom: int) -> float:
    """How many standard errors make a 95% interval: about 2, and more if the data are few.

    With t = sqrt(degrees) * tan(angle), the density of Student's t is proportional to
    cos(angle) ** (degrees - 1). So add that up until it holds 95% of its area.

    >>> [round(student_t(degrees), 2) for degrees in (1, 2, 9, 39)]
    [12.71, 4.3, 2.26, 2.02]
    """
    edges = np.linspace(0, math.pi / 2, 10_001)
    area = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees_of_freedom - 1))
    angle = np.interp(0.95 * area[-1], area, edges[1:])
    return math.sqrt(degrees_of_freedom) * math.tan(angle)
