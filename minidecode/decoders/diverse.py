"""Diverse beam search (Vijayakumar et al. 2018): several small beams that avoid each other.

The results of one wide beam often differ in a word or two. So split it into groups, which take
turns at each position. The first is plain beam search. For each later group,

    score of a token = its log-probability - penalty * (how many earlier beams have just picked it)
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from minidecode.decoders.beam import beam_search, how_it_ranks, why_it_drops
from minidecode.decoders.candidates import best_first
from minidecode.decoders.hypothesis import (
    Adjust,
    Hypothesis,
    Record,
    Stopping,
    require_positive,
    unchanged,
)
from minidecode.decoders.methods import MAX_BEAMS, DecoderMethod, Settings
from minidecode.filters import frequency_penalty
from minidecode.settings import Number, Setting
from minidecode.step import Array, Step, Tokens


def diverse_beam_search(
    step: Step,
    prompt: Tokens,
    stopping: Stopping,
    width: int,
    groups: int,
    penalty: float,
    adjust: Adjust = unchanged,
    length_penalty: float = 0.0,
    early_stopping: bool | str = "never",
) -> Iterator[Record]:
    """`groups` beam searches, each `width` wide. The answer is all of theirs, best first."""
    require_positive(groups=groups)
    require_penalty(groups, penalty)
    picked: list[int] = []  # the tokens that earlier groups took at this position
    rows: dict[Tokens, Array] = {}  # the logits of every group's beams, from one call of the step

    def look_up(prefixes: Sequence[Tokens]) -> Array:
        return np.stack([rows[prefix] for prefix in prefixes])

    def avoid(logits: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        return frequency_penalty(adjust(logits, hypotheses), picked, penalty)

    searches = [
        beam_search(look_up, prompt, stopping, width, avoid, length_penalty, early_stopping)
        for _ in range(groups)
    ]
    latest: dict[int, Record] = {}  # each group's last record
    live = [Hypothesis(prompt)]
    while live:
        prefixes = list(dict.fromkeys(hypothesis.prefix for hypothesis in live))
        rows = dict(zip(prefixes, step(prefixes)))
        picked, records = [], []
        for group, search in enumerate(searches):
            if record := next(search, None):
                picked += [child.token for child in record.children]
                latest[group] = record
                records.append(record)
        live = [hypothesis for record in records for hypothesis in record.live]
        yield Record(
            parents=[parent for record in records for parent in record.parents],
            logits=np.concatenate([record.logits for record in records]),
            children=[child for record in records for child in record.children],
            live=live,
            finished=best_first([h for record in latest.values() for h in record.finished]),
        )


def require_penalty(groups: int, penalty: float) -> None:
    if groups > 1 and not penalty > 0:
        raise ValueError("diversity_penalty must be above 0, or every group finds the same outputs")


def check(settings: Settings) -> None:
    if "num_beams" not in settings.changed:
        raise ValueError("num_beam_groups would be ignored without num_beams")
    if settings["num_beams"] % settings["num_beam_groups"]:
        raise ValueError("num_beams must be a multiple of num_beam_groups")
    require_penalty(settings["num_beam_groups"], _penalty(settings))


def _penalty(settings: Settings) -> float:
    return 1.0 if settings["diversity_penalty"] is None else settings["diversity_penalty"]


METHODS = [
    DecoderMethod(
        title="Diverse beam search",
        settings=[
            Setting(
                "num_beam_groups",
                1,
                Number(1, MAX_BEAMS, whole=True),
                "Split the beams into this many groups, which avoid each other's tokens.",
            ),
            Setting(
                "diversity_penalty",
                None,
                Number(),
                "What it costs to pick the same token as an earlier group. 1 by default.",
            ),
        ],
        check=check,
        build=lambda settings, rng: partial(
            diverse_beam_search,
            width=settings["num_beams"] // settings["num_beam_groups"],
            groups=settings["num_beam_groups"],
            penalty=_penalty(settings),
            length_penalty=settings["length_penalty"],
            early_stopping=settings["early_stopping"],
        ),
        samples=False,
        width=lambda settings: settings["num_beams"],
        replaces="num_beams",
        how_it_ranks=lambda settings: (
            f"Each group keeps its own best, and a token loses {_penalty(settings):g} for each "
            f"beam of an earlier group that has just picked it. {how_it_ranks(settings)}"
        ),
        why_it_drops=lambda settings: f"Each group stops by itself. {why_it_drops(settings)}",
    )
]
