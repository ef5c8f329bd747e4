"""How a method declares its settings, so that it can do so beside its own code.

From a `Setting` follow the keyword of `generate`, the command's option, the help of both, and the
check of the value. Each kind of value has a `check`, which returns the value in its plain form, or
raises a ValueError that says what it should have been.
"""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from minidecode.step import Array


@dataclass(frozen=True)
class Number:
    low: float = 0
    high: float = 1e9
    whole: bool = False

    def check(self, value: Any) -> float:
        is_number = isinstance(value, numbers.Integral if self.whole else numbers.Real)
        if not is_number or isinstance(value, bool) or not self.low <= value <= self.high:
            raise ValueError(
                f"a {'whole ' * self.whole}number from {self.low:g} to {self.high:,.0f}"
            )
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


class Function:
    def check(self, value: Any) -> Callable[..., Any]:
        if not callable(value):
            raise ValueError("a function")
        return value


class Functions:
    def check(self, value: Any) -> tuple[Callable[..., Any], ...]:
        if not isinstance(value, Sequence) or not all(map(callable, value)):
            raise ValueError("a list of functions")
        return tuple(value)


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


class ModelName:
    """A second model, or its name. It is checked when it is loaded."""

    def check(self, value: Any) -> object:
        return value


FRACTION, COUNT, FLAG = Number(0, 1), Number(whole=True), OneOf((True, False))


@dataclass(frozen=True)
class Setting:
    name: str
    default: Any  # the value that leaves it off; passing None means the same
    kind: Number | OneOf | Texts | Function | Functions | Biases | ModelName
    help: str

    def check(self, value: Any) -> Any:
        try:
            return self.default if value is None else self.kind.check(value)
        except ValueError as wanted:
            raise ValueError(f"{self.name} must be {wanted}, not {value!r}") from None


@dataclass(frozen=True)
class FilterMethod:
    """Offers function(logits, the setting's value) to `generate`. Using it turns sampling on."""

    function: Callable[[Array, Any], Array]
    setting: Setting


@dataclass(frozen=True)
class PenaltyMethod:
    """Offers function(logits, tokens, the setting's value) to `generate`, under any decoder."""

    function: Callable[..., Array]
    setting: Setting
    tokens: Literal["prompt and output", "output", None]  # with None, that argument is left out
