"""Download a model's files from the Hugging Face hub, into the cache that its library keeps."""

import json
from contextlib import suppress
from pathlib import Path

BUNDLED = ("shakespeare", "dialogue", "dialogue-latent")


class Hub:
    """One repository. A note of what a load used lets later loads go without any request.

    huggingface_hub takes longer to import than the weights take to load, so it is imported late.
    """

    def __init__(self, name: str) -> None:
        from huggingface_hub import constants

        self.name = name
        self.root = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
        self.used: set[str] = set()
        self.failure: Exception | None = None
        self.noted = self._read_note()
        if not self.noted:
            self._ask()

    def find(self, file: str) -> Path | None:
        if file not in self.files:
            return None
        self.used.add(file)
        path = self.root / "snapshots" / self.revision / file
        if not path.is_file():
            from huggingface_hub import hf_hub_download

            try:
                hf_hub_download(self.name, file, revision=self.revision)
            except Exception as error:  # its HTTP client, and so the errors, vary by version
                raise self.explain(error) from error
        return path

    def remember(self) -> None:
        if not self.noted and not self.failure:
            with suppress(OSError):  # a read-only cache costs only a request next time
                note = {"revision": self.revision, "files": sorted(self.used)}
                (self.root / "minidecode.json").write_text(json.dumps(note))
                if not (main := self.root / "refs" / "main").exists():  # for any tool, offline
                    main.parent.mkdir(exist_ok=True)
                    main.write_text(self.revision)

    def explain(self, error: Exception) -> OSError:
        from huggingface_hub import errors

        if isinstance(error, errors.GatedRepoError):
            return OSError(f"{self.name} is gated: accept its terms, then run `hf auth login`")
        if isinstance(error, errors.RepositoryNotFoundError):
            return FileNotFoundError(f"no folder or public hub model is named {self.name}")
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        return OSError(
            f"{self.name} is not a folder, and cannot be downloaded from the hub ({cause}). "
            f"These models need no network: {', '.join(BUNDLED)}"
        )

    def _read_note(self) -> bool:
        with suppress(OSError, ValueError, KeyError, TypeError):
            note = json.loads((self.root / "minidecode.json").read_text())
            self.revision, self.files = note["revision"], note["files"]
            return all((self.root / "snapshots" / self.revision / f).is_file() for f in self.files)
        return False

    def _ask(self) -> None:
        from huggingface_hub import model_info, try_to_load_from_cache

        try:
            info = model_info(self.name, timeout=10)
            self.revision, self.files = str(info.sha), [f.rfilename for f in info.siblings or ()]
        except Exception as error:  # offline, perhaps: make do with what another tool has cached
            if not isinstance(cached := try_to_load_from_cache(self.name, "config.json"), str):
                raise self.explain(error) from error
            snapshot, self.failure = Path(cached).parent, error
            self.revision, self.files = snapshot.name, [path.name for path in snapshot.iterdir()]
