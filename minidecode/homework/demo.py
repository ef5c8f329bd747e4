"""`homework run`: generate from a real model, with a student's functions in place of ours."""

import io
import operator
import secrets
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from minidecode.escaping import printable
from minidecode.filters import top_k
from minidecode.generation.generate import builtin_filters, penalties
from minidecode.generation.settings import parse
from minidecode.homework.assignment import open_work
from minidecode.homework.exercises import NAMES, built_in
from minidecode.homework.exercises.greedy import greedy
from minidecode.homework.exercises.particle_weights import masked_sample
from minidecode.homework.inputs import Function
from minidecode.homework.observe import format_error
from minidecode.homework.program import Program
from minidecode.homework.submission import locate
from minidecode.model import Model
from minidecode.models.layers import rope_frequencies
from minidecode.models.rnn import classroom
from minidecode.models.rnn.common import BOM, EOM
from minidecode.models.t5 import T5, PositionBias
from minidecode.step import Array, Step, Tokens, softmax

Functions = Mapping[str, Function]
# For each way of generating: the exercises that it uses, and a function that returns its tokens.
Ways = dict[str, tuple[list[str], Callable[[], Any]]]
NEED_HISTORY = "repetition_penalty", "no_repeat_ngram"
PARTICLES = 4
# The exercise's search has no budget, and would never end on a real vocabulary.
SEARCH_WIDTH, SEARCH_DEPTH = 3, 4


def checked_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings, with a seed. Each is checked alone, since beams and sampling would conflict."""
    for name, value in settings.items():
        parse({name: value, "num_beams": 2} if name == "length_penalty" else {name: value})
    if settings["seed"] is None:
        return settings | {"seed": secrets.randbelow(10_000)}
    return settings


def load_work(work: Path, time_limit: float | None) -> tuple[dict[str, float], Functions]:
    """Each exercise's share of its marks, and the student's functions that earn any."""
    assignment, files = open_work(work, (), time_limit)
    credits = {verdict.exercise: verdict.credit for verdict in assignment.grade(files)}
    if not any(credits.values()):
        raise ValueError(f"nothing in {work} passes `homework check` yet")
    claims, load = locate(files, assignment.points), cache(partial(Program, files))
    with _isolated():
        own = {name: load(claims[name][0]).function(name) for name in credits if credits[name]}
    return credits, own


@contextmanager
def _isolated() -> Iterator[None]:
    """Discard what the student's code prints, and any file that it writes beside itself."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(io.StringIO()):
        yield


def generate_each_way(
    model: Model, prompt: str, own: Functions, settings: Mapping[str, Any]
) -> Iterator[tuple[str, list[str], str]]:
    """For each way of decoding: its name, the student's functions in it, and what it wrote."""
    use = {name: built_in(name).solution for name in NAMES}
    use |= {name: _given_copies(function) for name, function in own.items()}
    prefix, step = model.codec.prefix(prompt), _accepting_lists(model.step())
    rng, width = np.random.default_rng(settings["seed"]), settings["num_beams"]
    length = min(settings["max_new_tokens"], model.context - len(prefix))
    eos = next(iter(model.eos), -1)
    task, filters = (prefix, length, eos), _filters(settings, model.vocab_size)

    def filtered(prefixes: Sequence[Tokens]) -> Array:
        rows = []
        for each, logits in zip(prefixes, step(prefixes)):
            for name, value in filters.items():
                history = [model.codec.history(_ids(each))] if name in NEED_HISTORY else []
                logits = np.asarray(use[name](logits, *history, value))
            rows.append(logits)
        return np.array(rows)

    def drawn(draw: Callable[[Array], int]) -> Tokens:
        tokens: Tokens = ()
        while len(tokens) < length and eos not in tokens:
            tokens += (int(draw(filtered([prefix + tokens])[0])),)
        return tokens

    def inverse_cdf(logits: Array) -> int:
        return use["inverse_cdf"](np.asarray(use["softmax"](logits)), rng.random())

    def backtracked() -> Tokens:
        row, tokens = 0, list[int]()
        for column in reversed(use["classroom_beam"](step, prefix, (eos,), width, length)[1:]):
            _, row, added = column[row]
            tokens = [*added, *tokens]
        return tuple(tokens)

    ways: Ways = {
        "greedy": (["greedy", "score"], lambda: use["greedy"](step, *task)),
        **_network_ways(model.network, use, *task),
        "sampled": (["sample", *filters], lambda: use["sample"](filtered, *task, rng)),
        "by inverse CDF": (["softmax", "inverse_cdf"], lambda: drawn(inverse_cdf)),
        "by Gumbel-max": (["gumbel_max"], lambda: drawn(lambda row: use["gumbel_max"](row, rng))),
        "classroom beam search": (["classroom_beam"], backtracked),
        "beam search": (["beam_search"], lambda: use["beam_search"](step, *task, width)[0][0]),
        "beam search, fair to long outputs": (
            ["length_penalty"],
            lambda: use["length_penalty"](step, *task, width, settings["length_penalty"])[0][0],
        ),
        f"best-first search, {SEARCH_WIDTH} tokens wide and {SEARCH_DEPTH} deep": (
            ["best_first_search"],
            lambda: _best_first(use["best_first_search"], step, *task),
        ),
        f"one of {PARTICLES} particles without the letter e, picked by weight": (
            ["particle_weights"],
            lambda: _without_e(use["particle_weights"], model, rng, step, *task),
        ),
    }
    for way, (names, decode) in ways.items():
        if yours := [name for name in names if name in own]:
            try:
                with _isolated(), np.errstate(all="ignore"):
                    tokens = _ids(decode())
                    logprob = use["score"](step, prefix, tokens)
                words = tuple(token for token in tokens if token not in model.eos)
                result = f"{model.codec.decode_after(prefix, words)!r} (logprob {logprob:.1f})"
            except Exception as error:
                result = printable(format_error(error))
            yield way, yours, result


def _best_first(search: Function, step: Step, prefix: Tokens, length: int, eos: int) -> Tokens:
    def narrowed(prefixes: Sequence[Tokens]) -> Array:
        return top_k(step(prefixes), SEARCH_WIDTH)

    return search(narrowed, prefix, min(length, SEARCH_DEPTH), eos, None)[0]


def _without_e(
    weigh: Function, model: Model, rng: Generator, step: Step, prefix: Tokens, length: int, eos: int
) -> Tokens:
    """Draw some particles under a mask, and then one of them by the weights from `weigh`."""
    ids = [
        t for t in range(model.vocab_size) if t in model.eos or "e" not in model.piece(t).lower()
    ]
    task = step, prefix, length, eos, lambda output: list(ids)
    outputs = [masked_sample(*task, rng) for _ in range(PARTICLES)]
    log_weights, _ = weigh(*task, outputs)
    return outputs[rng.choice(PARTICLES, p=softmax(np.array(log_weights, float)))]


def _filters(settings: Mapping[str, Any], vocab_size: int) -> dict[str, Any]:
    """Each filter that is on, as its exercise and its value, in the order that `generate` uses."""
    given = parse({k: v for k, v in settings.items() if k not in ("num_beams", "length_penalty")})
    names = [*dict(penalties(given, None, {})), *builtin_filters(given)]
    if given["temperature"] == 0:
        names.append("temperature")
    values = given | {"top_k": min(given["top_k"] or vocab_size, vocab_size)}
    return {name.removesuffix("_size"): values[name] for name in names}


def _given_copies(function: Function) -> Function:
    """A student's function may write to its arguments, which must not change the model."""
    return lambda *arguments: function(*map(_protected, arguments))


def _protected(value: Any) -> Any:
    if isinstance(value, dict):  # a model's weights are too large to copy, so make them read-only
        return {
            name: np.broadcast_to(each, each.shape) if isinstance(each, np.ndarray) else each
            for name, each in value.items()
        }
    return value.copy() if isinstance(value, np.ndarray) else value


def _ids(tokens: Sequence[int]) -> Tokens:
    return tuple(map(operator.index, tokens))


def _accepting_lists(step: Step) -> Step:
    """The step as the exercises have it: it takes lists too, and returns a new array."""
    return lambda prefixes: step([_ids(each) for each in prefixes]).copy()


def _network_ways(network: Any, use: Functions, prefix: Tokens, length: int, eos: int) -> Ways:
    """The ways that replace the network, or a part of it. Each needs a network with that part."""
    ways: Ways = {}

    def cell(x: Array, h: Array, *weights: Array) -> Array:
        return np.array([use["gru_step"](*row, *weights) for row in zip(x, h)], dtype=h.dtype)

    def with_cell() -> Tokens:
        return greedy(replace(network, gru_step=cell).step(), prefix, length, eos)

    def encoder_decoder() -> Tokens:
        source = (*network.source_of(prefix), EOM)  # it was trained on sources that end so
        return use["encoder_decoder"](dict(network.weights), source, BOM, eos, length)

    def transformer() -> Tokens:
        forward = partial(use["transformer"], _llama_weights(network), _llama_config(network))
        return greedy(lambda prefixes: np.asarray(forward(prefixes[0]))[-1:], prefix, length, eos)

    def t5_attention() -> Tokens:
        source, _ = network.split(prefix)
        return greedy(_t5_step(network, use["t5_attention"], source), prefix, length, eos)

    if hasattr(network, "gru_step"):
        ways["greedy, cell by cell"] = ["gru_step"], with_cell
    if getattr(network, "architecture", None) is classroom:
        ways["greedy, from the weights alone"] = ["encoder_decoder"], encoder_decoder
    if hasattr(network, "frequencies") and _is_plain_llama(network):
        ways["greedy, from the weights alone"] = ["transformer"], transformer
    if isinstance(network, T5):
        ways["greedy, head by head"] = ["t5_attention"], t5_attention
    return ways


def _t5_step(network: T5, attention: Function, source: Tokens) -> Step:
    """T5 on one source, with no cache, and with `attention` for each of its heads."""
    encoder, decoder = network.encoder, network.decoder

    def attend(kind: str, bias: PositionBias, q: Array, k: Array, v: Array) -> Array:
        q = q / q.shape[-1] ** 0.5  # undoes `unscaled`
        heads = zip(q, k, v, bias.table.T)
        return np.array([attention(kind, *head, bias.max_distance) for head in heads], q.dtype)

    encoded = encoder.forward(np.array(source), partial(attend, "encoder", encoder.position_bias))
    memory, bias = decoder.memory_of(encoded), decoder.position_bias

    def step(prefixes: Sequence[Tokens]) -> Array:
        x = decoder.decode(
            np.array(prefixes[0][len(source) :]),
            lambda layer, q, k, v: attend("decoder", bias, q, k, v),
            lambda layer, q: attend("cross", bias, q, *memory[layer]),
        )
        return decoder.lm_head(x[-1:])

    return step


def _is_plain_llama(network: Any) -> bool:
    """Whether a network with RoPE has nothing that the exercise `transformer` leaves out."""
    d, block = network.head_dim, network.layers[0]
    unscaled = rope_frequencies(d, _llama_config(network)["rope_theta"])
    return (
        np.allclose(network.frequencies, unscaled, rtol=1e-5, atol=0)
        and np.array_equal(network.embed_tokens, network.lm_head.weight)
        and (network.heads * d, network.window) == (len(network.norm), network.context)
        and block.qk_norms is None
        and block.qkv_proj.stacked.bias is None
        and block.down_proj.bias is None
    )


def _llama_config(network: Any) -> dict[str, Any]:
    d = network.head_dim
    theta = float(network.frequencies[-1]) ** (-d / max(d - 2, 1))
    return {
        "num_hidden_layers": network.depth,
        "num_attention_heads": network.heads,
        "num_key_value_heads": network.kv_heads,
        "hidden_size": len(network.norm),
        "rms_norm_eps": network.epsilon,
        "rope_theta": float(f"{theta:.6g}"),
    }


def _llama_weights(network: Any) -> dict[str, Array]:
    """The weights under the names that they have in a checkpoint."""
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
    return {f"{name}.weight": array for name, array in weights.items()}
