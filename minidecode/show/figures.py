"""Figures for slides and reports. A notebook shows them; elsewhere, call `.savefig(path)`."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from minidecode.comparing import Comparison
from minidecode.decoders.hypothesis import Completion
from minidecode.filters import Filter
from minidecode.generation.healing import heal
from minidecode.loading.codec import Prompt
from minidecode.model import Model
from minidecode.models.rnn.network import RNN
from minidecode.show.frames import largest, on_host
from minidecode.show.labels import Labels, Vocabulary, readable
from minidecode.step import Array, Tokens, checked, softmax

try:
    from matplotlib import pyplot
    from matplotlib.figure import Figure
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('figures need matplotlib: pip install ".[plot]"') from error

if TYPE_CHECKING:
    from minidecode.testing import AuditReport, Report

BLUE, GREY, RED = "#14457f", "#c3cad4", "#b3261e"
MOST_LABELS = 60  # more tokens than this along an axis are too small to read


def filtering(
    logits: Array, filters: Mapping[str, Filter], model: Vocabulary, top: int = 15
) -> Figure:
    """The `top` likeliest tokens of one row of logits (V,), before and after each filter alone."""
    if logits.ndim != 1 or not filters or not 0 < top <= MOST_LABELS:
        raise ValueError(f"give one row of logits, some filters, and a top from 1 to {MOST_LABELS}")
    before = on_host(softmax(checked(logits)))
    tokens = largest(before, top)
    figure, panels = _figure(1, len(filters), 1.2 + 2.8 * len(filters), 1.4 + len(tokens) / 4.5)
    for panel, (name, apply) in zip(panels, filters.items()):
        scores = on_host(checked(apply(logits)))
        kept, rows = scores > -np.inf, np.arange(len(tokens))
        old = panel.barh(rows - 0.2, before[tokens], 0.4, color=GREY)
        new = panel.barh(rows + 0.2, softmax(scores)[tokens], 0.4, color=BLUE)
        cut = rows[~kept[tokens]]
        [marks] = panel.plot(0 * cut, cut + 0.2, "x", color=RED, clip_on=False, in_layout=False)
        panel.set_title(f"{name}\nkeeps {kept.sum():,} of {len(kept):,}", parse_math=False)
        panel.set_xlabel("probability")
    panels[0].set_yticks(rows, _names(model, tokens), parse_math=False)
    panels[0].invert_yaxis()
    figure.legend(
        [old, new, marks], ["before", "after", "removed"], loc="outside lower center", ncols=3
    )
    return figure


def token_probabilities(outputs: Mapping[str, Completion], model: Vocabulary) -> Figure:
    """The model's probability for each token of each named output."""
    if not outputs:
        raise ValueError("there are no outputs to draw")
    longest = max(len(output.tokens) for output in outputs.values())
    size = 2.5 + min(longest, MOST_LABELS) / 5, 0.3 + 2 * len(outputs)
    figure, panels = _figure(len(outputs), 1, *size, sharex=False)
    for panel, (name, output) in zip(panels, outputs.items()):
        places = range(len(output.tokens))
        panel.bar(places, np.exp(output.token_logprobs), color=BLUE)
        if longest <= MOST_LABELS:
            panel.set_xticks(places, _names(model, output.tokens), rotation=90, parse_math=False)
        panel.set(xlim=(-0.6, longest - 0.4), ylim=(0, 1), ylabel="probability")
        panel.set_title(f"{name} (logprob {output.logprob:.1f})", loc="left", parse_math=False)
    return figure


def likelihood_and_diversity(comparison: Comparison) -> Figure:
    """A point for each method, with its 95% intervals. More of one usually costs the other."""
    figure, [panel] = _figure(1, 1, 7, 4.4 + len(comparison.results) / 9)
    points = []
    for result, marker in zip(comparison.results.values(), cycle("os^Dv<>PX")):
        x, y = result.measures["distinct_2"], result.measures["logprob_per_token"]
        points.append(panel.errorbar(x.value, y.value, y.margin, x.margin, marker, elinewidth=0.8))
    panel.set(xlabel="diversity (distinct-2)", ylabel="likelihood (log-probability a token)")
    legend = figure.legend(points, [""] * len(points), loc="outside lower center", ncols=2)
    for text, name in zip(legend.get_texts(), comparison.results):  # so that $ and _ stay text
        text.set(text=textwrap.fill(readable(name), 40), parse_math=False)
    return figure


def attention(
    model: Model,
    prompt: Prompt,
    output: Completion | None = None,
    *,
    layer: int | None = None,
    heads: Sequence[int] | None = None,
) -> Figure:
    """Where each token looked. The output is one that the model wrote after the prompt.

    For a transformer, a panel for each of the `heads` (by default all) of a `layer` (by default 0).
    For an RNN with attention, where it looked in the prompt as it wrote each token of the output.
    """
    if not isinstance(model.network, RNN):
        return _attention_heads(model, prompt, output, layer or 0, heads)
    if output is None or layer is not None or heads is not None:
        raise ValueError(f"{model.name} is an RNN, so give an output, and no layer or heads")
    prefix = model.codec.prefix(prompt)
    weights = on_host(model.network.attention(prefix + output.tokens))[-len(output.tokens) :]
    source = model.network.source_of(prefix) + model.eos[:1]  # the encoder ends every source so
    rows, columns = (min(count, MOST_LABELS) for count in weights.shape)
    figure, [panel] = _figure(1, 1, 3 + columns / 3.5, 2 + rows / 3.5)
    figure.colorbar(_heat_map(panel, weights, model, output.tokens, source), label="attention")
    panel.set(xlabel="source", ylabel="output")
    return figure


def _attention_heads(
    model: Model, prompt: Prompt, output: Completion | None, layer: int, heads: Sequence[int] | None
) -> Figure:
    if output:  # token healing may have moved the end of the prompt into the output
        prompt = heal(model.codec, prompt, bool(output.healed)).prefix + output.tokens
    trace = model.trace(prompt)
    layers, every_head = map(range, trace.attention.shape[:2])
    heads = every_head if heads is None else heads
    if layer not in layers:
        raise ValueError(f"layer must be from 0 to {layers[-1]}, not {layer!r}")
    if not isinstance(heads, Sequence) or not heads or any(h not in every_head for h in heads):
        raise ValueError(f"heads must be a list of numbers from 0 to {every_head[-1]}")

    columns = math.ceil(math.sqrt(len(heads)))
    rows = math.ceil(len(heads) / columns)
    side = max(2.2, len(trace.tokens) / 6) if len(trace.tokens) <= MOST_LABELS else 4
    size = 2.4 + columns * side, 0.6 + rows * (side + 1.1)
    figure, panels = _figure(rows, columns, *size, sharex=False)
    for panel, head in zip(panels, heads):
        weights = on_host(trace.attention[layer, head])
        image = _heat_map(panel, weights, model, trace.tokens, trace.tokens)
        panel.set_title(f"layer {layer}, head {head}", fontsize="medium")
    for panel in panels[len(heads) :]:
        panel.set_visible(False)
    figure.colorbar(image, ax=panels, label="attention", shrink=1 / math.sqrt(rows))
    figure.supxlabel("the token looked at (key)")
    figure.supylabel("the token that looks (query)")
    return figure


def logit_lens(model: Model, prompt: Prompt, last: int = 8) -> Figure:
    """The token that a transformer would predict after each block, at the `last` positions.

    The darker a cell, the likelier its token. The top row is the model's real prediction.
    """
    if last not in range(1, MOST_LABELS + 1):
        raise ValueError(f"last must be from 1 to {MOST_LABELS}")
    trace = model.trace(prompt)
    tokens, depths = trace.tokens[-last:], range(len(trace.hidden))
    trace = replace(trace, hidden=trace.hidden[:, -last:], logits=trace.logits[-last:])
    best, chances = [], []
    for blocks in depths:
        probabilities = on_host(softmax(trace.logit_lens(blocks)))
        best.append(_names(model, probabilities.argmax(axis=-1).tolist()))
        chances.append(probabilities.max(axis=-1))

    figure, [panel] = _figure(1, 1, 2 + 1.1 * len(tokens), 1.4 + len(depths) / 4.5)
    image = panel.imshow(chances, cmap="Blues", vmin=0, vmax=1, origin="lower", aspect="auto")
    for (row, column), chance in np.ndenumerate(chances):
        style = {"color": "white" if chance > 0.6 else "black", "fontsize": 8, "parse_math": False}
        name = best[row][column]
        short = name if len(name) <= 14 else name[:13] + "…"
        panel.text(column, row, short, ha="center", va="center", **style)
    panel.set_xticks(range(len(tokens)), _names(model, tokens), parse_math=False)
    panel.set_yticks(depths, ["embedding", *depths[1:]])
    panel.set(xlabel="the token read", ylabel="blocks run")
    figure.colorbar(image, label="probability of the predicted next token", aspect=40)
    return figure


def _heat_map(panel: Any, weights: Array, model: Model, rows: Tokens, columns: Tokens) -> Any:
    image = panel.imshow(weights, cmap="Blues", vmin=0, vmax=1)
    if max(len(rows), len(columns)) <= MOST_LABELS:
        panel.set_xticks(range(len(columns)), _names(model, columns), rotation=90, parse_math=False)
        panel.set_yticks(range(len(rows)), _names(model, rows), parse_math=False)
    return image


def counts(report: Report, top: int = 12) -> Figure:
    """Observed against expected counts: the `top` likeliest outcomes, and as many failures.

    The right panel stretches each band to the same width, so that a narrow one can be read too.
    """
    if not 0 < top <= MOST_LABELS:
        raise ValueError(f"top must be from 1 to {MOST_LABELS}")
    events = list(report.events[:top])
    events += [event for event in report.failures if event not in events][:top]
    expected, observed, low, high = np.array(
        [(e.expected, e.observed, e.low, e.high) for e in events]
    ).T
    room = np.where(observed > expected, high - expected, expected - low)
    stretched = np.clip((observed - expected) / np.maximum(room, 1e-9), -3, 3)
    rows, passed = np.arange(len(events)), np.array([event.passed for event in events])

    figure, (left, right) = _figure(1, 2, 10, 1.8 + len(events) / 4, sharex=False)
    views = [(left, low, high, expected, observed), (right, -1, 1, 0 * rows, stretched)]
    for panel, start, end, middle, seen in views:
        panel.use_sticky_edges = False
        handles = [
            panel.barh(rows, end - start, left=start, color=GREY),
            *panel.plot(middle, rows, "k|", markersize=11),
            *panel.plot(seen[passed], rows[passed], "o", color=BLUE, markersize=4),
            *panel.plot(seen[~passed], rows[~passed], "X", color=RED, markersize=8),
        ]
    left.set_yticks(rows, [event.name for event in events], parse_math=False)
    left.invert_yaxis()
    left.set_xlabel(f"count in {report.draws:,} draws")
    right.set_xticks([-3, -1, 0, 1, 3], ["far below", "low", "expected", "high", "far above"])
    figure.legend(
        handles, ["allowed", "expected", "observed", "failed"], loc="outside lower center", ncols=4
    )
    return figure


def evidence(report: AuditReport) -> Figure:
    """An audit's evidence against the claim after each token, and the level at which it fails."""
    powers_of_ten = np.concatenate([[0], report.log_evidence]) / np.log(10)
    level = -np.log10(report.alpha)
    figure, [panel] = _figure(1, 1, 7, 3.8)
    panel.plot(powers_of_ten, color=BLUE, label="evidence")
    panel.axhline(level, color=RED, linestyle="--", label="1 / alpha: the audit fails")
    if not report.passed:
        label = f"certain after {report.tokens:,} tokens"
        panel.plot(report.tokens, powers_of_ten[report.tokens], "X", color=RED, label=label)
    title = f"Claim: {report.claim}\n{report.finding or 'passed'}"
    panel.set_title(title, loc="left", wrap=True, parse_math=False)
    panel.set(xlabel="tokens read", ylabel="evidence against the claim (log10)")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _figure(
    rows: int, columns: int, width: float, height: float, sharex: bool = True
) -> tuple[Figure, Any]:
    figure = pyplot.figure(figsize=(width, height), layout="constrained")
    pyplot.close(figure)  # or pyplot would keep it for ever, and a notebook would show it twice
    panels = figure.subplots(rows, columns, sharex=sharex, sharey=True, squeeze=False).ravel()
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _names(model: Vocabulary, tokens: Sequence[int]) -> list[str]:
    return list(map(Labels(model).token, tokens))
