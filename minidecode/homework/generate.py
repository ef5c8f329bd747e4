"""`homework run`: generate from a real model, with a student's functions in place of ours."""

import io
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np

from minidecode.escaping import printable
from minidecode.homework.exercises import LADDER
from minidecode.homework.exercises.greedy import greedy
from minidecode.homework.inputs import Function
from minidecode.homework.ladder import built_in
from minidecode.homework.observe import described
from minidecode.model import Model
from minidecode.models.layers import rope_frequencies
from minidecode.models.llama import Llama
from minidecode.models.rnn import classroom
from minidecode.models.rnn.common import BOM, EOM
from minidecode.models.rnn.network import RNN
from minidecode.models.transformer import Transformer
from minidecode.step import Array, Step, Tokens

Functions = Mapping[str, Function]
Settings = Mapping[str, Any]  # named as for `generate`
FILTERS = ["repetition_penalty", "no_repeat_ngram", "temperature", "top_k", "top_p", "min_p"]


def generate_each_way(
    model: Model, prompt: str, own: Functions, settings: Settings
) -> Iterator[tuple[str, list[str], str]]:
    """For each way of decoding: its name, the student's functions in it, and what it wrote."""
    use = {name: own.get(name) or built_in(name).solution for name in LADDER}
    network, prefix, cached = model.network, model.encode(prompt), model.step()
    rng, width = np.random.default_rng(settings["seed"]), settings["num_beams"]
    if (length := min(settings["max_new_tokens"], model.context - len(prefix))) < 1:
        raise ValueError(f"the prompt leaves no room in the model's context of {model.context:,}")
    eos = next(iter(model.eos), -1)
    task = prefix, length, eos
    before = () if isinstance(network, RNN) else prefix  # an RNN's output is a new text

    def step(prefixes: Sequence[Tokens]) -> Array:
        return cached([_ids(each) for each in prefixes])

    def filtered(prefixes: Sequence[Tokens]) -> Array:
        texts = [before + _ids(each)[len(prefix) :] for each in prefixes]
        return np.array([_filter(use, settings, *row) for row in zip(step(prefixes), texts)])

    def drawn(draw: Callable[[Array], int]) -> Tokens:
        def only_the_drawn_token(prefixes: Sequence[Tokens]) -> Array:
            return np.eye(1, model.vocab_size, int(draw(filtered(prefixes)[0])))

        return greedy(only_the_drawn_token, *task)

    def inverse_cdf(logits: Array) -> int:
        return use["inverse_cdf"](np.asarray(use["softmax"](logits)), rng.random())

    def backtracked() -> Tokens:
        row, tokens = 0, list[int]()
        for column in reversed(use["classroom_beam"](step, prefix, (eos,), width, length)[1:]):
            _, row, added = column[row]
            tokens = [*added, *tokens]
        return tuple(tokens)

    parts, own_step = (
        _rnn_step(network, use) if isinstance(network, RNN) else _transformer_step(network, use)
    )
    ways: dict[str, tuple[list[str], Callable[[], Any]]] = {
        "greedy": (["greedy", "score", *parts], lambda: use["greedy"](own_step, *task)),
        "greedy, from the weights alone": _whole_model(network, use, *task),
        "sampled": (["sample", *FILTERS], lambda: use["sample"](filtered, *task, rng)),
        "by inverse CDF": (["softmax", "inverse_cdf"], lambda: drawn(inverse_cdf)),
        "by Gumbel-max": (["gumbel_max"], lambda: drawn(lambda row: use["gumbel_max"](row, rng))),
        "classroom beam search": (["classroom_beam"], backtracked),
        "beam search": (["beam_search"], lambda: use["beam_search"](step, *task, width)[0][0]),
        "beam search, fair to long outputs": (
            ["length_penalty"],
            lambda: use["length_penalty"](step, *task, width, settings["length_penalty"])[0][0],
        ),
    }
    for way, (names, decode) in ways.items():
        if yours := [name for name in names if name in own]:
            try:
                with redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
                    tokens = _ids(decode())
                    logprob = use["score"](step, prefix, tokens)
                text = model.decode(before + tuple(t for t in tokens if t not in model.eos))
                text = text.removeprefix(model.decode(before))
                result = f"{text!r} (logprob {logprob:.1f})"
            except Exception as error:
                result = printable(described(error))
            yield way, yours, result


def _ids(tokens: Sequence[int]) -> Tokens:
    return tuple(map(operator.index, tokens))


def _filter(use: Functions, settings: Settings, logits: Array, seen: Tokens) -> Array:
    arguments = [
        (seen, settings["repetition_penalty"]),
        (seen, settings["no_repeat_ngram_size"] or len(seen) + 1),
        (settings["temperature"],),
        (min(settings["top_k"] or len(logits), len(logits)),),
        (settings["top_p"],),
        (settings["min_p"],),
    ]
    for name, given in zip(FILTERS, arguments):
        logits = np.asarray(use[name](logits, *given))
    return logits


def _transformer_step(network: Transformer, use: Functions) -> tuple[list[str], Step]:
    """The library's forward pass, with the exercises' attention, positions and cache."""
    cache, frequencies = None, None
    if isinstance(network, Llama):  # at frequency 0 its own rope turns nothing
        frequencies = network.frequencies
        network = replace(network, frequencies=0 * frequencies)

    def forward(token: int, position: int, past: list[Any]) -> tuple[Array, Any]:
        entry: list[tuple[Array, Array]] = []  # this token's keys and values, for each layer

        def turned(heads: Array) -> Array:
            if frequencies is None:
                return heads
            return np.asarray(use["rope"](heads, np.full(len(heads), position), frequencies))

        def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
            entry.append((turned(k[:, 0]), v[:, 0]))
            seen = [each[layer] for each in [*past, entry][-network.window :]]
            queries, (keys, values) = turned(q[:, 0])[:, None], np.stack(seen, axis=2)
            if layer % 2:  # the two exercises take turns
                mixed = use["grouped_query_attention"](queries, keys, values)
            else:
                shared = np.repeat([keys, values], len(queries) // len(keys), axis=1)
                mixed = list(map(use["causal_attention"], queries, *shared))
            return np.asarray(mixed, dtype=q.dtype)

        hidden = network.forward(np.array([token]), np.array([position]), attend)
        return network.lm_head(hidden)[0], entry

    def step(prefixes: Sequence[Tokens]) -> Array:
        nonlocal cache
        logits, cache = use["kv_cache"](forward, _ids(prefixes[0]), cache)
        return np.array([logits])

    parts = ["causal_attention", "grouped_query_attention", "kv_cache"]
    return parts + ["rope"] * (frequencies is not None), step


def _rnn_step(network: RNN, use: Functions) -> tuple[list[str], Step]:
    def cell(x: Array, h: Array, *weights: Array) -> Array:
        return np.array([use["gru_step"](*row, *weights) for row in zip(x, h)], dtype=h.dtype)

    step = replace(network, gru_step=cell).step()
    return ["gru_step"], lambda prefixes: step([_ids(each) for each in prefixes])


def _whole_model(
    network: Transformer | RNN, use: Functions, prefix: Tokens, length: int, eos: int
) -> tuple[list[str], Callable[[], Any]]:
    """The exercise that is this whole network, if there is one, and how to generate with it."""
    if isinstance(network, RNN) and network.architecture is classroom:
        source = (*network.source_of(prefix), EOM)  # it was trained on sources that end so
        weights = dict(network.weights)
        return ["encoder_decoder"], lambda: use["encoder_decoder"](
            weights, source, BOM, eos, length
        )
    if not isinstance(network, Llama) or not (checkpoint := _as_checkpoint(network)):
        return [], tuple

    def step(prefixes: Sequence[Tokens]) -> Array:
        return np.asarray(use["transformer"](*checkpoint, prefixes[0]))[-1:]

    return ["transformer"], lambda: greedy(step, prefix, length, eos)


def _as_checkpoint(network: Llama) -> tuple[dict[str, Array], dict[str, Any]] | None:
    """A Llama's weights and config, as the transformer exercise has them. None if it has more."""
    width, d, first = len(network.norm), network.head_dim, network.layers[0]
    theta = float(f"{float(network.frequencies[-1]) ** (-d / max(d - 2, 1)):.6g}")
    layers = first.qkv_proj.stacked, first.down_proj
    if not (
        np.allclose(network.frequencies, rope_frequencies(d, theta), rtol=1e-5, atol=0)
        and np.array_equal(network.embed_tokens, network.lm_head.weight)
        and (network.heads * d, network.window) == (width, network.context)
        and first.qk_norms is None
        and all(layer.bias is None for layer in layers)
    ):
        return None
    weights = {"model.embed_tokens": network.embed_tokens, "model.norm": network.norm}
    for number, block in enumerate(network.layers):
        q, k, v = np.split(block.qkv_proj.stacked.weight, np.cumsum(block.qkv_proj.widths)[:2])
        gate, up = np.split(block.gate_up_proj.stacked.weight, 2)
        parts = {
            "input_layernorm": block.input_layernorm,
            "self_attn.q_proj": q,
            "self_attn.k_proj": k,
            "self_attn.v_proj": v,
            "self_attn.o_proj": block.o_proj.weight,
            "post_attention_layernorm": block.post_attention_layernorm,
            "mlp.gate_proj": gate,
            "mlp.up_proj": up,
            "mlp.down_proj": block.down_proj.weight,
        }
        weights |= {f"model.layers.{number}.{name}": array for name, array in parts.items()}
    config = {
        "num_hidden_layers": network.depth,
        "num_attention_heads": network.heads,
        "num_key_value_heads": network.kv_heads,
        "hidden_size": width,
        "rms_norm_eps": network.epsilon,
        "rope_theta": theta,
    }
    return {f"{name}.weight": array for name, array in weights.items()}, config
