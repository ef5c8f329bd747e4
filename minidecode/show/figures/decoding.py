"""Figures of decoding: what filters keep, and how likely and how varied the outputs are."""

import textwrap
from collections.abc import Mapping
from itertools import cycle

import numpy as np

from minidecode.comparing import Comparison
from minidecode.decoders.hypothesis import Completion
from minidecode.filters import Filter
from minidecode.show.arguments import require
from minidecode.show.figures.common import (
    BLUE,
    GREY,
    MAX_LABELS,
    RED,
    Figure,
    new_figure,
    token_names,
)
from minidecode.show.frames import largest, on_host
from minidecode.show.labels import Vocabulary, readable
from minidecode.step import Array, checked, softmax


def filtering(
    logits: Array, filters: Mapping[str, Filter], model: Vocabulary, top: int = 15
) -> Figure:
    """The `top` likeliest tokens of one row of logits (V,), before and after each filter alone."""
    if getattr(logits, "ndim", None) != 1:
        raise ValueError("expected one row of logits, such as model.step()([prefix])[0]")
    require(filters, Mapping, "a dict from names to filters")
    if not filters or not 0 < top <= MAX_LABELS:
        raise ValueError(f"give some filters, and a top from 1 to {MAX_LABELS}")
    before = on_host(softmax(checked(logits)))
    tokens = largest(before, top)
    figure, panels = new_figure(1, len(filters), 1.2 + 2.8 * len(filters), 1.4 + len(tokens) / 4.5)
    for panel, (name, apply) in zip(panels, filters.items()):
        scores = on_host(checked(apply(logits)))
        kept, rows = scores > -np.inf, np.arange(len(tokens))
        old = panel.barh(rows - 0.2, before[tokens], 0.4, color=GREY)
        new = panel.barh(rows + 0.2, softmax(scores)[tokens], 0.4, color=BLUE)
        cut = rows[~kept[tokens]]
        [marks] = panel.plot(0 * cut, cut + 0.2, "x", color=RED, clip_on=False, in_layout=False)
        panel.set_title(f"{name}\nkeeps {kept.sum():,} of {len(kept):,}", parse_math=False)
        panel.set_xlabel("probability")
    panels[0].set_yticks(rows, token_names(model, tokens), parse_math=False)
    panels[0].invert_yaxis()
    figure.legend(
        [old, new, marks], ["before", "after", "removed"], loc="outside lower center", ncols=3
    )
    return figure


def token_probabilities(outputs: Mapping[str, Completion], model: Vocabulary) -> Figure:
    """The model's probability for each token of each named output."""
    require(outputs, Mapping, "a dict from names to outputs")
    for output in outputs.values():
        require(output, Completion, "one output for each name, such as model.generate(prompt)[0]")
    if not outputs:
        raise ValueError("there are no outputs to draw")
    longest = max(len(output.tokens) for output in outputs.values())
    size = 2.5 + min(longest, MAX_LABELS) / 5, 0.3 + 2 * len(outputs)
    figure, panels = new_figure(len(outputs), 1, *size, sharex=False)
    for panel, (name, output) in zip(panels, outputs.items()):
        places = range(len(output.tokens))
        panel.bar(places, np.exp(output.token_logprobs), color=BLUE)
        if longest <= MAX_LABELS:
            panel.set_xticks(
                places, token_names(model, output.tokens), rotation=90, parse_math=False
            )
        panel.set(xlim=(-0.6, longest - 0.4), ylim=(0, 1), ylabel="probability")
        panel.set_title(f"{name} (logprob {output.logprob:.1f})", loc="left", parse_math=False)
    return figure


def likelihood_and_diversity(comparison: Comparison) -> Figure:
    """A point for each method, with its 95% intervals. More of one usually costs the other."""
    require(comparison, Comparison, "what minidecode.comparing.compare returns")
    figure, [panel] = new_figure(1, 1, 7, 4.4 + len(comparison.results) / 9)
    points = []
    for result, marker in zip(comparison.results.values(), cycle("os^Dv<>PX")):
        x, y = result.measures["distinct_2"], result.measures["logprob_per_token"]
        points.append(panel.errorbar(x.value, y.value, y.margin, x.margin, marker, elinewidth=0.8))
    panel.set(xlabel="diversity (distinct-2)", ylabel="likelihood (log-probability a token)")
    legend = figure.legend(points, [""] * len(points), loc="outside lower center", ncols=2)
    for text, name in zip(legend.get_texts(), comparison.results):  # so that $ and _ stay text
        text.set(text=textwrap.fill(readable(name), 40), parse_math=False)
    return figure
