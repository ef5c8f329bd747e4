"""Read config.json. A setting that changes the maths is used or refused, never ignored."""

import math
from collections.abc import Mapping
from typing import Any


class Config:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def size(self, key: str, default: int | None = None) -> int:
        value = self._get(key, default)
        if type(value) is not int or not 0 < value < 2**31:
            raise ValueError(f"config.json: {key} must be a positive whole number, not {value!r}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self._get(key, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise ValueError(f"config.json: {key} must be a positive number, not {value!r}")
        return float(value)

    def choice(self, key: str, *supported: Any, required: bool = False) -> Any:
        """The value, which must be one of those supported. The first is the default."""
        value = self._get(key, None if required else supported[0])
        if value not in supported:
            choices = ", ".join(map(repr, supported))
            raise ValueError(f"config.json: {key} = {value!r} is not supported (only {choices})")
        return value

    def section(self, key: str) -> "Config":
        value = self._get(key, {})
        if not isinstance(value, dict):
            raise ValueError(f"config.json: {key} must be an object, not {value!r}")
        return Config(value)

    def token_ids(self, key: str) -> list[int]:
        value = self._get(key, [])
        ids = value if isinstance(value, list) else [value]
        if not all(type(token) is int for token in ids):
            raise ValueError(f"{key} must be a token id or a list of them, not {value!r}")
        return ids

    def _get(self, key: str, default: Any) -> Any:
        return default if self.values.get(key) is None else self.values[key]
