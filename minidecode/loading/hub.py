"""Download a model's files from the Hugging Face hub, into the cache that its library keeps.

huggingface_hub takes longer to import than the weights take to load. So it is imported only to
download, and the cache is read here. In the folder of one model:

    refs/main                  the revision that was last downloaded
    snapshots/REVISION/FILE    a file of that revision
    .no_exist/REVISION/FILE    an empty marker: that revision has no such file
"""

import errno
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

BUNDLED = ("shakespeare", "dialogue", "dialogue-latent")


class Hub:
    """One repository. A request is made only for a file that the cache has no record of."""

    def __init__(self, name: str) -> None:
        from huggingface_hub import constants

        self.name = name
        self.root = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
        self.failure: Exception | None = None  # why the request for the list of files failed
        self.revision = self._cached_revision()
        # Not `cached_property`: in Python 3.11, other threads' loads would wait for this request.
        self._listing = cache(self._fetch_listing)

    def find(self, file: str) -> Path | None:
        if self.revision:
            if (path := self.root / "snapshots" / self.revision / file).is_file():
                return path
            if (self.root / ".no_exist" / self.revision / file).is_file():
                return None
        if (listing := self._listing()) is None:  # offline, so only the cached files count
            return None
        revision, files = listing
        if file in files:
            return self._download(file)
        with suppress(OSError):  # a read-only cache costs only a request next time
            marker = self.root / ".no_exist" / revision / file
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
        return None

    def explain(self, error: Exception) -> OSError:
        from huggingface_hub import errors

        if isinstance(error, errors.GatedRepoError):
            return OSError(f"{self.name} is gated: accept its terms, then run `hf auth login`")
        if isinstance(error, errors.RepositoryNotFoundError):
            return FileNotFoundError(f"no folder or public hub model is named {self.name}")
        if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
            return OSError(
                f"{self.name} cannot be saved in the cache, {self.root.parent} ({error.strerror}). "
                "Set HF_HUB_CACHE to a folder that you can write to and that has room"
            )
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        return OSError(
            f"{self.name} is not a folder, and cannot be downloaded from the hub ({cause}). "
            f"These models need no network: {', '.join(BUNDLED)}"
        )

    def _fetch_listing(self) -> tuple[str, set[str]] | None:
        """The revision and the names of its files, or None if the request fails."""
        from huggingface_hub import model_info

        try:
            info = model_info(self.name, revision=self.revision, timeout=10)
        except Exception as error:  # its HTTP client, and so the errors, vary by version
            self.failure = error
            return None
        return str(info.sha), {file.rfilename for file in info.siblings or ()}

    def _download(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            # The first download names no revision, so the library takes main and writes refs/main.
            path = Path(hf_hub_download(self.name, file, revision=self.revision))
        except Exception as error:
            raise self.explain(error) from error
        self.revision = self.revision or self._cached_revision()
        return path

    def _cached_revision(self) -> str | None:
        with suppress(OSError):
            return (self.root / "refs" / "main").read_text("utf-8").strip() or None
        return None


def repair_advice(path: Path) -> str:
    """What to add to the message about a damaged file, if it lies in the hub's cache."""
    # Only plain names match, so the command means the same to bash, cmd.exe and PowerShell.
    cached = re.search(r"/models--([\w.-]+)/snapshots/(\w+)/([\w. -]+)\Z", path.as_posix())
    if not cached:
        return ""
    name, revision, file = cached[1].replace("--", "/"), cached[2], cached[3]
    command = f'hf download {name} "{file}" --revision {revision} --force-download'
    return f". To fetch it again, run `{command}`"
