"""Reading (source, target) pairs from a table, JSON Lines, or two aligned text files."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

Row = tuple[int, list[str]]  # a line number and its cells
Columns = tuple[str, str]

USUAL_COLUMNS = [
    ("source", "target"),
    ("src", "tgt"),
    ("input", "output"),
    ("input", "target"),
    ("prompt", "completion"),
    ("prompt", "response"),
    ("question", "answer"),
    ("message", "reply"),
]
MOST_CHARACTERS = 5000  # in one text
MOST_LINES, LARGEST_FILE = 1_000_000, 100_000_000
HINT = "A header row settles the layout: name its two columns with --columns SOURCE TARGET"


class TextPair(NamedTuple):
    line: int
    source: str
    target: str


def read_pairs(
    path: Path, targets: Path | None = None, columns: Columns | None = None
) -> list[TextPair]:
    """The pairs in `path`, or in `path` and `targets` line by line. Empty rows are skipped."""
    if targets is not None and columns is not None:
        raise ValueError("two aligned files have no columns to choose")
    names = USUAL_COLUMNS if columns is None else [columns]
    text = read_text(path)
    other = None if targets is None else read_text(targets)
    try:
        if other is not None:
            rows = aligned_rows(text, other)
        elif path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            rows = json_rows(text, names, insist=columns is not None)
        else:
            rows = table_rows(text, names, insist=columns is not None)
        return [checked(line, cells) for line, cells in rows]
    except ValueError as error:
        raise ValueError(f"{path}{f' and {targets}' if targets else ''}: {error}") from error


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_FILE + 1)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8 (or 'CSV UTF-8')") from error
    if len(text) > LARGEST_FILE or text.count("\n") > MOST_LINES:
        limits = f"{MOST_LINES:,} lines and {LARGEST_FILE:,} characters"
        raise ValueError(f"{path} is too large to train on: the limits are {limits}")
    if not text.strip():
        raise ValueError(f"{path} is empty")
    return text


def checked(line: int, cells: Sequence[str]) -> TextPair:
    source, target = (cell.strip() for cell in cells)
    for side, text in (("source", source), ("target", target)):
        if not text:
            raise ValueError(f"line {line} has no {side}")
        if len(text) > MOST_CHARACTERS:
            raise ValueError(f"line {line}: the {side} has over {MOST_CHARACTERS} characters")
        if "\0" in text or text.encode(errors="replace").decode() != text:
            raise ValueError(f"line {line}: the {side} is not valid UTF-8 text")
    return TextPair(line, source, target)


def find_columns(header: Sequence[str], names: Sequence[Columns]) -> list[int] | None:
    """Where a header has the source and the target, whatever their case."""
    folded = [cell.strip().casefold() for cell in header]
    for pair in names:
        if all(folded.count(name.casefold()) == 1 for name in pair):
            return [folded.index(name.casefold()) for name in pair]
    return None


def aligned_rows(sources: str, targets: str) -> Iterator[Row]:
    left, right = sources.rstrip().split("\n"), targets.rstrip().split("\n")
    if len(left) != len(right):
        raise ValueError(f"they must align, but have {len(left)} and {len(right)} lines")
    for line, (source, target) in enumerate(zip(left, right, strict=True), start=1):
        if source.strip() or target.strip():
            yield line, [source, target]


def json_rows(text: str, names: Sequence[Columns], insist: bool) -> Iterator[Row]:
    """Objects with the named keys. Unless we `insist`, also any two keys, or lists of two."""
    for line, written in enumerate(text.split("\n"), start=1):
        if not written.strip():
            continue
        try:
            record = json.loads(written, parse_int=str, parse_float=str)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"line {line} is not one whole JSON value") from error
        if isinstance(record, dict):
            keys, values = list(record), list(record.values())
            if not insist and len(keys) == 2 and not find_columns(keys, names):
                names = [(keys[0], keys[1])]
            if not (places := find_columns(keys, names)):
                raise ValueError(f"line {line} has the keys {keys}: choose two with --columns")
            record, insist = [values[place] for place in places], True  # later lines must agree
        if not isinstance(record, list) or [type(value) for value in record] != [str, str]:
            raise ValueError(f"line {line} must hold two strings, a source and a target")
        yield line, record


def table_rows(text: str, names: Sequence[Columns], insist: bool) -> Iterator[Row]:
    """The named columns under a header. Unless we `insist`, also two columns with no header."""
    tables = {separator: split_table(text, separator) for separator in "\t,;|"}
    for separator, rows in tables.items():
        for index, (line, header) in enumerate(rows[:10]):  # a title may come first
            if places := find_columns(header, names):
                if not insist and any(len(cells) == len(header) for _, cells in rows[:index]):
                    raise ValueError(f"line {line} looks like a header, but follows a pair. {HINT}")
                body = [row for row in rows[index:] if row[1] != header]  # joined files repeat it
                return select(body, places, len(header), separator, "")
    if insist:
        raise ValueError(f"no header row has the columns {names[0][0]!r} and {names[0][1]!r}")
    separator = likeliest_separator(tables)
    return select(tables[separator], [0, 1], 2, separator, f". {HINT}")


def likeliest_separator(tables: dict[str, list[Row]]) -> str:
    """A tab if most rows have one, since text seldom does. Else what splits most rows in two."""
    if 2 * sum(len(cells) > 1 for _, cells in tables["\t"]) >= len(tables["\t"]):
        return "\t"
    fits = Counter({mark: sum(len(row) == 2 for _, row in rows) for mark, rows in tables.items()})
    (best, most), (second, next_most) = fits.most_common(2)
    if not most:
        raise ValueError(f"no row has two cells split by a tab, comma or semicolon. {HINT}")
    if next_most >= 0.9 * most:
        raise ValueError(f"both {best!r} and {second!r} could be the separator. {HINT}")
    return best


def select(
    rows: Sequence[Row], places: list[int], width: int, separator: str, hint: str
) -> Iterator[Row]:
    for line, cells in rows:
        if not cells:
            raise ValueError(f"line {line} has a stray or unclosed quotation mark, or a huge cell")
        if not max(places) < len(cells) <= width:
            raise ValueError(
                f"line {line} should have {width} cells split by {separator!r}, "
                f"not {len(cells)}{hint}"
            )
        yield line, [cells[place] for place in places]


def split_table(text: str, separator: str) -> list[Row]:
    """The rows that are not empty, less their trailing empty cells. A broken row has no cells."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
    rows: list[Row] = []
    line = 1
    try:
        for cells in reader:
            if cells:
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        rows.append((line, []))
    # Spreadsheets quote their tab-separated cells, but in most such files a quote is only text.
    if separator == "\t" and any(not cells or "\t" in "".join(cells) for _, cells in rows):
        rows = [(line, row.split("\t")) for line, row in enumerate(text.split("\n"), start=1)]
    rows = [(line, cells) for line, cells in rows if not cells or "".join(cells).strip()]
    for _, cells in rows:
        while cells and not cells[-1].strip():
            cells.pop()
    return rows
