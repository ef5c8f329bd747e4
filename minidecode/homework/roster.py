"""Split a class's export into students. Where it is unclear whose a file is, refuse to guess."""

import os
import re
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from minidecode.homework import handin
from minidecode.homework.exercise import Exercise
from minidecode.homework.exercises import LADDER
from minidecode.homework.handin import CODE, File, Files, named_for, suffix_of

MAX_EXPORTED = 2**32  # bytes, once unpacked
ADVICE = "Give each student one folder or zip, and put those side by side"
# First Last_123456_assignsubmission_file_top_k.py, or a folder whose name stops before top_k.py.
MOODLE = re.compile(r"(?P<owner>.+?)_assignsubmission_[a-z0-9]+(_|$)(?P<file>.*)")
# HW 3_username_attempt_2027-01-02-10-11-12_top_k.py, and a receipt whose name ends in -12.txt.
BLACKBOARD = re.compile(r"(?P<owner>.+?)_attempt_(?P<time>\d{4}(-\d\d){5})_?(?P<file>.*)")
# lastfirst_LATE_12350_9876547_top_k.py: the student's id, then the file's. LATE is optional. If
# grading is anonymous, anon_aB3xZ stands for the name and id. Typed text or a link has no file id.
CANVAS = re.compile(
    r"(?P<owner>(LATE_)?anon_[A-Za-z0-9]{5}|.+?_\d+)_(\d{5,}_|(?=(text|link)\.html$))(?P<file>.+)"
)
GRADESCOPE = re.compile(r"submission_\d+")  # a folder for each student


def read_class(export: Path, exercises: Collection[Exercise]) -> tuple[dict[str, Files], list[str]]:
    """Each student's files, from a folder or a zip, and the names of those that are nobody's."""
    names = {*LADDER, *(exercise.name for exercise in exercises)}
    if not export.exists():
        raise ValueError(f"{export} is not a folder or a zip")
    with tempfile.TemporaryDirectory() as scratch:
        folder = _unwrapped(_unpack(export, Path(scratch)) if export.is_file() else export, names)
        entries, students = _submitted(folder), {}
        for student, parts in sorted(_by_student(entries, names).items()):
            try:
                students[student] = handin.read(parts)
            except handin.TooLarge as error:
                students[student] = {"": File(problem=str(error))}
            if not any(map(_is_from_a_platform, parts.values())):
                _require_one_student(student, students[student], exercises, names)
        if not students:
            raise ValueError(f"{export} has no submissions. {ADVICE}")
        return students, [path.name for path in _visible(folder) if path not in entries]


def _unpack(archive: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(archive) as zipped:
            if sum(member.file_size for member in zipped.infolist()) > MAX_EXPORTED:
                raise ValueError(f"{archive} unpacks to more than {MAX_EXPORTED >> 30} GB")
            for member in zipped.infolist():
                member.filename = member.filename.replace("\\", "/")  # as PowerShell writes them
                zipped.extract(member, folder)
    except handin.ZIP_ERRORS as error:
        raise ValueError(f"{archive} cannot be unzipped: {error}") from error
    return folder


def _visible(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if not handin.is_hidden(path.name)]


def _submitted(folder: Path) -> list[Path]:
    return [
        path
        for path in _visible(folder)
        if path.is_dir() or _is_from_a_platform(path) or handin.is_work(path.name)
    ]


def _is_from_a_platform(path: Path) -> bool:
    patterns = MOODLE, BLACKBOARD, GRADESCOPE if path.is_dir() else CANVAS
    return any(pattern.fullmatch(path.name) for pattern in patterns)


def _unwrapped(export: Path, names: Collection[str]) -> Path:
    """The folder that holds the class, which may lie inside other folders."""
    folder, inside = export, _submitted(export)
    while len(inside) == 1 and inside[0].is_dir() and not _is_from_a_platform(inside[0]):
        folder, inside = inside[0], _submitted(inside[0])
    is_class = len(inside) > 1 or any(map(_is_from_a_platform, inside))
    is_one_student = any(named_for(path.name, names, exactly=True) for path in inside)
    return folder if is_class and not is_one_student else export


def _split(entry: Path, names: Collection[str]) -> tuple[str, str]:
    """Whose an entry is, and its name among that student's files: "" for their own folder."""
    name = entry.name
    for pattern in (MOODLE, BLACKBOARD) if entry.is_dir() else (MOODLE, BLACKBOARD, CANVAS):
        if match := pattern.fullmatch(name):
            return match["owner"], match["file"]
    if entry.is_dir():
        return name, ""
    if named_for(name, names, exactly=True):
        raise ValueError(f"cannot tell whose {name} is. {ADVICE}")
    for underscore in re.finditer("_", name):  # team_1_top_k.py
        if named_for(name[underscore.end() :], names, exactly=True):
            return name[: underscore.start()], name[underscore.end() :]
    return entry.stem, name


def _by_student(entries: list[Path], names: Collection[str]) -> dict[str, dict[str, Path]]:
    splits = {entry: _split(entry, names) for entry in entries}
    prefixes = sorted({owner for e, (owner, file) in splits.items() if file not in ("", e.name)})
    groups: dict[str, list[tuple[str, Path]]] = defaultdict(list)
    for entry, (owner, file) in splits.items():
        if file == entry.name and suffix_of(file) == ".py":  # team_1_helpers.py is team_1's too
            owner = next((p for p in reversed(prefixes) if file.startswith(f"{p}_")), owner)
            file = file.removeprefix(f"{owner}_")
        groups[owner].append((file, entry))

    # Canvas starts each name with the student's. If all start alike, as hw_3_20231234_ada.zip and
    # hw_3_20231235_bob.zip do, they may only look like Canvas's.
    start_alike = len({entry.name.split("_")[0] for entry in entries} - {"anon", "LATE"}) == 1
    for owner, group in groups.items():
        listed = ", ".join(entry.name for _, entry in group[:6])
        if len({match["time"] for _, e in group if (match := BLACKBOARD.fullmatch(e.name))}) > 1:
            raise ValueError(f"{owner} has several attempts: {listed}. Keep the one that counts")
        files = [file for file, _ in group if file]
        whole = [f for f in files if suffix_of(f) in (*CODE, ".zip") and not named_for(f, names)]
        like_canvas = any(CANVAS.fullmatch(entry.name) for _, entry in group)
        if len(set(files)) < len(files) or (like_canvas and start_alike and len(whole) > 1):
            raise ValueError(f"cannot tell whether these are one student's: {listed}. {ADVICE}")
        # Moodle gives a student one folder for files, and others for typed text and for comments.
        group.sort(key=lambda part: "_assignsubmission_file" in part[1].name)
    return {owner: dict(group) for owner, group in groups.items()}


def _require_one_student(
    student: str, files: Files, exercises: Collection[Exercise], names: Collection[str]
) -> None:
    """Refuse a folder in which several parts answer one exercise: it may be a whole section."""
    answers = [[path for path in files if handin.answers(files, path, e, names)] for e in exercises]
    paths = [PurePosixPath(path) for each in answers for path in each]
    top = os.path.commonpath([str(path.parent) for path in paths] or [""]).replace(os.sep, "/")
    if any(
        p.parent == PurePosixPath(top) and named_for(p.name, names, exactly=True) for p in paths
    ):
        return
    for each in answers:
        parts = [handin.original_name(PurePosixPath(p).relative_to(top).parts[0]) for p in each]
        if len({PurePosixPath(part).stem if handin.is_work(part) else part for part in parts}) > 1:
            raise ValueError(
                f"cannot tell whether {student} is one student or several: it holds "
                f"{', '.join(each[:6])}. {ADVICE}; or, if these are copies, keep one"
            )
