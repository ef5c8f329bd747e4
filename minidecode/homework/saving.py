"""Write new files whole, or not at all."""

import io
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def new_files(folder: Path, names: list[str]) -> Iterator[Path]:
    """A folder to write the named files in. They reach their places only if the block ends well."""

    def require_free() -> None:
        if taken := [name for name in names if os.path.lexists(folder / name)]:
            raise FileExistsError(f"{folder / taken[0]} already exists, and is never overwritten")

    require_free()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as aside:
        yield Path(aside)
        require_free()
        try:
            for name in names:
                Path(aside, name).rename(folder / name)
        except BaseException:
            for name in names:
                (folder / name).unlink(missing_ok=True)
            raise


def zipped(files: Mapping[str, str]) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            member = zipfile.ZipInfo(name)
            member.create_system = 3  # Unix: the scripts stay executable if built on Windows
            member.external_attr = (0o100755 if text.startswith("#!") else 0o100644) << 16
            archive.writestr(member, text, zipfile.ZIP_DEFLATED)
    return content.getvalue()
