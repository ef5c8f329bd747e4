"""The kinds of value that a setting can take.

Each has a `check`, which returns the value in its plain form, or raises a ValueError that says what
it should have been. The command line makes a setting's option from its kind too.
"""

import inspect
import json
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from minidecode.decoders.own import name_of, random_parameters

MAX_GRAMMAR = 100_000  # characters


@dataclass(frozen=True)
class Number:
    low: float = 0
    high: float = 1e9
    whole: bool = False

    def check(self, value: Any) -> float:
        is_number = isinstance(value, numbers.Integral if self.whole else numbers.Real)
        if not is_number or isinstance(value, bool) or not self.low <= value <= self.high:
            number = "a whole number" if self.whole else "a number"
            raise ValueError(f"{number} from {self.low:g} to {self.high:,.0f}")
        return int(value) if self.whole else float(value)


@dataclass(frozen=True)
class OneOf:
    values: tuple[str | bool, ...]

    def check(self, value: Any) -> str | bool:
        if not any(type(value) is type(each) and value == each for each in self.values):
            raise ValueError("one of " + ", ".join(map(repr, self.values)))
        return value


class Texts:
    def check(self, value: Any) -> tuple[str, ...]:
        texts = [value] if isinstance(value, str) else value
        if not isinstance(texts, list | tuple | set) or not all(
            t and isinstance(t, str) for t in texts
        ):
            raise ValueError("a non-empty string, or a list of them")
        return tuple(sorted(texts) if isinstance(texts, set) else texts)


@dataclass(frozen=True)
class Function:
    parameters: str  # such as "prompt, output"
    may_be_random: bool = False  # whether it can also ask for `rng` or `choose`

    def check(self, value: Any) -> Callable[..., Any]:
        if not callable(value) or not self._fits(value):
            raise ValueError(f"a function of ({self.parameters}), with defaults for any more")
        return value

    def _fits(self, function: Callable[..., Any]) -> bool:
        names = self.parameters.split(", ")
        keywords = random_parameters(function) if self.may_be_random else []
        if names[-1] == "adjust":  # a decoder is given this one by name
            keywords.append(names.pop())
        try:
            inspect.signature(function).bind(*names, **dict.fromkeys(keywords))
        except TypeError:
            return False
        except ValueError:  # some built-in functions have no signature
            pass
        return True


@dataclass(frozen=True)
class Functions:
    parameters: str

    def check(self, value: Any) -> tuple[Callable[..., Any], ...]:
        if not isinstance(value, Sequence) or not all(map(callable, value)):
            raise ValueError("a list of functions")
        return tuple(map(Function(self.parameters, may_be_random=True).check, value))


class Biases:
    """A number for each of some tokens. A token's text is replaced by its id before use."""

    def check(self, value: Any) -> dict[int | str, float] | None:
        biases: Any = value.values() if isinstance(value, Mapping) else [None]
        if not all(
            isinstance(b, numbers.Real) and (-1e9 <= float(b) <= 1e9 or b == -math.inf)
            for b in biases
        ):
            raise ValueError("a mapping from tokens to finite numbers or -inf")
        return {token: float(bias) for token, bias in value.items()} or None


class Pattern:
    def check(self, value: Any) -> str:
        if not isinstance(value, str) or not 0 < len(value) <= MAX_GRAMMAR:
            raise ValueError(f"a string of 1 to {MAX_GRAMMAR:,} characters")
        return value


class Schema:
    def check(self, value: Any) -> dict[str, Any]:
        try:
            fits = (
                isinstance(value, dict) and len(json.dumps(value, allow_nan=False)) <= MAX_GRAMMAR
            )
        except (TypeError, ValueError, RecursionError):
            fits = False
        if not fits:
            raise ValueError(f"a dict that makes at most {MAX_GRAMMAR:,} characters of JSON")
        return value


class ModelName:
    """A second model, or its name. It is checked when it is loaded."""

    def check(self, value: Any) -> object:
        return value


FRACTION, COUNT, FLAG = Number(0, 1), Number(whole=True), OneOf((True, False))
Kind = Number | OneOf | Texts | Function | Functions | Biases | Pattern | Schema | ModelName


def validated(name: str, value: Any, kind: Kind, default: Any = None) -> Any:
    """The value in its plain form. None stands for the default."""
    try:
        return default if value is None else kind.check(value)
    except ValueError as wanted:
        raise ValueError(f"{name} must be {wanted}, not {describe(value)[:200]}") from None


def describe(value: Any) -> str:
    """A setting's value as text. A function or a model goes by its name."""
    if isinstance(value, list | tuple) and value:
        return ", ".join(map(describe, value))
    return name_of(value) if callable(value) else repr(getattr(value, "name", value))
