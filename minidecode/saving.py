"""Write a file whole, or not at all."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4


def writable(path: str | Path) -> Path:
    """The real file behind a path, or an error that says why it cannot be written."""
    real = Path(os.path.realpath(Path(path).expanduser()))
    if not real.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {real.parent}")
    if real.exists() and not real.is_file():
        raise OSError(f"cannot write {path}: it is a folder or a device, not a file")
    if not all(os.access(place, os.W_OK) for place in (real, real.parent) if place.exists()):
        raise PermissionError(f"cannot write {path}: it or its folder is read-only")
    return real


def write(path: str | Path, content: str | bytes) -> None:
    write_all({Path(path): content})


def write_all(contents: Mapping[Path, str | bytes]) -> None:
    """Write each file aside, and only then rename them, so that a full disk changes none."""
    renames = {}
    try:
        for path, content in contents.items():
            real = writable(path)
            # Not in a temporary folder: on Windows, the file would keep its owner-only permissions.
            aside = real.with_name(f".saving-{uuid4().hex}")
            renames[aside] = real
            try:
                aside.touch()
                if real.exists():
                    aside.chmod(real.stat().st_mode)
                if isinstance(content, str):
                    aside.write_text(content, encoding="utf-8")
                else:
                    aside.write_bytes(content)
            except OSError as error:
                raise OSError(f"cannot write {path}: {error.strerror}") from error
        for aside, real in renames.items():
            aside.replace(real)
    finally:
        for aside in renames:
            aside.unlink(missing_ok=True)


def write_figure(path: Path, figure: Any) -> None:
    """Save a matplotlib figure, in the format that the path's suffix names."""
    figure.savefig(image := io.BytesIO(), format=path.suffix[1:].lower(), dpi=150)
    write(path, image.getvalue())


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise FileExistsError(f"{path} already exists, and is never overwritten")


def write_new(folder: Path, contents: Mapping[str, str | bytes]) -> None:
    """Write several files that must not exist yet: all of them, or none."""
    for name in contents:
        require_new(folder / name)
    folder.mkdir(parents=True, exist_ok=True)
    write_all({folder / name: content for name, content in contents.items()})
