"""Real generation, with a student's functions in place of ours."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from minidecode.generation.settings import Settings
from minidecode.homework.ladder import LADDER
from minidecode.homework.mistakes import Function
from minidecode.homework.observe import described
from minidecode.model import EncoderDecoder, Model
from minidecode.step import Array, Step, Tokens

Functions = Mapping[str, Function]
FILTERS = ["repetition_penalty", "no_repeat_ngram", "temperature", "top_k", "top_p", "min_p"]


def tour(
    model: Model, prompt: str, own: Functions, s: Settings
) -> Iterator[tuple[str, list[str], str]]:
    """Each way of decoding that uses any of the student's functions, which, and what it wrote."""
    f = {name: own.get(name, exercise.solution) for name, exercise in LADDER.items()}
    prefix, cached, rng = model.prefix(prompt), model.step(), np.random.default_rng(s.seed)
    length = min(s.max_new_tokens or 20, model.context - len(prefix))
    task = prefix, length, next(iter(model.eos), -1)

    def step(prefixes: Sequence[Tokens]) -> Array:
        return cached([model.ids(each) for each in prefixes]).astype(float)

    def filtered(prefixes: Sequence[Tokens]) -> Array:
        seen = [model.continued(model.ids(each)) for each in prefixes]
        return np.array([_filter(f, s, *row) for row in zip(step(prefixes), seen)])

    def drawn(draw: Callable[[Array], int]) -> Tokens:
        def certain(prefixes: Sequence[Tokens]) -> Array:
            return np.eye(1, model.vocab_size, int(draw(filtered(prefixes)[0])))

        return LADDER["greedy"].solution(certain, *task)

    def inverse_cdf(logits: Array) -> int:
        return f["inverse_cdf"](np.asarray(f["softmax"](logits)), rng.random())

    inside, own_step = (_rnn if isinstance(model, EncoderDecoder) else _transformer)(model, f)
    penalised = partial(f["length_penalty"], step, *task, s.num_beams, s.length_penalty)
    ways: list[tuple[str, list[str], Callable[[], Any]]] = [
        ("greedy", ["greedy", "score", *inside], lambda: f["greedy"](own_step, *task)),
        ("sampled", ["sample", *FILTERS], lambda: f["sample"](filtered, *task, rng)),
        ("by inverse CDF", ["softmax", "inverse_cdf"], lambda: drawn(inverse_cdf)),
        ("by Gumbel-max", ["gumbel_max"], lambda: drawn(lambda row: f["gumbel_max"](row, rng))),
        ("beam search", ["beam_search"], lambda: f["beam_search"](step, *task, s.num_beams)[0][0]),
        ("beam search, fair to long outputs", ["length_penalty"], lambda: penalised()[0][0]),
    ]
    for way, names, decode in ways:
        if yours := [name for name in names if name in own]:
            try:
                with redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
                    tokens = model.ids(decode())
                    logprob = f["score"](step, prefix, tokens)
                text = model.decode_after(prefix, tuple(t for t in tokens if t not in model.eos))
                result = f"{text!r} (logprob {logprob:.1f})"
            except Exception as error:
                result = described(error)
            yield way, yours, result


def _filter(f: Functions, s: Settings, logits: Array, seen: Tokens) -> Array:
    arguments = [
        (seen, s.repetition_penalty),
        (seen, s.no_repeat_ngram_size or len(seen) + 1),
        (s.temperature,),
        (min(s.top_k or len(logits), len(logits)),),
        (s.top_p,),
        (s.min_p,),
    ]
    for name, given in zip(FILTERS, arguments):
        logits = np.asarray(f[name](logits, *given), dtype=float)
    return logits


def _transformer(model: Model, f: Functions) -> tuple[list[str], Step]:
    """The model's weights, with the exercises' attention, positions and cache."""
    network, cache = model.network, None
    rotary = hasattr(network, "frequencies")

    def forward(token: int, position: int, past: list[Any]) -> tuple[Array, Any]:
        entry: list[tuple[Array, Array]] = []

        def turned(x: Array) -> Array:
            positions = np.full(len(x), position)
            return np.asarray(f["rope"](x, positions, network.frequencies)) if rotary else x

        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            entry.append((turned(k[:, 0]), v[:, 0]))
            seen = [each[layer] for each in [*past, entry][-network.window :]]
            queries, (keys, values) = turned(q[:, 0])[:, None], np.stack(seen, axis=2)
            if layer % 2:  # the two exercises take turns
                mixed = f["grouped_query_attention"](queries, keys, values)
            else:
                shared = np.repeat([keys, values], len(queries) // len(keys), axis=1)
                mixed = list(map(f["causal_attention"], queries, *shared))
            return np.asarray(mixed, dtype=q.dtype).reshape(q.shape)

        # At position 0 the library's own rope turns nothing, which leaves the job to `turned`.
        hidden = network.forward(np.array([token]), np.array([0 if rotary else position]), attend)
        return network.lm_head(hidden)[0], entry

    def step(prefixes: Sequence[Tokens]) -> Array:
        nonlocal cache
        logits, cache = f["kv_cache"](forward, model.ids(prefixes[0]), cache)
        return np.array([logits])

    return ["causal_attention", "grouped_query_attention", "kv_cache"] + ["rope"] * rotary, step


def _rnn(model: Model, f: Functions) -> tuple[list[str], Step]:
    def cell(x: Array, h: Array, *weights: Array) -> Array:
        return np.array([f["gru_step"](*row, *weights) for row in zip(x, h)], h.dtype)

    step = replace(model.network, gru_step=cell).step()
    return ["gru_step"], lambda prefixes: step([model.ids(each) for each in prefixes])
