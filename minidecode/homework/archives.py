"""List a folder or a zip in one form, and make a zip."""

import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

ZIP_ERRORS = zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, UnicodeDecodeError
VIRTUAL_ENVIRONMENT = "pyvenv.cfg"  # every one has this file


class Entry(NamedTuple):
    path: str  # relative, with / between its parts. A folder's ends in /
    size: int = 0
    read: Callable[[], bytes] = bytes


def file_entry(file: Path, path: str) -> Entry:
    return Entry(path, file.stat().st_size if file.is_file() else 0, file.read_bytes)


def list_folder(folder: Path) -> Iterator[Entry]:
    """Everything at any depth, apart from hidden files, caches and virtual environments."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [
            name
            for name in folders
            if not _is_hidden(name) and not Path(parent, name, VIRTUAL_ENVIRONMENT).exists()
        ]
        inside = Path(parent).relative_to(folder)
        for name in folders:
            yield Entry((inside / name).as_posix() + "/")
        for name in names:
            if not _is_hidden(name):
                yield file_entry(Path(parent, name), (inside / name).as_posix())


def list_zip(file: IO[bytes]) -> Iterator[Entry]:
    """As `list_folder`. The entries can be read for as long as the file is open."""
    archive = zipfile.ZipFile(file)
    # PowerShell writes \ in place of /.
    members = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
    markers = [name for name in members if name.endswith(f"/{VIRTUAL_ENVIRONMENT}")]
    environments = tuple(name.removesuffix(VIRTUAL_ENVIRONMENT) for name in markers)
    for name, member in members.items():
        parts = PurePosixPath(name.lstrip("/")).parts
        if parts and not any(map(_is_hidden, parts)) and not name.startswith(environments):
            path = "/".join(parts) + ("/" if name.endswith("/") else "")
            yield Entry(path, member.file_size, partial(archive.read, member))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def zipped(files: Mapping[str, str]) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            member = zipfile.ZipInfo(name)
            member.create_system = 3  # Unix: the scripts stay executable if built on Windows
            member.external_attr = (0o100755 if text.startswith("#!") else 0o100644) << 16
            archive.writestr(member, text, zipfile.ZIP_DEFLATED)
    return content.getvalue()
