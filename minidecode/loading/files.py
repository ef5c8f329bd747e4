"""Find a model's files: in a folder, in this package, or on the Hugging Face hub."""

import json
import re
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
# The wheel holds the weights inside the package. A checkout holds them beside it.
_WEIGHTS = (_PACKAGE if (_PACKAGE / "weights").is_dir() else _PACKAGE.parent) / "weights"
BUNDLED = ("shakespeare", "dialogue", "dialogue-latent")


class Files:
    """The files of one model. A hub file is downloaded when first asked for, and never again."""

    def __init__(self, name: str | Path) -> None:
        self.name = str(name)
        self.revision = "main"
        self.folder: Path | None = Path(name).expanduser()
        if name in BUNDLED and not (self.folder / "config.json").is_file():
            self.folder = _WEIGHTS / name
        elif isinstance(name, str) and not self.folder.exists() and _is_hub_name(name):
            self.folder = None
            self.revision = self.need("config.json").parent.name  # the rest must match this one
        elif not self.folder.is_dir():
            raise FileNotFoundError(
                f"{self.name!r} is not a folder, a hub name or a bundled model ({', '.join(BUNDLED)})"
            )

    def need(self, file: str) -> Path:
        if path := self.find(file, needed=True):
            return path
        raise FileNotFoundError(f"{self.name} has no {file}")

    def find(self, file: str, needed: bool = False) -> Path | None:
        if self.folder:
            return self.folder / file if (self.folder / file).is_file() else None
        from huggingface_hub import try_to_load_from_cache  # slow to import

        # It gives a path, a marker that the hub has no such file, or None if it does not know.
        if known := try_to_load_from_cache(self.name, file, revision=self.revision):
            return Path(known) if isinstance(known, str) else None
        return self._download(file, needed)

    def json(self, file: str) -> dict[str, Any]:
        """The object in a JSON file, or an empty one if there is no such file."""
        if not (path := self.find(file)):
            return {}
        try:
            content = json.loads(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from error
        if not isinstance(content, dict):
            raise ValueError(f"{path} must hold a JSON object")
        return content

    def _download(self, file: str, needed: bool) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.name, file, revision=self.revision))
        except errors.GatedRepoError as error:
            raise OSError(
                f"{self.name} is gated: accept its terms on the hub, then run `hf auth login`"
            ) from error
        except errors.RepositoryNotFoundError as error:
            raise FileNotFoundError(
                f"no folder or public hub model is named {self.name}"
            ) from error
        except Exception as error:  # each version of the library has its own HTTP client's errors
            offline = isinstance(error, errors.LocalEntryNotFoundError)
            if isinstance(error, errors.EntryNotFoundError) and not (offline and needed):
                return None
            cause = "the hub cannot be reached, or refuses it" if offline else error
            raise OSError(
                f"cannot download {file} of {self.name}: {cause}. "
                f"These models need no network: {', '.join(BUNDLED)}"
            ) from error


def _is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII))
