"""CSV from a pipe, which cannot be read twice and so is parsed line by line."""

from collections.abc import Callable

from streamproj.errors import InputError
from streamproj.files.cells import DATA, decimal_mark, is_doubtful, kind_of, with_point
from streamproj.files.dialect import (
    HEAD_LINES,
    doubt_about,
    find_dialect,
    find_encoding,
    given_decimal,
    split_rows,
)
from streamproj.files.lookup import find_time
from streamproj.files.options import Reading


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
