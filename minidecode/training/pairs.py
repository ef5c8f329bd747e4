"""Reading (source, target) pairs from a table, JSON, or two aligned text files.

`docs/training.md` states the rules. Where they leave a doubt, the error names the flag to use.
"""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path

Row = tuple[int, Sequence[str]]  # a line number and its cells
TextPair = tuple[int, str, str]  # a line number, a source and a target
Columns = Sequence[str] | None  # two names, or two numbers counted from 1

SOURCES = {"source", "src", "input", "prompt", "question", "message"}
SOURCES |= {"instruction", "context", "system"}  # beside another source, these cause an error
TARGETS = {"target", "tgt", "output", "completion", "response", "answer", "reply"}
QUOTED = re.compile(r'"[^"]*(""[^"]*)*"')
MAX_CHARACTERS, MAX_LINES, MAX_BYTES = 5000, 1_000_000, 100_000_000
HINT = "Choose two by name with --columns SOURCE TARGET or, if there is no header, --columns 1 2"
ONE_CELL = "A title needs a header row under it, and a line break in a text needs CSV or JSON"


def read_pairs(
    path: Path, targets: Path | None = None, columns: Columns = None, separator: str | None = None
) -> list[TextPair]:
    """The pairs in `path`, or in `path` and `targets` line by line. Empty rows are skipped."""
    lines, others = read_lines(path), read_lines(targets) if targets else []
    rows: Iterator[Row]
    try:
        if targets and len(lines) != len(others):
            raise ValueError(f"they must align, but have {len(lines)} and {len(others)} lines")
        if targets:
            rows = (row for row in enumerate(zip(lines, others), 1) if "".join(row[1]).strip())
        elif path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            rows = json_rows("\n".join(lines), columns)
        else:
            rows = table_rows(lines, columns, separator or find_separator(lines, columns))
        return [checked(count, line, *cells) for count, (line, cells) in enumerate(rows, 1)]
    except ValueError as error:
        raise ValueError(f"{path}{f' and {targets}' if targets else ''}: {error}") from error


def read_lines(path: Path) -> list[str]:
    """A line feed ends a line. So does a carriage return, but only in a file with no line feed."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    end = b"\n" if b"\n" in data else b"\r"
    if len(data) > MAX_BYTES or data.count(end) > MAX_LINES:
        raise ValueError(f"{path} is over the limit: {MAX_LINES:,} lines, {MAX_BYTES:,} bytes")
    if not data.strip():
        raise ValueError(f"{path} is empty")
    try:  # line by line, since each of several joined files may start with a byte-order mark
        return [line.decode("utf-8-sig").rstrip("\r") for line in data.rstrip().split(end)]
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8 (or 'CSV UTF-8')") from error


def checked(count: int, line: int, source: str, target: str) -> TextPair:
    if count > MAX_LINES:  # a JSON array can hold any number on one line
        raise ValueError(f"there are over {MAX_LINES:,} pairs")
    for side, text in (("source", source), ("target", target)):
        if not text.strip():
            raise ValueError(f"line {line} has no {side}")
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"line {line}: the {side} has over {MAX_CHARACTERS} characters")
        if "\0" in text or text.encode(errors="replace").decode() != text:
            raise ValueError(f"line {line}: the {side} is not valid UTF-8 text")
    return line, source.strip(), target.strip()


def find_columns(line: int, header: Sequence[str], columns: Columns) -> list[int]:
    """The places of the source and the target, whatever their case; [] if this is no header."""
    names = [name.strip().casefold() for name in header]
    sides = [[name.strip().casefold()] for name in columns] if columns else [SOURCES, TARGETS]
    found = [[place for place, name in enumerate(names) if name in side] for side in sides]
    if all(found) and max(map(len, found)) > 1:
        raise ValueError(f"line {line} has more than one source or target in {header}. {HINT}")
    return [places[0] for places in found] if all(found) else []


def numbered(columns: Columns) -> list[int]:
    """The places that `columns` gives as numbers; [] if it gives names, or nothing."""
    places = [int(column) - 1 for column in columns or () if re.fullmatch(r"[1-9]\d{0,5}", column)]
    return places if len(places) == 2 else []


def json_rows(text: str, columns: Columns) -> Iterator[Row]:
    """Objects or lists, one after another or all in one array."""
    if re.match(r"\s*\[\s*[\[{]", text):
        text = text.replace("[", " ", 1)[:-1]  # without its brackets, an array is like the rest
    decoder, next_value = json.JSONDecoder(parse_int=str, parse_float=str), re.compile(r"[^\s,]")
    line, start, end, is_first = 1, 0, 0, True
    while found := next_value.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            record, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"line {line} does not start a whole JSON value") from error
        if isinstance(record, dict):
            keys, values = list(record), list(record.values())
            if is_first and not columns and len(keys) == 2 and not find_columns(line, keys, None):
                is_backwards = keys[0].casefold() in TARGETS or keys[1].casefold() in SOURCES
                columns = None if is_backwards else keys
            if not (places := find_columns(line, keys, columns)):
                raise ValueError(f"line {line} has the keys {keys}: choose two with --columns")
            record, is_first = [values[place] for place in places], False
        elif isinstance(record, list) and (places := numbered(columns)):
            record = [record[at] for at in places if at < len(record)]
        if not isinstance(record, list) or [type(value) for value in record] != [str, str]:
            raise ValueError(f"line {line} must hold two strings, a source and a target")
        yield line, record


def table_rows(lines: list[str], columns: Columns, separator: str) -> Iterator[Row]:
    places, width, names, header_line = numbered(columns) or [0, 1], 2, None, 0
    top = list(islice(split_rows(lines, separator), 10))  # a title may come before the header
    first = top[0][1] if top else []
    if numbered(columns):
        width = max(len(first), max(places) + 1)
    elif header := next((row for row in top if find_columns(*row, columns)), None):
        if columns or all(len(cells) != len(header[1]) for _, cells in top[: top.index(header)]):
            header_line, names = header[0], [header[1][at] for at in find_columns(*header, columns)]
    elif columns:
        raise ValueError(f"no header row has the columns {columns[0]!r} and {columns[1]!r}")
    elif {cell.strip().casefold() for cell in first} & (SOURCES | TARGETS):
        raise ValueError(f"line {top[0][0]} may be a header. {HINT}")
    for line, cells in dropwhile(lambda row: row[0] < header_line, split_rows(lines, separator)):
        if names and (found := find_columns(line, cells, names)):  # joined files repeat the header
            places, width = found, len(cells)
        elif not columns and find_columns(line, cells, None):
            raise ValueError(f"line {line} looks like a header, but follows a pair. {HINT}")
        elif max(places) < len(cells) <= width:
            yield line, [cells[place] for place in places]
        else:
            hint = ONE_CELL if len(cells) == 1 else "" if names else HINT
            problem = f"line {line} should have {width} cells split by {separator!r}"
            raise ValueError(f"{problem}, not {len(cells)}. {hint}".strip())


def find_separator(lines: list[str], columns: Columns) -> str:
    """The one that reveals a header, or else that cuts the most rows into equally many cells."""
    widths: dict[str, Counter[int]] = {mark: Counter() for mark in "\t,;|"}
    for mark in widths:
        with suppress(ValueError):  # with the wrong separator, quotes look misplaced
            for index, (line, cells) in enumerate(islice(split_rows(lines, mark), 100)):
                widths[mark][len(cells)] += len(cells) > 1
                if index < 10 and find_columns(line, cells, columns):
                    return mark
    rows = {mark: max(counts.values(), default=0) for mark, counts in widths.items()}
    fits = [mark for mark in rows if 2 * rows[mark] > max(rows.values())]
    if len(fits) != 1 and "\t" not in fits:  # text seldom holds a tab
        raise ValueError("found no separator, or several: name one, as in --separator ';'")
    return fits[0]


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
                yield line, cells
            line = max(line, reader.line_num) + 1  # a quoted cell may span lines
    except csv.Error as error:
        raise ValueError(f"line {line} has a stray quote or line break, or a huge cell") from error


def split_at_tabs(line: str) -> list[str]:
    """A cell that is quoted as a spreadsheet would do it loses its quotes. Any other is text."""
    cells = map(str.strip, line.split("\t", 100_000))
    return [cell[1:-1].replace('""', '"') if QUOTED.fullmatch(cell) else cell for cell in cells]
