"""Figures for slides and reports. A notebook shows them; elsewhere, call `.savefig(path)`."""

from minidecode.show.figures.checks import counts, evidence
from minidecode.show.figures.decoding import (
    filtering,
    likelihood_and_diversity,
    token_probabilities,
)
from minidecode.show.figures.inside import attention, logit_lens

__all__ = [
    "attention",
    "counts",
    "evidence",
    "filtering",
    "likelihood_and_diversity",
    "logit_lens",
    "token_probabilities",
]
