"""Diverse beam search (Vijayakumar et al. 2018): several small beams that avoid each other.

The results of one wide beam often differ in a word or two. So split it into groups, which take
turns at each position. The first is plain beam search. For each later group,

    score of a token = its log-probability - penalty * (how many earlier beams have just picked it)
"""

from collections.abc import Iterator, Sequence

import numpy as np

from minidecode.decoders.beam import beam_search
from minidecode.decoders.candidates import by_score
from minidecode.decoders.hypothesis import (
    Adjust,
    Hypothesis,
    Record,
    Stopping,
    require_positive,
    unchanged,
)
from minidecode.filters import frequency_penalty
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
    if groups > 1 and not penalty > 0:
        raise ValueError("diversity_penalty must be above 0, or every group finds the same outputs")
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
            finished=by_score([h for record in latest.values() for h in record.finished]),
        )
