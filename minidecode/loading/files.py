"""Find a model's files: in a folder, in this package, or on the Hugging Face hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

from minidecode.loading.hub import BUNDLED, Hub, repair_advice

_HUB_NAME = r"(?a)(\w[\w.-]*/)?\w[\w.-]*"
_PACKAGE = Path(__file__).parents[1]
# The wheel holds the weights inside the package. A checkout holds them beside it.
_WEIGHTS = (_PACKAGE if (_PACKAGE / "weights").is_dir() else _PACKAGE.parent) / "weights"


class Files:
    """The files of one model. A hub file is downloaded only when it is asked for."""

    def __init__(self, name: str | Path) -> None:
        self.name, self.folder = str(name), Path(os.path.expanduser(name))
        self.hub: Hub | None = None
        # A folder of training data, say, must not hide the model of the same name.
        named = isinstance(name, str) and not (self.folder / "config.json").is_file()
        if named and name in BUNDLED:
            self.folder = _WEIGHTS / name
        elif named and not self.folder.exists() and re.fullmatch(_HUB_NAME, self.name):
            self.hub = Hub(self.name)
        elif not self.folder.is_dir():
            raise FileNotFoundError(
                f"{self.name} is not a folder, a hub name or one of {', '.join(BUNDLED)}"
            )

    def find(self, file: str) -> Path | None:
        if self.hub:
            return self.hub.find(file)
        return self.folder / file if (self.folder / file).is_file() else None

    def need(self, file: str, advice: str = "") -> Path:
        if path := self.find(file):
            return path
        if self.hub and self.hub.failure:
            raise self.hub.explain(self.hub.failure)
        raise FileNotFoundError(f"{self.name} has no {file}{advice}")

    def text(self, file: str) -> str | None:
        path = self.find(file)
        try:
            return path.read_text(encoding="utf-8-sig") if path else None
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text{repair_advice(self.need(file))}") from error

    def json(self, file: str) -> dict[str, Any]:
        """The object in a JSON file, or an empty one if there is no such file."""
        path, text = f"{file} of {self.name}", self.text(file)
        try:
            content = {} if text is None else json.loads(text)
        except ValueError as error:
            advice = repair_advice(self.need(file))
            raise ValueError(f"{path} is not valid JSON: {error}{advice}") from error
        if not isinstance(content, dict):
            raise ValueError(f"{path} must hold a JSON object")
        return content
