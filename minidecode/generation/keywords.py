"""The settings of `generate`, where an editor and `help()` can see them."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict, TypeVar

from minidecode.decoders.adjustments import RowAdjust
from minidecode.decoders.hypothesis import Completion
from minidecode.decoders.methods import Decoder
from minidecode.generation.engine import Engine
from minidecode.generation.settings import SETTINGS
from minidecode.loading.codec import Codec
from minidecode.step import Array, Tokens

Function = TypeVar("Function", bound=Callable[..., Any])


class Loaded(Protocol):
    """A model that has been loaded."""

    engine: Engine
    codec: Codec


class Keywords(TypedDict, total=False):
    """An editor reads only what is written out, so each setting has a line here."""

    stop: str | Sequence[str]
    num_return_sequences: int
    seed: int | None
    do_sample: bool
    choices: Sequence[str]
    token_healing: bool | None
    adjust: Sequence[RowAdjust]
    filters: Sequence[Callable[..., Array]]
    logit_bias: Mapping[Any, float]
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    no_repeat_ngram_size: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    typical_p: float
    epsilon_cutoff: float
    eta_cutoff: float
    num_beams: int
    length_penalty: float
    early_stopping: bool | Literal["never"]
    min_new_tokens: int
    allowed_tokens: Callable[[Tokens, Tokens], Iterable[int]]
    amateur: Loaded | str | Path
    plausibility: float
    num_beam_groups: int
    diversity_penalty: float
    exact_search: int
    sampler: Literal["inverse-cdf", "gumbel", "stochastic-beam"]
    mirostat: float
    mmi: Literal["antilm", "bidi"] | None
    mmi_weight: float
    decoder: Decoder
    best_of: int
    reward: Callable[[Completion], float]
    mbr: int
    utility: Callable[[str, str], float]
    draft: Loaded | str | Path
    num_assistant_tokens: int
    prompt_lookup_num_tokens: int


def lists_settings(function: Function) -> Function:
    """Put the settings in the signature and the docstring of a function that takes `**settings`."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=setting.default)
        for name, setting in SETTINGS.items()
        if name not in signature.parameters
    ]
    function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
    helps = [f"{name}: {setting.help}" for name, setting in SETTINGS.items()]
    lines = [textwrap.fill(line, 92, subsequent_indent="    ") for line in helps]
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "The settings:", "", *lines])
    return function
