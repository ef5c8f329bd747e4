"""Figures of what goes on inside a model: attention, and the logit lens."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from minidecode.decoders.hypothesis import Completion
from minidecode.generation.healing import heal
from minidecode.loading.codec import Prompt
from minidecode.model import Model
from minidecode.show.arguments import require
from minidecode.show.figures.common import (
    MAX_LABELS,
    Figure,
    new_figure,
    token_names,
)
from minidecode.show.frames import on_host
from minidecode.step import Array, Tokens, softmax

A_MODEL = "a model from minidecode.load, which has layers to draw"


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
    For T5 or an RNN with attention, where it looked in the prompt as it wrote each token of the
    output. For T5 that is the mean over the `heads` and the `layer`, by default over all of them.
    """
    require(model, Model, A_MODEL)
    if output is not None:
        require(output, Completion, "one output, such as model.generate(prompt)[0]")
    if not (cross_attention := model.checkpoint.cross_attention):
        return _attention_heads(model, prompt, output, layer or 0, heads)
    if output is None:
        raise ValueError(f"{model.name} attends to a source, so give an output")
    prefix = model.codec.prefix(prompt)
    weights = on_host(cross_attention(prefix + output.tokens))
    if weights.ndim == 4:
        heads = _checked_heads(weights, layer or 0, heads)
        weights = weights if layer is None else weights[[layer]]
        weights = weights[:, list(heads)].mean(axis=(0, 1))
    elif layer is not None or heads is not None:
        raise ValueError(f"{model.name} has no layers or heads to choose from")
    weights = weights[-len(output.tokens) :]
    source = prefix[: prefix.index(model.bos[0])] + model.eos[:1]  # an RNN's encoder adds this EOS
    source = source[: weights.shape[1]]
    rows, columns = (min(count, MAX_LABELS) for count in weights.shape)
    figure, [panel] = new_figure(1, 1, 3 + columns / 3.5, 2 + rows / 3.5)
    figure.colorbar(_heat_map(panel, weights, model, output.tokens, source), label="attention")
    panel.set(xlabel="source", ylabel="output")
    return figure


def _attention_heads(
    model: Model, prompt: Prompt, output: Completion | None, layer: int, heads: Sequence[int] | None
) -> Figure:
    if output:  # token healing may have moved the end of the prompt into the output
        prompt = heal(model.codec, prompt, bool(output.healed)).prefix + output.tokens
    trace = model.trace(prompt)
    heads = _checked_heads(trace.attention, layer, heads)
    columns = math.ceil(math.sqrt(len(heads)))
    rows = math.ceil(len(heads) / columns)
    side = max(2.2, len(trace.tokens) / 6) if len(trace.tokens) <= MAX_LABELS else 4
    size = 2.4 + columns * side, 0.6 + rows * (side + 1.1)
    figure, panels = new_figure(rows, columns, *size, sharex=False)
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


def _checked_heads(weights: Array, layer: int, heads: Sequence[int] | None) -> Sequence[int]:
    """`weights` is (layers, H, ...). None stands for every head."""
    layers, every_head = map(range, weights.shape[:2])
    heads = every_head if heads is None else heads
    if layer not in layers:
        raise ValueError(f"layer must be from 0 to {layers[-1]}, not {layer!r}")
    if not isinstance(heads, Sequence) or not heads or any(h not in every_head for h in heads):
        raise ValueError(f"heads must be a list of numbers from 0 to {every_head[-1]}")
    return heads


def logit_lens(model: Model, prompt: Prompt, last: int = 8) -> Figure:
    """The token that a transformer would predict after each block, at the `last` positions.

    The darker a cell, the likelier its token. The top row is the model's real prediction.
    """
    require(model, Model, A_MODEL)
    if last not in range(1, MAX_LABELS + 1):
        raise ValueError(f"last must be from 1 to {MAX_LABELS}")
    trace = model.trace(prompt)
    tokens, depths = trace.tokens[-last:], range(len(trace.hidden))
    trace = replace(trace, hidden=trace.hidden[:, -last:], logits=trace.logits[-last:])
    best, chances = [], []
    for blocks in depths:
        probabilities = on_host(softmax(trace.logit_lens(blocks)))
        best.append(token_names(model, probabilities.argmax(axis=-1).tolist()))
        chances.append(probabilities.max(axis=-1))

    figure, [panel] = new_figure(1, 1, 2 + 1.1 * len(tokens), 1.4 + len(depths) / 4.5)
    image = panel.imshow(chances, cmap="Blues", vmin=0, vmax=1, origin="lower", aspect="auto")
    for (row, column), chance in np.ndenumerate(chances):
        style = {"color": "white" if chance > 0.6 else "black", "fontsize": 8, "parse_math": False}
        name = best[row][column]
        short = name if len(name) <= 14 else name[:13] + "…"
        panel.text(column, row, short, ha="center", va="center", **style)
    panel.set_xticks(range(len(tokens)), token_names(model, tokens), parse_math=False)
    panel.set_yticks(depths, ["embedding", *depths[1:]])
    panel.set(xlabel="the token read", ylabel="blocks run")
    figure.colorbar(image, label="probability of the predicted next token", aspect=40)
    return figure


def _heat_map(panel: Any, weights: Array, model: Model, rows: Tokens, columns: Tokens) -> Any:
    image = panel.imshow(weights, cmap="Blues", vmin=0, vmax=1)
    if max(len(rows), len(columns)) <= MAX_LABELS:
        panel.set_xticks(
            range(len(columns)), token_names(model, columns), rotation=90, parse_math=False
        )
        panel.set_yticks(range(len(rows)), token_names(model, rows), parse_math=False)
    return image
