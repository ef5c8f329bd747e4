"""Read one student's files, and find the one that answers each exercise."""

import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from minidecode.homework.exercise import Exercise
from minidecode.homework.exercises import LADDER
from minidecode.homework.ladder import built_in

MAX_FILES = 10_000
MAX_BYTES = 2**28  # of code and of zips, once unpacked
CODE = ".py", ".ipynb"
UNREADABLE = ".rar", ".7z", ".tar", ".gz", ".tgz", ".pdf", ".docx"  # but handed in all the same
ZIP_ERRORS = zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, UnicodeDecodeError
# What a browser or a learning platform adds to the name of a second copy: " (1)" or "-1".
COPY_NUMBER = re.compile(r"( ?\(\d+\)|-\d+)+(?=(\.\w+)+$)")


@dataclass(frozen=True)
class File:
    cells: tuple[str, ...] = ()  # the code of a notebook's cells. A .py file is one cell
    problem: str = ""  # why it could not be read


Files = dict[str, File]  # by path. A zip counts as a folder


class TooLarge(ValueError):
    """A submission is past a limit."""


def read(entries: Mapping[str, Path]) -> Files:
    """All that these folders, zips and files hold, each under the name given to it."""
    files: Files = {}
    unpacked = 0

    def add(path: str, size: int, content: Callable[[], bytes]) -> None:
        nonlocal unpacked
        suffix = suffix_of(path)
        unpacked += size if suffix in (*CODE, ".zip") else 0
        if len(files) >= MAX_FILES or unpacked > MAX_BYTES or path.count("/") > 50:
            limits = f"{MAX_FILES:,} files, {MAX_BYTES >> 20} MB and 50 levels of folders"
            raise TooLarge(f"the submission is too large: the limits are {limits}")
        try:
            files[path] = File(_cells(content(), suffix) if suffix in CODE else ())
            if suffix == ".zip":
                add_zip(path, zipfile.ZipFile(io.BytesIO(content())))
        except TooLarge:
            raise
        except (*ZIP_ERRORS, ValueError, OSError) as error:
            failed = "unzipped" if suffix == ".zip" else "read"
            files[path] = File(problem=f"{path} cannot be {failed}: {error}")

    def add_zip(path: str, archive: zipfile.ZipFile) -> None:
        members = {m.filename.replace("\\", "/"): m for m in archive.infolist()}  # PowerShell's \
        environments = tuple(n.removesuffix("pyvenv.cfg") for n in members if "/pyvenv.cfg" in n)
        for name, member in members.items():
            *folders, file = name.split("/")
            hidden = any(is_hidden(part) for part in folders if part != ".") or file.startswith(".")
            if file and not hidden and not name.startswith(environments):
                inside = str(PurePosixPath(path, name.lstrip("/")))
                add(inside, member.file_size, partial(archive.read, member))

    for name, entry in entries.items():
        for file in _walk(entry) if entry.is_dir() else [entry]:
            size = file.stat().st_size if file.is_file() else 0
            add(str(PurePosixPath(name, *file.relative_to(entry).parts)), size, file.read_bytes)
    return dict(sorted(files.items()))


def read_one(path: Path) -> Files:
    """A student's folder, or the one file or zip that they hand in."""
    if not path.exists():
        raise ValueError(f"{path} is not a folder or a file")
    return read({"" if path.is_dir() else path.name: path})


def _walk(folder: Path) -> Iterator[Path]:
    """Every file at any depth, apart from hidden ones, caches and virtual environments."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not is_hidden(name) and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def is_hidden(folder: str) -> bool:
    return folder.startswith(".") or folder in ("__MACOSX", "__pycache__")


def suffix_of(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


def _cells(content: bytes, suffix: str) -> tuple[str, ...]:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text, so save it as UTF-8") from None
    if suffix == ".py":
        return (text,)
    try:
        cells = json.loads(text)["cells"]
        return tuple("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    except (ValueError, LookupError, TypeError):
        raise ValueError("it is not a whole notebook, so save or download it again") from None


def original_name(path: str) -> str:
    return COPY_NUMBER.sub("", path)


def is_work(path: str) -> bool:
    """Whether a file looks like something handed in, even if it cannot be graded."""
    return suffix_of(path) in (*CODE, ".zip", *UNREADABLE) or ".py." in path.lower()


def named_for(path: str, names: Collection[str], exactly: bool = False) -> str | None:
    """The exercise that a file is named after: Top-P (1).PY or, not `exactly`, lee_31_top_p.py."""
    stem = re.sub("[ -]", "_", original_name(PurePosixPath(path).name).split(".")[0].lower())
    known = {name.lower(): name for name in names} if suffix_of(path) in CODE else {}
    return known.get(stem if exactly or stem in known else re.sub(r"^.+_\d+_", "", stem))


def _bodies(file: File, name: str) -> list[str]:
    """The body of each `def` of a function, less its docstring, its comments and its spaces."""
    definition = re.compile(rf"(?ms)^def {name} *\(.*?\)[^:\n]*:(.*?)(?=^[^\s#]|\Z)")
    return [_bare(body) for cell in file.cells for body in definition.findall(cell)]


def _bare(code: str) -> str:
    return re.sub(r'(?s)""".*?"""|#[^\n]*|\s', "", code)


def answers(files: Files, path: str, exercise: Exercise, names: Collection[str]) -> bool:
    """Whether a file holds work on an exercise, and is not named after another one."""
    name, owner = exercise.name, named_for(path, names)
    if owner not in (name, None):
        return False
    if bodies := _bodies(files[path], name):
        return any(body != _bare(exercise.starter) for body in bodies)
    return owner == name and any(name in cell for cell in files[path].cells)  # it may import it


def locate(files: Files, exercises: Collection[Exercise]) -> dict[str, list[str]]:
    """For each exercise, the files with the best claim to answer it. There may be none."""
    chosen = {exercise.name: exercise for exercise in exercises}
    names = {*LADDER, *chosen}
    owners = {path: named_for(path, names) for path in files}

    def is_started(path: str) -> bool:
        name = owners[path]
        return bool(name and answers(files, path, chosen.get(name) or built_in(name), names))

    def is_stray(path: str) -> bool:
        """Beside a file for each exercise, a .py file with one function is not the hand-in."""
        defined = set(re.findall(r"(?m)^def (\w+)", "\n".join(files[path].cells)))
        return suffix_of(path) == ".py" and len(defined & names) < 2 and any(map(is_started, files))

    general = [path for path in files if not owners[path] and not is_stray(path)]
    claims = {}
    for name, exercise in chosen.items():
        own = [path for path in files if owners[path] == name and is_started(path)]
        folders = {path: path.removesuffix(f"{name}.py") for path in own}
        above_all = [p for p in own if all(other.startswith(folders[p]) for other in own)]
        claims[name] = (
            above_all[:1]
            or own
            or [path for path in general if answers(files, path, exercise, names)]
            or [path for path in files if owners[path] == name][:1]  # a stub, or unreadable
            or [path for path in general if _bodies(files[path], name)][:1]
            or [path for path in files if owners[path] and _bodies(files[path], name)]
        )
    return claims


def attempted(files: Files) -> tuple[str, ...]:
    """The built-in exercises that have a file of their own, or a function in a general file."""
    owners = {path: named_for(path, LADDER) for path in files}
    general = [file for path, file in files.items() if not owners[path]]
    return tuple(n for n in LADDER if n in owners.values() or any(_bodies(f, n) for f in general))


def answer_file(files: Files, name: str, claims: Mapping[str, list[str]]) -> str:
    """The one file that answers an exercise. Where several differ, it never guesses."""
    paths = claims[name]
    if len({files[path] for path in paths}) > 1:
        raise ValueError(f"more than one file has {name}, and they differ: {', '.join(paths[:5])}")
    if paths and not files[paths[0]].problem:
        return paths[0]
    if paths:
        raise ValueError(files[paths[0]].problem)
    used = {path for paths in claims.values() for path in paths}
    others = [path for path in files if path not in used and not named_for(path, LADDER)]
    strays = [path for path in others if is_work(path) and suffix_of(path) != ".zip"]
    only = f", only {', '.join(strays[:5])}" if strays else ""
    problems = [files[path].problem for path in others if files[path].problem]
    raise ValueError("\n".join([f"there is no {name}.py{only}", *problems[:3]]))
