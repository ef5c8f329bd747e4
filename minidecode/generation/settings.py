"""Every setting of `generate`, declared once for Python and the command line."""

from __future__ import annotations

import difflib
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

from minidecode.filters import Filter
from minidecode.step import Tokens

if TYPE_CHECKING:
    from minidecode.generation.run import Completion
    from minidecode.model import Model

MOST_BEAMS = 1000
MOST_SEQUENCES = 100_000


def setting(default: Any, kind: Any, help: str, low: float = 0, high: float = 1e9) -> Any:
    """`kind` is a type, or a tuple of the allowed values. Numbers must lie from `low` to `high`."""
    return field(default=default, metadata={"kind": kind, "help": help, "range": (low, high)})


@dataclass(frozen=True)
class Settings:
    # fmt: off
    max_new_tokens: int | None = setting(None, int, "Most tokens to generate.  [default: 50]", 1)
    min_new_tokens: int = setting(0, int, "Ban EOS until there are this many tokens.")
    stop: Sequence[str] = setting((), list, "End before this text. May be repeated.")
    num_return_sequences: int = setting(1, int, "Results for each prompt.", 1, MOST_SEQUENCES)
    seed: int | None = setting(None, int, "Make random choices repeatable.", 0, 2**128)

    do_sample: bool | None = setting(None, bool, "Sample. A temperature or a filter implies it.")
    temperature: float | None = setting(None, float, "Divide the logits by this; 0 is greedy.")
    top_k: int = setting(0, int, "Keep the k likeliest tokens.")
    top_p: float = setting(1.0, float, "Keep the fewest tokens whose mass reaches p.", 0, 1)
    min_p: float = setting(0.0, float, "Keep tokens p times as likely as the best.", 0, 1)
    typical_p: float = setting(1.0, float, "Keep the most typical tokens, to mass p.", 0, 1)
    epsilon_cutoff: float = setting(0.0, float, "Keep tokens at least this likely.", 0, 1)
    eta_cutoff: float = setting(0.0, float, "The same, eased when entropy is high.", 0, 1)
    filters: Sequence[Filter] = setting((), Sequence, "Your own filters, applied last, in order.")
    mirostat: float | None = setting(None, float, "Hold the surprise at this many bits.", 0, 100)
    sampler: str = setting("inverse-cdf", ("inverse-cdf", "gumbel", "stochastic-beam"),
                           "How to draw. stochastic-beam gives distinct sequences.")

    repetition_penalty: float = setting(1.0, float, "Above 1, discourage tokens seen.", 1e-3, 1e3)
    frequency_penalty: float = setting(0.0, float, "Subtract this for each use so far.", -1e3, 1e3)
    presence_penalty: float = setting(0.0, float, "Subtract this once a token is used.", -1e3, 1e3)
    no_repeat_ngram_size: int = setting(0, int, "Never repeat this many tokens in a row.")
    logit_bias: Mapping[int | str, float] | None = setting(
        None, Mapping, "Add to a token's logit: ID=BIAS or TEXT=BIAS. May be repeated.")
    choices: Sequence[str] = setting((), list, "Allow only this answer. May be repeated.")
    allowed_tokens: Callable[[Tokens, Tokens], Iterable[int]] | None = setting(
        None, Callable, "(prompt ids, output ids) -> the ids that may come next.")

    num_beams: int = setting(1, int, "Beam search with this many beams.", 1, MOST_BEAMS)
    length_penalty: float = setting(0.0, float, "Divide a beam's total by length ** this.", -20, 20)
    early_stopping: bool | str = setting("never", ("never", True, False), "When beam search ends.")
    num_beam_groups: int = setting(1, int, "Split the beams into diverse groups.", 1, MOST_BEAMS)
    diversity_penalty: float | None = setting(
        None, float, "The cost of an earlier group's token.  [default: 1]")
    exact_search: int = setting(0, int, "Find the likeliest output in this many nodes.", 0, 10**7)

    draft: Model | str | None = setting(None, str, "Speculate with this smaller model.")
    num_assistant_tokens: int = setting(3, int, "Tokens that the draft guesses at once.", 1, 100)
    prompt_lookup_num_tokens: int = setting(0, int, "Speculate by copying this many.", 0, 100)

    best_of: int = setting(0, int, "Draw this many, and keep the likeliest.", 0, MOST_SEQUENCES)
    reward: Callable[[Completion], float] | None = setting(None, Callable, "What best_of ranks by.")
    mbr: int = setting(0, int, "Draw this many, and keep the most like the rest.", 0, 2000)
    utility: Callable[[str, str], float] | None = setting(None, Callable, "What mbr compares by.")
    amateur: Model | str | None = setting(None, str, "Contrastive decoding against this model.")
    plausibility: float = setting(0.1, float, "Contrast only tokens this near the best.", 0, 1)
    mmi: str | None = setting(None, ("antilm", "bidi"), "Avoid dull replies (dialogue models).")
    mmi_weight: float | None = setting(None, float, "How strongly MMI acts.", 0, 100)
    # fmt: on

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Settings:
        """Check what a caller passed. None stands for the default."""
        declared = {f.name: f.metadata for f in fields(cls)}
        for name in given.keys() - declared.keys():
            hint = "".join(f": try {n}" for n in difflib.get_close_matches(name, declared, 1))
            raise ValueError(f"there is no setting {name}{hint}")
        values = {
            n: _valid(n, value, declared[n]) for n, value in given.items() if value is not None
        }
        settings = cls(**values)
        settings._check_together()
        return settings

    @cached_property
    def changed(self) -> list[str]:
        """The names of the settings that are not at their defaults."""
        return [f.name for f in fields(self) if getattr(self, f.name) != f.default]

    @property
    def samples(self) -> bool:
        return bool(self._reasons_to_sample())

    @property
    def count(self) -> int:
        """How many sequences to decode for each prompt, before any reranking."""
        return self.best_of or self.mbr or self.num_return_sequences

    @property
    def speculates(self) -> bool:
        return bool(self.draft or self.prompt_lookup_num_tokens)

    @property
    def streams(self) -> bool:
        """Whether there is one result, whose every token is final as soon as it is picked."""
        return self.count == self.num_beams == 1 and not self.exact_search

    def _reasons_to_sample(self) -> list[str]:
        names = ["top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff", "filters"]
        names += ["mirostat", "sampler", "best_of", "mbr"]
        reasons = [name for name in ("do_sample", "temperature") if getattr(self, name)]
        return reasons + [name for name in names if name in self.changed]

    def _check_together(self) -> None:
        """Refuse settings that conflict, and any that the chosen decoder would ignore."""
        sampling = self._reasons_to_sample()[:1]
        if sampling and self.do_sample is False:
            raise ValueError(f"{sampling[0]} needs sampling, but do_sample is false")
        distinct = ["sampler"] if self.sampler == "stochastic-beam" else []
        searches = ["num_beams", "exact_search"]
        for rivals in (
            [*searches, *sampling],
            [*searches, *distinct, "mirostat", "draft", "prompt_lookup_num_tokens"],
            ["best_of", "mbr"],
            ["choices", "stop"],
            ["choices", "min_new_tokens"],
        ):
            if len(both := [name for name in rivals if name in self.changed]) > 1:
                raise ValueError(f"{both[0]} and {both[1]} cannot be used together")
        for name, needed in _NEEDS.items():
            if name in self.changed and needed not in self.changed:
                raise ValueError(f"{name} would be ignored without {needed}")

        biases = [
            -self.frequency_penalty,
            -self.presence_penalty,
            *(self.logit_bias or {}).values(),
        ]
        if self.exact_search and (max(biases) > 0 or self.amateur or self.mmi):
            raise ValueError(
                "exact_search needs scores that only fall, which rules out a positive logit_bias, "
                "a negative penalty, amateur and mmi"
            )
        if self.mmi == "bidi" and self.num_beams == 1:
            raise ValueError("mmi='bidi' reranks a list of beams: set num_beams above 1")
        if self.num_beams % self.num_beam_groups:
            raise ValueError("num_beams must be a multiple of num_beam_groups")
        if (distinct or self.exact_search) and self.count > MOST_BEAMS:
            raise ValueError(f"this search returns at most {MOST_BEAMS} sequences")
        most = self.count if sampling or self.exact_search else self.num_beams
        if self.num_return_sequences > most:
            raise ValueError(
                f"num_return_sequences is {self.num_return_sequences}, but only {most} would be "
                "decoded: sample, or raise num_beams, best_of or mbr"
            )


_NEEDS = {
    "length_penalty": "num_beams",
    "early_stopping": "num_beams",
    "num_beam_groups": "num_beams",
    "diversity_penalty": "num_beam_groups",
    "num_assistant_tokens": "draft",
    "reward": "best_of",
    "utility": "mbr",
    "plausibility": "amateur",
    "mmi_weight": "mmi",
}


def _valid(name: str, value: Any, declared: Mapping[str, Any]) -> Any:
    """The value in its plain form, or an error that says what it should have been."""
    kind, (low, high) = declared["kind"], declared["range"]
    if kind in (int, float):
        number = isinstance(value, numbers.Integral if kind is int else numbers.Real)
        if number and not isinstance(value, bool) and low <= value <= high:
            return kind(value)
        wanted = f"a {'whole ' * (kind is int)}number from {low:g} to {high:,.0f}"
    elif isinstance(kind, tuple):
        if any(value == choice and type(value) is type(choice) for choice in kind):
            return value
        wanted = "one of " + ", ".join(map(repr, kind))
    elif kind is list:
        texts = (value,) if isinstance(value, str) else value
        if isinstance(texts, list | tuple | set) and all(t and isinstance(t, str) for t in texts):
            return tuple(texts)
        wanted = "a non-empty string, or a list of them"
    elif kind is Sequence:
        if isinstance(value, Sequence) and all(map(callable, value)):
            return tuple(value)
        wanted = "a list of functions"
    elif kind is Mapping:
        biases = value.values() if isinstance(value, Mapping) else [None]
        if all(isinstance(b, numbers.Real) and (abs(b) <= high or b == -math.inf) for b in biases):
            return {token: float(bias) for token, bias in value.items()} or None
        wanted = "a mapping from tokens to finite numbers or -inf"
    elif kind is str or isinstance(value, kind):  # a model is checked when it is loaded
        return value
    else:
        wanted = "True or False" if kind is bool else "a function"
    raise ValueError(f"{name} must be {wanted}, not {value!r}")
