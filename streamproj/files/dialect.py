"""How lines of text split into cells, in files and on standard input alike."""

import codecs
import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches

from charset_normalizer import from_bytes

from streamproj.errors import InputError
from streamproj.files.cells import DATA, Kind, decimal_mark, is_doubtful, kind_of, with_point
from streamproj.files.layout import Layout, check_width, find_layout
from streamproj.files.options import Reading, folded
from streamproj.files.times import TIME_NAMES, spelling

SPACES, WIDE_SPACES = " ", "  "  # Any run of spaces, and a run of at least two.
HEAD_LINES = 200

_DELIMITERS = (",", ";", "\t", "|", SPACES, WIDE_SPACES)
_NAMED = {"tab": "\t", "\\t": "\t", "space": SPACES, "comma": ",", "semicolon": ";"}


def find_encoding(head: bytes, reading: Reading) -> str:
    if reading.encoding:
        try:
            "".encode(reading.encoding)
        except LookupError:
            raise InputError(f"--encoding {reading.encoding} is not a known encoding.") from None
        return codecs.lookup(reading.encoding).name
    usual = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
    found = from_bytes(head, cp_isolation=usual, threshold=1.0)
    # The library ranks by prose, which a table is not; but text is never UTF-8 by accident.
    best = max(found, key=lambda m: m.encoding == "utf_8" and 0 not in head[:8], default=None)
    if best is None:
        raise InputError("It is not text in UTF-8, UTF-16 or cp1252. Pass --encoding.")
    return codecs.lookup(best.encoding).name


def split_rows(
    lines: Iterable[str], delimiter: str, first: int = 1
) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of the line on which each row starts, and its cells."""
    if delimiter == WIDE_SPACES:
        lines, delimiter = (re.sub(r"\s\s+|\t", "\t", line.strip()) for line in lines), "\t"
    elif delimiter == SPACES:
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = first
    try:
        for cells in reader:
            yield start, [cell.strip() for cell in cells]
            start = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"Line {start} is not CSV ({error}). Is a quote left open?") from None


def find_dialect(lines: list[str], reading: Reading) -> tuple[str, Layout | None]:
    """Return the delimiter and the layout, which counts in lines."""
    if reading.delimiter is None:
        check_width(max((line.count(mark) + 1 for line in lines for mark in ",;\t"), default=0))
        delimiter = max(_DELIMITERS, key=lambda delimiter: _merit(lines, delimiter))
    else:
        delimiter = _NAMED.get(reading.delimiter.lower(), reading.delimiter)
        if delimiter != WIDE_SPACES and not re.fullmatch(r"[\t !#-~]", delimiter):
            raise InputError(f"--delimiter is one character, tab or space, not {delimiter!r}.")
    rows: list[list[str]] = [[] for _ in lines]
    for start, cells in split_rows(lines, delimiter):
        rows[start - 1] = cells
    return delimiter, find_layout(rows, reading.header, delimiter in (SPACES, WIDE_SPACES))


def _merit(lines: list[str], delimiter: str) -> tuple[int, ...]:
    """The right delimiter leaves the digits in whole numbers and times, under a header as wide.

    Counting fields, as general sniffers do, splits `1,5;2,5` at its commas.
    """
    filled = [line for line in lines if line.strip(",; \t\r\n")]
    try:
        rows = [cells for _, cells in split_rows(filled, delimiter)]
    except InputError:
        return (-1,)
    body = rows[len(rows) // 2 :][-8:]
    data = "".join(cell for row in body for cell in row if kind_of(cell) in DATA)
    width = max(map(len, body), default=0)
    headers = [r for r in rows[:20] if len(r) == width and not any(kind_of(c) in DATA for c in r)]
    if width == 1 and (SPACES in data or any("," in header[0] for header in headers)):
        headers = []  # Unsplit, "1 200" and "1,5" are numbers too.
    digits = sum(map(str.isdigit, data))
    is_spaced = delimiter in (SPACES, WIDE_SPACES)
    # Such a header outweighs digits, which spaces also find in text: "13. Okt 2024;1".
    is_named = (
        width > 1 and not is_spaced and any(not re.search(r"[;\t|]", "".join(h)) for h in headers)
    )
    return is_named, digits, bool(headers), width > 1, not is_spaced, -width if headers else width


def find_column(word: str, names: Sequence[str], option: str) -> int:
    """The position of a column, given by its name in any case or by its number from 0."""
    for spell in (str, str.casefold):
        if spell(word.strip()) in (spelled := [spell(name) for name in names]):
            return spelled.index(spell(word.strip()))
    if re.fullmatch(r"-?\d{1,9}", word) and -len(names) <= int(word) < len(names):
        return int(word) % len(names)
    close = get_close_matches(word, names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Give a name, or 0 to {len(names) - 1}."
    raise InputError(f"It has no column {word!r} for {option}. {hint}")


def find_time(
    names: Sequence[str], samples: Sequence[Sequence[str]], reading: Reading
) -> list[int]:
    """The columns that --time names, else a column of dates and any column of clock times."""
    if reading.time:
        words = [p for w in reading.time for p in ([w] if w in names else w.split(","))]
        if len(words) > 2:
            raise InputError("--time takes one column, or a date column and a time column.")
        return [find_column(word, names, "--time") for word in words]

    def holding(kind: Kind) -> list[int]:
        found = [
            column
            for column, cells in enumerate(samples)
            if 2 * sum(kind_of(cell) == kind for cell in cells[:9]) >= max(len(cells[:9]), 1)
        ]
        return sorted(found, key=lambda column: folded(names[column]) not in TIME_NAMES)

    dates = holding(Kind.DATE)
    for column in dates:
        if any(match["hour"] for match in map(spelling, samples[column]) if match):
            return [column]
    return dates[:1] + holding(Kind.CLOCK)[:1] if dates else []


def given_decimal(reading: Reading) -> str | None:
    if reading.decimal not in (None, ".", ","):
        raise InputError(f"--decimal is '.' or ',', not {reading.decimal!r}.")
    return reading.decimal


def doubt_about(cell: str) -> str:
    return f"{cell!r} may have a decimal mark or thousands. Pass --decimal ',' or '.'."


def stream_header(
    lines: list[bytes], reading: Reading
) -> tuple[int, Callable[[bytes], dict[str, str]]] | None:
    """Return the index of the first data line and a parser of lines; None until there is one.

    The parser gives {} for a line without data and raises ValueError for a ragged one. Separate
    date and time columns come joined, under the name of the first.
    """
    lines = lines[:HEAD_LINES]
    encoding = find_encoding(b"\n".join(lines), reading)
    texts = [line.decode(encoding, "replace").lstrip("\ufeff").rstrip("\r\n") for line in lines]
    delimiter, layout = find_dialect(texts, reading)
    if layout is None:
        if len(lines) < HEAD_LINES:
            return None
        raise InputError(f"None of the first {HEAD_LINES} lines holds a number. Pass --delimiter.")
    rows = [
        row for _, row in split_rows(texts[layout.start :], delimiter) if len(row) >= layout.width
    ]
    if layout.names is None:
        if len(rows) < 3 and not all(kind_of(cell) in DATA for row in rows for cell in row):
            return None  # Perhaps titles with a number in them.
        raise InputError("The CSV has no header. Start it with a line that names the columns.")
    names = layout.names
    if twice := [name for name in set(names) if name and names.count(name) > 1]:
        raise InputError(f"The header names more than one column {twice[0]!r}.")
    samples = [[row[column] for row in rows if row[column]] for column in range(len(names))]
    time = find_time(names, samples, reading)
    decimal = given_decimal(reading) or decimal_mark(cell for row in rows for cell in row)

    def parse(line: bytes) -> dict[str, str]:
        nonlocal decimal
        text = line.decode(encoding).lstrip("\ufeff")
        try:
            cells = layout.fit(next(split_rows([text], delimiter))[1])
        except InputError:
            raise ValueError("The line is not CSV.") from None
        except ValueError as error:
            raise ValueError(f"The line {error}.") from None
        if cells is None:
            return {}
        if decimal is None and (decimal := decimal_mark(cells)) is None:
            for cell in cells:
                if is_doubtful(cell, delimiter):
                    raise ValueError(doubt_about(cell))
        if len(time) == 2:
            cells[time[0]] += f" {cells[time[1]]}"
        if decimal == "," or delimiter != "," or '"' in text:
            cells = [with_point(cell, decimal or ".") for cell in cells]
        row = dict(zip(names, cells, strict=True))
        row.pop("", None)
        if len(time) == 2:
            row.pop(names[time[1]], None)
        return row

    return layout.start, parse
