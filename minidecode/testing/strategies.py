"""Hypothesis strategies. They need the `test` extra.

Let Hypothesis choose the inputs, and never the random numbers: it would hunt for unlucky draws.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from minidecode.filters import Filter, top_k
from minidecode.generation.generate import builtin_filters
from minidecode.generation.settings import KEEPS_ALL, parse
from minidecode.model import Model
from minidecode.step import Array, entropy, log_softmax, softmax
from minidecode.testing.toys import ToyModel, tiny_model

_SEEDS = st.integers(0, 2**16)
FILTERS = ("temperature", *KEEPS_ALL)  # in the order of `generate`, which is transformers' too
UNIT_ROUNDOFF = {"float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}


@st.composite
def logits(
    draw: st.DrawFn, max_size: int = 12, rows: int | None = None, huge: bool = True
) -> Array:
    """One row (V,) or a batch (rows, V), in float32 or float64, with ties and -inf.

    Each row has a finite logit. With `huge`, they reach the ends of the float's range.
    """
    dtype = np.dtype(draw(st.sampled_from(["float64", "float32"])))
    width: Any = 8 * dtype.itemsize
    kinds = [st.integers(-2, 2).map(float), st.floats(-8, 8, width=width)]
    if huge:
        kinds += [st.floats(allow_nan=False, allow_infinity=False, width=width)]
    finite = draw(st.sampled_from([*kinds, st.one_of(kinds)]))
    shape = (rows or 1, draw(st.integers(1, max_size)))
    batch = draw(arrays(dtype, shape, elements=finite, fill=st.nothing()))
    for row in batch:
        row[list(draw(st.sets(st.integers(0, len(row) - 1), max_size=len(row) - 1)))] = -np.inf
    return batch if rows else batch[0]


def filter_settings() -> st.SearchStrategy[dict[str, Any]]:
    """Keywords for `generate` that sample, with any of the temperature and the filters."""
    fraction = st.floats(0, 1)
    optional: dict[str, st.SearchStrategy[Any]] = {
        "temperature": st.floats(0.25, 4) | st.sampled_from([0.0, 1e-46, 1e6]),
        "top_k": st.integers(0, 6),
        "top_p": fraction,
        "min_p": fraction,
        "typical_p": fraction,
        "epsilon_cutoff": fraction,
        "eta_cutoff": fraction,
    }
    chosen = st.lists(st.sampled_from(list(optional)), unique=True, max_size=3)
    return chosen.flatmap(
        lambda names: st.fixed_dictionaries(
            {"do_sample": st.just(True)} | {name: optional[name] for name in names}
        )
    )


def filters_of(settings: dict[str, Any]) -> list[Filter]:
    """The filters that give the distribution of `generate` under these keywords, in order."""
    parsed = parse(settings)
    harmless = {"do_sample", "seed", "max_new_tokens", "num_return_sequences", "sampler"}
    if others := set(parsed.changed) - {*FILTERS, "filters", *harmless}:
        raise ValueError(f"{min(others)} is not a filter: no function of the logits stands for it")
    greedy = [partial(top_k, k=1)] if not parsed.samples or parsed["temperature"] == 0 else []
    return [*builtin_filters(parsed).values(), *parsed["filters"], *greedy]


class FilterCase(NamedTuple):
    logits: Array  # (B, V), and exact in the dtype
    settings: dict[str, Any]  # the filters to apply, in order
    probs: Array  # the right result, after softmax
    rtol: float  # the relative error that rounding may cause in it


@st.composite
def filter_cases(
    draw: st.DrawFn, dtype: str = "float32", names: Sequence[str] = FILTERS
) -> FilterCase:
    """Logits, and up to three of the named filters, on which correct code in `dtype` must agree.

    Correct filters differ at a tie and at an exact cutoff, which is just where Hypothesis looks. So
    the logits all differ, and no token is so near to a cutoff that rounding could move it across.
    """
    if dtype not in UNIT_ROUNDOFF or not names or not set(names) <= set(FILTERS):
        raise ValueError(f"dtype must be one of {list(UNIT_ROUNDOFF)}, and names among {FILTERS}")
    chosen = draw(st.sets(st.sampled_from(names), min_size=1, max_size=3))
    rows, size = draw(st.integers(1, 2)), draw(st.integers(2, 12))
    # Left to Hypothesis, the numbers would be too alike, and most filters would remove nothing.
    rng, reach = np.random.default_rng(draw(_SEEDS)), draw(st.sampled_from([2, 4, 1, 8]))
    levels = [-np.inf, *np.linspace(-reach, reach, 33)]
    start = scores = np.array([rng.choice(levels, size, replace=False) for _ in range(rows)])
    settings, roundoff, error = {}, UNIT_ROUNDOFF[dtype], 0.0
    for name in sorted(chosen, key=names.index):
        values = {"temperature": np.arange(5, 61) / 20, "top_k": np.arange(1, size + 1)}
        tries = rng.choice(values.get(name, np.arange(1, 100) / 100), 10).tolist()
        settings[name] = next((x for x in tries if _is_clear(scores, name, x, roundoff)), 0)
        assume(settings[name] > 0)
        scores = _apply(scores, name, settings[name])
        error = max(error, _logit_error(scores, roundoff))
    return FilterCase(start, settings, softmax(scores), error)


def _is_clear(scores: Array, name: str, value: float, roundoff: float) -> bool:
    """Whether the filter keeps the same tokens, however its arithmetic is rounded."""
    if name in ("temperature", "top_k"):  # the logits are too far apart to be rounded into a tie
        return True
    error, kept = _logit_error(scores, roundoff), np.isfinite(_apply(scores, name, value))
    if name == "typical_p":  # no other token may be nearly as typical as the last one kept
        distance = abs(log_softmax(scores) + entropy(log_softmax(scores)))
        last = np.where(kept, distance, 0).max(axis=-1, keepdims=True)
        if (abs(distance - last) < error).sum() > len(scores):
            return False
    # The error is relative in a probability. In a sum it is relative in the odds, p / (1 - p).
    slack = error * value * (1 - value if name in ("top_p", "typical_p") else 2) + 4 * roundoff
    nearby = (np.isfinite(_apply(scores, name, x)) for x in (value - slack, value + slack))
    return slack < value < 1 - slack and all((other == kept).all() for other in nearby)


def _logit_error(scores: Array, roundoff: float) -> float:
    """How far a few roundings can move a log-probability. 3 is above ln(V)."""
    return 4 * roundoff * (3 + float(abs(scores[np.isfinite(scores)]).max()))


def _apply(scores: Array, name: str, value: float) -> Array:
    if name == "temperature":  # ours shifts the logits, which would hide how large they get
        return scores / value
    for apply in filters_of({name: value}):
        scores = apply(scores)
    return scores


def toy_models(vocab_size: int | None = None) -> st.SearchStrategy[ToyModel]:
    """Steps that depend on the whole prefix, from uniform to peaked, some with forbidden tokens."""
    return st.builds(
        ToyModel,
        vocab_size=st.just(vocab_size) if vocab_size else st.integers(2, 4),
        seed=_SEEDS,
        spread=st.sampled_from([1.0, 0.3, 4.0, 0.0]),
        forbidden=st.sampled_from([0.0, 0.4]),
    )


def tiny_models() -> st.SearchStrategy[Model]:
    """Random Llamas of many shapes: with and without grouped heads and a sliding window."""
    return st.builds(
        tiny_model,
        vocab_size=st.integers(2, 12),
        seed=_SEEDS,
        depth=st.integers(1, 3),
        kv_heads=st.integers(1, 2),
        group=st.integers(1, 3),
        head_dim=st.sampled_from([2, 4, 8]),
        window=st.none() | st.integers(1, 8),
    )
