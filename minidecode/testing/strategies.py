"""Hypothesis strategies. They need the `test` extra.

Let Hypothesis choose the inputs, and never the random numbers: it would hunt for unlucky draws.
"""

from functools import partial
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from minidecode.filters import Filter, top_k
from minidecode.generation.generate import builtin_filters
from minidecode.generation.settings import parse
from minidecode.model import Model
from minidecode.step import Array
from minidecode.testing.toys import ToyModel, tiny_model

_SEEDS = st.integers(0, 2**16)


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
    """The filters that `generate` would apply for these keywords, in order."""
    parsed = parse(settings)
    greedy = [partial(top_k, k=1)] if parsed.samples and parsed["temperature"] == 0 else []
    return [*builtin_filters(parsed).values(), *parsed["filters"], *greedy]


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
