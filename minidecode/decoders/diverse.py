"""Diverse beam search (Vijayakumar et al. 2018): several small beams that avoid each other.

The groups take turns at each position. A group's score for a token drops by `penalty` for each
earlier group's beam that has just picked it. The first group is plain beam search.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from minidecode.decoders.beam import beam_search, best_first
from minidecode.decoders.hypothesis import Adjust, Hypothesis, Record, Stopping, unchanged
from minidecode.decoders.together import together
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
    picked: list[int] = []  # the tokens that earlier groups took at this position

    def avoid(scores: Array, hypotheses: Sequence[Hypothesis]) -> Array:
        return frequency_penalty(adjust(scores, hypotheses), picked, penalty)

    def group(step: Step) -> Iterator[Record]:
        search = beam_search(step, prompt, stopping, width, avoid, length_penalty, early_stopping)
        for record in search:
            picked.extend(h.token for h in record.children)
            yield record

    latest: dict[int, Record] = {}
    for records in together(step, [group] * groups, [prompt] * groups):
        picked.clear()
        latest |= records
        yield Record(
            parents=[h for record in records.values() for h in record.parents],
            logits=np.concatenate([record.logits for record in records.values()]),
            children=[h for record in records.values() for h in record.children],
            live=[h for record in records.values() for h in record.live],
            finished=best_first([h for record in latest.values() for h in record.finished]),
        )
