"""What `choices` adds to a replay. decoders/choices.py compares the answers before decoding."""

from collections.abc import Callable, Mapping

import numpy as np

from minidecode.show.frames import Frame, probability
from minidecode.show.labels import isolated, readable
from minidecode.show.results import MAX_RIVALS
from minidecode.step import Tokens, softmax

WHOLE = "whole answer"  # the name of a column


def rule(samples: bool) -> str:
    comparison = (
        "The choices are compared whole: each by the log-probability of all its tokens and of "
        "ending there, with any penalty or adjustment."
    )
    return f"{comparison} {'Each is drawn by its share.' if samples else 'The highest wins.'}"


def choices_frame(
    scores: Mapping[Tokens, tuple[float, float]],
    text_of: Callable[[Tokens], str],
    offered: int,
    samples: bool,
) -> Frame:
    """`scores` are the log's. Fewer than were `offered` may have been scored to their end."""
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    shares = softmax(np.array([scores[tokens][1] for tokens in ranked]))
    rows: list[list[str]] = []
    for tokens, share in list(zip(ranked, shares))[:MAX_RIVALS]:
        cells = [isolated(readable(text_of(tokens))), f"{scores[tokens][0]:.2f}"]
        if samples:
            cells += [probability(share), "✕ removed" if scores[tokens][1] == -np.inf else ""]
        else:
            cells += ["" if rows else "✓ best"]
        rows.append(cells)
    notes = [rule(samples)]
    if len(ranked) > MAX_RIVALS:
        notes.append(f"These are the best {MAX_RIVALS} of {len(ranked):,}.")
    if offered > len(ranked):
        notes.append(f"{offered - len(ranked):,} more fell below the best before their end.")
    columns = ["output", WHOLE, "p final", ""] if samples else ["output", WHOLE, ""]
    return Frame("The choices", columns, rows, notes)
