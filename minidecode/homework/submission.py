"""Read one student's files, and find the one that answers each exercise."""

import io
import json
import re
import textwrap
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from minidecode.homework.archives import ZIP_ERRORS, Entry, file_entry, list_folder, list_zip
from minidecode.homework.exercise import Exercise
from minidecode.homework.exercises import NAMES, built_in
from minidecode.homework.parsing import cell_magic, definitions
from minidecode.reading import decode_text

MAX_FILES = 10_000
MAX_BYTES = 2**28  # of code and of zips, once unpacked
CODE = ".py", ".ipynb"
UNREADABLE = ".rar", ".7z", ".tar", ".gz", ".tgz", ".pdf", ".docx"  # but handed in all the same
# What a browser or a learning platform adds to the name of a second copy: " (1)" or "-1".
COPY_NUMBER = re.compile(r"( ?\(\d+\)|-\d+)+(?=(\.\w+)+$)")


@dataclass(frozen=True)
class File:
    cells: tuple[str, ...] = ()  # the code of a notebook's cells. A .py file is one cell
    # For each function's name, the body of each definition.
    functions: dict[str, set[str]] = field(default_factory=dict, compare=False)
    problem: str = ""  # why it could not be read


Files = dict[str, File]  # by path. A zip counts as a folder


class TooLarge(ValueError):
    """A submission is past a limit."""


def read_path(path: Path) -> Files:
    """A student's folder, or the one file or zip that they hand in."""
    if not path.exists():
        raise ValueError(f"{path} is not a folder or a file")
    return read_entries(list_folder(path) if path.is_dir() else [file_entry(path, path.name)])


def read_entries(entries: Iterable[Entry]) -> Files:
    files: Files = {}
    unpacked = 0

    def add(path: str, entry: Entry) -> None:
        nonlocal unpacked
        if path.endswith("/"):
            return
        suffix = suffix_of(path)
        unpacked += entry.size if suffix in (*CODE, ".zip") else 0
        if len(files) >= MAX_FILES or unpacked > MAX_BYTES or path.count("/") > 50:
            limits = f"{MAX_FILES:,} files, {MAX_BYTES >> 20} MB and 50 levels of folders"
            raise TooLarge(f"the submission is too large: the limits are {limits}")
        try:
            files[path] = _code_file(entry.read(), suffix) if suffix in CODE else File()
            if suffix == ".zip":
                for member in list_zip(io.BytesIO(entry.read())):
                    add(f"{path}/{member.path}", member)
        except TooLarge:
            raise
        except (*ZIP_ERRORS, ValueError, OSError) as error:
            failed = "unzipped" if suffix == ".zip" else "read"
            files[path] = File(problem=f"{path} cannot be {failed}: {error}")

    for entry in entries:
        add(entry.path, entry)
    return dict(sorted((_written_by_notebooks(files) | files).items()))


def _written_by_notebooks(files: Files) -> Files:
    """The .py files that cells with %%writefile would make."""
    written = {}
    for path, file in files.items():
        for cell in file.cells:
            match cell_magic(cell):
                case ["%%writefile", name] if suffix_of(name) == ".py":
                    code = cell.partition("%%writefile")[2].partition("\n")[2]
                    written[str(PurePosixPath(path).parent / name)] = new = _parsed((code,))
                    for function in file.functions:  # the notebook's own definition counts
                        new.functions.pop(function, None)
    return written


def _code_file(content: bytes, suffix: str) -> File:
    text = decode_text(content, "it")
    return _parsed((text,) if suffix == ".py" else _code_cells(text))


def _parsed(cells: tuple[str, ...]) -> File:
    functions: dict[str, set[str]] = {}
    for name, body in definitions(cells):
        functions.setdefault(name, set()).add(body)
    return File(cells, functions)


def _code_cells(notebook: str) -> tuple[str, ...]:
    try:
        cells = json.loads(notebook)["cells"]
        return tuple("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    except (ValueError, LookupError, TypeError):
        raise ValueError("it is not a whole notebook, so save or download it again") from None


def suffix_of(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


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


def is_started(path: str, file: File, exercise: Exercise, names: Collection[str]) -> bool:
    """Whether a file holds work on an exercise, and is not named after another one."""
    name, owner = exercise.name, named_for(path, names)
    if name in file.functions and owner in (name, None):
        stub = f"def {name}():\n{textwrap.indent(exercise.starter_code, '    ')}"
        return file.functions[name] != {body for _, body in definitions([stub])}
    return owner == name and any(name in cell for cell in file.cells)  # it may import it


def attempted(files: Files) -> list[str]:
    """The built-in exercises that have a file of their own, or a function in a general file."""
    found: set[str] = set()
    for path, file in files.items():
        owner = named_for(path, NAMES)
        found.update([owner] if owner else file.functions)
    return [name for name in NAMES if name in found]


def locate(files: Files, exercises: Collection[Exercise]) -> dict[str, list[str]]:
    """For each exercise, the files with the best claim to answer it. There may be none."""
    chosen = {exercise.name: exercise for exercise in exercises}
    names = {*NAMES, *chosen}
    owners = {path: name for path in files if (name := named_for(path, names))}
    started = [
        path
        for path, name in owners.items()
        if is_started(path, files[path], chosen.get(name) or built_in(name), names)
    ]
    general = [path for path in files if path not in owners]
    if started:  # a .py file that holds just one exercise is then misnamed, or a draft
        general = [
            path
            for path in general
            if suffix_of(path) != ".py" or len(names & files[path].functions.keys()) > 1
        ]

    claims = {}
    for name, exercise in chosen.items():
        own = [path for path in started if owners[path] == name]
        topmost = [p for p in own if all(o.startswith(p.removesuffix(f"{name}.py")) for o in own)]
        claims[name] = (
            topmost[:1]
            or own
            or [path for path in general if is_started(path, files[path], exercise, names)]
            or [path for path in owners if owners[path] == name][:1]  # a stub, or unreadable
            or [path for path in general if name in files[path].functions][:1]  # a stub
            or [path for path in owners if name in files[path].functions]  # in another's file
        )
    return claims


def answer_file(files: Files, name: str, claims: dict[str, list[str]]) -> str:
    """The one file that answers an exercise, or a ValueError that says why there is none."""
    paths = claims[name]
    if len({files[path] for path in paths}) > 1:
        raise ValueError(f"more than one file has {name}, and they differ: {', '.join(paths[:5])}")
    if paths and not files[paths[0]].problem:
        return paths[0]
    if paths:
        raise ValueError(files[paths[0]].problem)
    used = {path for paths in claims.values() for path in paths}
    others = [path for path in files if path not in used and not named_for(path, NAMES)]
    strays = [path for path in others if is_work(path) and suffix_of(path) != ".zip"]
    only = f", only {', '.join(strays[:5])}" if strays else ""
    problems = [files[path].problem for path in others if files[path].problem]
    raise ValueError("\n".join([f"there is no {name}.py{only}", *problems[:3]]))
