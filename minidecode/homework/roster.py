"""Split a class's export into students. Where it is unclear whose a file is, refuse to guess."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from minidecode.homework import submission
from minidecode.homework.archives import ZIP_ERRORS, Entry, list_folder, list_zip
from minidecode.homework.exercise import Exercise
from minidecode.homework.exercises import NAMES
from minidecode.homework.submission import CODE, File, Files, is_work, named_for, suffix_of

# The files and folders at one level of an export, each with the entries that it holds. A folder's
# name ends in /, and its entries' paths are relative to it. A file holds one entry, with no path.
Level = dict[str, list[Entry]]

ADVICE = "Give each student one folder or zip, and put those side by side"
# First Last_123456_assignsubmission_file_top_k.py, or a folder whose name stops before top_k.py.
MOODLE = re.compile(r"(?P<owner>.+?)_assignsubmission_[a-z0-9]+(_/?|/|$)(?P<file>.*)")
# HW 3_username_attempt_2027-01-02-10-11-12_top_k.py, and a receipt whose name ends in -12.txt.
BLACKBOARD = re.compile(r"(?P<owner>.+?)_attempt_(?P<time>\d{4}(-\d\d){5})_?/?(?P<file>.*)")
# lastfirst_LATE_12350_9876547_top_k.py: the student's id, then the file's. LATE is optional. If
# grading is anonymous, anon_aB3xZ stands for the name and id. Typed text or a link has no file id.
CANVAS = re.compile(
    r"(?P<owner>(LATE_)?anon_[A-Za-z0-9]{5}|.+?_\d+)_"
    r"(\d{5,}_|(?=(text|link)\.html$))(?P<file>[^/]+)"
)
GRADESCOPE = re.compile(r"(?P<owner>submission_\d+)/(?P<file>)")


def read_class(export: Path, exercises: Collection[Exercise]) -> tuple[dict[str, Files], list[str]]:
    """Each student's files, from a folder or a zip, and the names of those that are nobody's."""
    if export.is_dir():
        return _split_class(export, list_folder(export), exercises)
    if not export.exists():
        raise ValueError(f"{export} is not a folder or a zip")
    try:
        with open(export, "rb") as file:
            return _split_class(export, list_zip(file), exercises)
    except ZIP_ERRORS as error:
        raise ValueError(f"{export} cannot be unzipped: {error}") from error


def _split_class(
    export: Path, entries: Iterable[Entry], exercises: Collection[Exercise]
) -> tuple[dict[str, Files], list[str]]:
    names = {*NAMES, *(exercise.name for exercise in exercises)}
    level = _class_level(_level(entries), names)
    if not (items := _submitted(level)):
        raise ValueError(f"{export} has no submissions. {ADVICE}")
    students = {}
    for student, parts in sorted(_by_student(items, names).items()):
        own = [e._replace(path=name + e.path) for item, name in parts.items() for e in level[item]]
        try:
            students[student] = submission.read_entries(entry for entry in own if entry.path)
        except submission.TooLarge as error:
            students[student] = {"": File(problem=str(error))}
        if not any(map(_platform_match, parts)):
            _require_one_student(student, students[student], exercises, names)
    return students, [item for item in level if item not in items]


def _level(entries: Iterable[Entry]) -> Level:
    level = defaultdict(list)
    for entry in entries:
        name, slash, rest = entry.path.partition("/")
        if name:
            level[name + slash].append(entry._replace(path=rest))
    return dict(sorted(level.items()))


def _submitted(level: Level) -> list[str]:
    return [item for item in level if item.endswith("/") or _platform_match(item) or is_work(item)]


def _platform_match(item: str) -> re.Match[str] | None:
    matches = (pattern.fullmatch(item) for pattern in (MOODLE, BLACKBOARD, CANVAS, GRADESCOPE))
    return next(filter(None, matches), None)


def _class_level(top: Level, names: Collection[str]) -> Level:
    """The level that holds the class, which may lie inside other folders."""
    level, items = top, _submitted(top)
    while len(items) == 1 and items[0].endswith("/") and not _platform_match(items[0]):
        level = _level(level[items[0]])
        items = _submitted(level)
    is_class = len(items) > 1 or any(map(_platform_match, items))
    is_one_student = any(named_for(item, names, exactly=True) for item in items)
    return level if is_class and not is_one_student else top


def _owner_and_name(item: str, names: Collection[str]) -> tuple[str, str]:
    """Whose an item is, and its name among that student's files: "" for their own folder."""
    if match := _platform_match(item):
        return match["owner"], match["file"]
    if item.endswith("/"):
        return item.removesuffix("/"), ""
    if named_for(item, names, exactly=True):
        raise ValueError(f"cannot tell whose {item} is. {ADVICE}")
    for underscore in re.finditer("_", item):  # team_1_top_k.py
        if named_for(item[underscore.end() :], names, exactly=True):
            return item[: underscore.start()], item[underscore.end() :]
    return PurePosixPath(item).stem, item


def _by_student(items: list[str], names: Collection[str]) -> dict[str, dict[str, str]]:
    """For each student, their items, and the name of each among that student's files."""
    splits = {item: _owner_and_name(item, names) for item in items}
    prefixes = sorted({owner for item, (owner, name) in splits.items() if name not in ("", item)})
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for item, (owner, name) in splits.items():
        if name == item and suffix_of(name) == ".py":  # team_1_helpers.py is team_1's too
            owner = next((p for p in reversed(prefixes) if name.startswith(f"{p}_")), owner)
            name = name.removeprefix(f"{owner}_")
        groups[owner][item] = name

    # Canvas starts each name with the student's. If all start alike, as hw_3_20231234_ada.zip and
    # hw_3_20231235_bob.zip do, they may only look like Canvas's.
    start_alike = len({item.split("_")[0] for item in items} - {"anon", "LATE"}) == 1
    for owner, group in groups.items():
        listed = ", ".join(list(group)[:6])
        if len({match["time"] for match in map(BLACKBOARD.fullmatch, group) if match}) > 1:
            raise ValueError(f"{owner} has several attempts: {listed}. Keep the one that counts")
        files = [name for name in group.values() if name]
        whole = [f for f in files if suffix_of(f) in (*CODE, ".zip") and not named_for(f, names)]
        like_canvas = any(map(CANVAS.fullmatch, group))
        if len(set(files)) < len(files) or (like_canvas and start_alike and len(whole) > 1):
            raise ValueError(f"cannot tell whether these are one student's: {listed}. {ADVICE}")
    return groups


def _require_one_student(
    student: str, files: Files, exercises: Collection[Exercise], names: Collection[str]
) -> None:
    """Refuse a folder in which several parts answer one exercise: it may be a whole section."""
    answers = [
        [path for path, file in files.items() if submission.is_started(path, file, exercise, names)]
        for exercise in exercises
    ]
    paths = [path for each in answers for path in each]
    top = posixpath.commonpath([posixpath.dirname(path) for path in paths] or [""])
    if any(posixpath.dirname(p) == top and named_for(p, names, exactly=True) for p in paths):
        return
    for each in answers:
        parts = [submission.original_name(PurePosixPath(p).relative_to(top).parts[0]) for p in each]
        if len({PurePosixPath(part).stem if is_work(part) else part for part in parts}) > 1:
            raise ValueError(
                f"cannot tell whether {student} is one student or several: it holds "
                f"{', '.join(each[:6])}. {ADVICE}; or, if these are copies, keep one"
            )
