"""Reading (source, target) pairs from a table, JSON, or two aligned text files.

A table's separator is the one that reveals a header, or else the one that cuts the most rows into
equally many cells. Files may be joined if they have the same header. Where the layout is in doubt,
the error names the flag to use.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from minidecode.reading import json_records, read_text

Row = tuple[str, list[str]]  # where it is, such as "line 3", and its cells
TextPair = tuple[str, str, str]  # where it is, a source and a target
Columns = Sequence[str] | None  # two names, or two numbers counted from 1

SOURCES = {"source", "src", "input", "prompt", "question", "message"}
SOURCES |= {"instruction", "context", "system"}  # beside another source, these cause an error
TARGETS = {"target", "tgt", "output", "completion", "response", "answer", "reply"}
QUOTED = re.compile(r'"[^"]*(""[^"]*)*"')
MAX_CHARACTERS, MAX_PAIRS = 5000, 1_000_000
HEADER_ROWS = 10  # the header must be among this many first rows
COLUMNS_HINT = "Choose two by name with --columns SOURCE TARGET or, with no header, --columns 1 2"
TITLE_HINT = "A title needs a header row under it, and a line break in a text needs CSV or JSON"


def read_pairs(
    path: Path, targets: Path | None = None, columns: Columns = None, separator: str | None = None
) -> list[TextPair]:
    """The pairs in `path`, or in `path` and `targets` line by line. Empty rows are skipped."""
    text = read_text(path)
    target_text = read_text(targets) if targets else ""
    try:
        if not text.strip():
            raise ValueError("the file is empty")
        if targets:
            pairs = aligned_pairs(text.rstrip().split("\n"), target_text.rstrip().split("\n"))
        elif path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            pairs = json_pairs(text, columns)
        else:
            lines = text.split("\n")
            pairs = table_pairs(lines, columns, separator or find_separator(lines, columns))
        found = [validated(*pair) for pair in islice(pairs, MAX_PAIRS + 1)]
        if not 0 < len(found) <= MAX_PAIRS:
            raise ValueError(f"there must be from 1 to {MAX_PAIRS:,} pairs")
    except ValueError as error:
        files = f"{path} and {targets}" if targets else path
        raise ValueError(f"{files}: {error}") from error
    return found


def validated(where: str, source: str, target: str) -> TextPair:
    for side, text in (("source", source), ("target", target)):
        if not text.strip():
            raise ValueError(f"{where} has no {side}")
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"{where}: the {side} has over {MAX_CHARACTERS} characters")
        if re.search("[\ud800-\udfff]", text):  # a lone surrogate, which JSON can spell
            raise ValueError(f"{where}: the {side} is not valid Unicode")
    return where, source.strip(), target.strip()


def folded(names: Sequence[str]) -> list[str]:
    return [name.strip().casefold() for name in names]


def find_columns(where: str, header: Sequence[str], columns: Columns) -> list[int]:
    """The indices of the source and the target, whatever their case; [] if this is no header."""
    names = folded(header)
    sides = [{name} for name in folded(columns)] if columns else [SOURCES, TARGETS]
    sources, targets = ([i for i, name in enumerate(names) if name in side] for side in sides)
    if not (sources and targets):
        return []
    if len(sources) > 1 or len(targets) > 1:
        raise ValueError(f"{where} has more than one source or target in {header}. {COLUMNS_HINT}")
    return sources + targets


def numbered(columns: Columns) -> list[int]:
    """The indices that `columns` gives as numbers; [] if it gives names, or nothing."""
    if columns and all(column.isdecimal() and int(column) > 0 for column in columns):
        return [int(column) - 1 for column in columns]
    return []


def aligned_pairs(sources: list[str], targets: list[str]) -> Iterator[TextPair]:
    if len(sources) != len(targets):
        raise ValueError(f"they must align, but have {len(sources)} and {len(targets)} lines")
    for line, (source, target) in enumerate(zip(sources, targets), 1):
        if source.strip() or target.strip():
            yield f"line {line}", source, target


def json_pairs(text: str, columns: Columns) -> Iterator[TextPair]:
    records = json_records(text, parse_int=str, parse_float=str)  # a number stays as it was written
    for count, (where, record) in enumerate(records):
        if isinstance(record, dict):
            keys, values = list(record), list(record.values())
            if count == 0 and not columns and go_by_order(keys):
                columns = keys
            if not (indices := find_columns(where, keys, columns)):
                raise ValueError(f"{where} has the keys {keys}: choose two with --columns")
            record = [values[i] for i in indices]
        elif isinstance(record, list) and numbered(columns):
            record = [record[i] for i in numbered(columns) if i < len(record)]
        match record:
            case [str(source), str(target)]:
                yield where, source, target
            case _:
                raise ValueError(f"{where} must hold two strings, a source and a target")


def go_by_order(keys: list[str]) -> bool:
    """Whether these are two keys with the user's own names, so that the first is the source."""
    if len(keys) != 2:
        return False
    first, second = folded(keys)
    is_standard = first in SOURCES and second in TARGETS
    return not (is_standard or first in TARGETS or second in SOURCES)


def table_pairs(lines: list[str], columns: Columns, separator: str) -> Iterator[TextPair]:
    rows = split_rows(lines, separator)
    top = list(islice(rows, HEADER_ROWS))
    header: list[str] = []
    indices, width = [0, 1], 2
    if numbered(columns):
        indices = numbered(columns)
        width = max(len(top[0][1]) if top else 0, max(indices) + 1)
    elif (start := find_header(top, columns)) is not None:
        (where, header), *top = top[start:]
        indices, width = find_columns(where, header, columns), len(header)

    for where, cells in chain(top, rows):
        if folded(cells) == folded(header):  # joined files repeat the header
            continue
        if not numbered(columns) and find_columns(where, cells, columns):
            raise ValueError(
                f"{where} looks like a header, but the columns must be the same in every row. If "
                "it is a pair, remove any real header and use --columns 1 2"
            )
        if not max(indices) < len(cells) <= width:
            problem = f"{where} should have {width} cells split by {separator!r}, not {len(cells)}"
            if len(cells) == 1:
                raise ValueError(f"{problem}. {TITLE_HINT}")
            raise ValueError(problem if header else f"{problem}. {COLUMNS_HINT}")
        yield where, cells[indices[0]], cells[indices[1]]


def find_header(top: list[Row], columns: Columns) -> int | None:
    """The index of the header among a table's first rows, or None if the table has no header."""
    for index, (where, cells) in enumerate(top):
        if find_columns(where, cells, columns):
            # An earlier row of the same width is a pair, and not a title.
            follows_a_pair = any(len(earlier) == len(cells) for _, earlier in top[:index])
            return None if follows_a_pair and not columns else index
    if columns:
        raise ValueError(f"no header row has the columns {columns[0]!r} and {columns[1]!r}")
    if top and set(folded(top[0][1])) & (SOURCES | TARGETS):
        raise ValueError(f"{top[0][0]} may be a header. {COLUMNS_HINT}")
    return None


def find_separator(lines: list[str], columns: Columns) -> str:
    """The one that reveals a header, or else that cuts the most rows into equally many cells."""
    scores = {}
    for separator in "\t,;|":
        widths = Counter[int]()
        with suppress(ValueError):  # with the wrong separator, quotes look misplaced
            for index, (where, cells) in enumerate(islice(split_rows(lines, separator), 100)):
                if len(cells) > 1:
                    widths[len(cells)] += 1
                if index < HEADER_ROWS and find_columns(where, cells, columns):
                    return separator
        scores[separator] = max(widths.values(), default=0)
    plausible = [separator for separator in scores if 2 * scores[separator] > max(scores.values())]
    if len(plausible) != 1 and "\t" not in plausible:  # text seldom holds a tab
        raise ValueError("found no separator, or several: name one, as in --separator ';'")
    return plausible[0]


def split_rows(lines: list[str], separator: str) -> Iterator[Row]:
    """The rows that are not empty, less any empty cells at their ends."""
    ended = (line + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, strict=True, skipinitialspace=True)
    line = 1
    try:
        for cells in map(split_at_tabs, lines) if separator == "\t" else reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield f"line {line}", cells
            line = max(line, reader.line_num) + 1  # a quoted cell may span lines
    except csv.Error as error:
        raise ValueError(f"line {line} has a stray quote or line break, or a huge cell") from error


def split_at_tabs(line: str) -> list[str]:
    """A cell that is quoted as a spreadsheet would do it loses its quotes. Any other is text."""
    cells = map(str.strip, line.split("\t", 100_000))
    return [cell[1:-1].replace('""', '"') if QUOTED.fullmatch(cell) else cell for cell in cells]
