"""CSV, TSV and aligned text. Arrow parses each piece that is regular, Python the others."""

import gzip
import io
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from streamproj.errors import InputError
from streamproj.files.dialect import (
    HEAD_LINES,
    SPACES,
    WIDE_SPACES,
    find_dialect,
    find_encoding,
    split_rows,
)
from streamproj.files.layout import Layout
from streamproj.files.options import Reading
from streamproj.files.source import Block, Source, blocks_of, fitted, layout_facts

LONGEST_LINE = 2**23  # Characters: 80 for each of the most columns allowed.
_HEAD = 2**16
_PIECE = 2**23


class TextFile:
    def __init__(self, path: Path, reading: Reading) -> None:
        self._path = path
        with path.open("rb") as file:
            self.is_gzip = file.read(2) == b"\x1f\x8b"
        with self._open() as file:
            head = file.read(_HEAD)
        while len(head) > _HEAD - 99 and head[-1] > 127:  # Do not end within a character.
            head = head[:-2]
        self.encoding = find_encoding(head, reading)
        self.facts = {"encoding": self.encoding, "gzip": self.is_gzip}

    def _open(self) -> io.BufferedReader | gzip.GzipFile:
        return gzip.GzipFile(self._path) if self.is_gzip else self._path.open("rb")

    def pieces(self, skip: int = 0, quoted: bool = False) -> Iterator[tuple[int, bytes]]:
        """Yield whole lines as UTF-8, with the number of the first. Early pieces are small."""
        with io.TextIOWrapper(self._open(), self.encoding, "surrogateescape") as file:
            for _ in range(skip):
                file.readline(LONGEST_LINE)
            line, size = skip + 1, _HEAD
            while text := file.read(size):
                rest = file.readline(LONGEST_LINE)
                if len(rest) == LONGEST_LINE:
                    line += text.count("\n")
                    raise InputError(f"Line {line} is longer than {LONGEST_LINE:,} characters.")
                text += rest
                if quoted and '"' in text and text.count('"') % 2:
                    text += _rest_of_quote(file)
                text = text.replace("\ufeff", "")
                try:
                    yield line, text.encode()
                except UnicodeEncodeError as error:
                    line += text.count("\n", 0, error.start)
                    raise InputError(
                        f"Line {line} is not {self.encoding} text. Pass --encoding, such as cp1252."
                    ) from None
                line += text.count("\n")
                size = min(size * 16, _PIECE)

    def lines(self) -> Iterator[str]:
        for _, piece in self.pieces():
            yield from io.StringIO(piece.decode())


def _rest_of_quote(file: io.TextIOWrapper) -> str:
    """Up to the end of a cell with line breaks. A stray quote has no end, so give up soon."""
    rest = ""
    while len(rest) < _HEAD and not rest.count('"') % 2 and (line := file.readline(LONGEST_LINE)):
        rest += line
    return rest


def open_delimited(file: TextFile, reading: Reading) -> Source:
    head: list[str] = []
    size = 0
    for line in islice(file.lines(), HEAD_LINES):
        head.append(line)
        size += len(line)
        if size > _HEAD // 2 and len(head) >= (12 if size < 2**20 else 3):
            break
    delimiter, layout = find_dialect(head, reading)
    if layout is None:
        raise InputError("It has no rows of numbers.")
    facts = {"format": "text", **file.facts, "delimiter": delimiter, **layout_facts(layout)}
    return Source(layout.names, layout.width, _Parser(file, delimiter, layout).blocks, facts)


@dataclass(frozen=True)
class _Parser:
    file: TextFile
    delimiter: str
    layout: Layout

    def blocks(self, numeric: Collection[int], decimal: str) -> Iterator[Block]:
        for line, piece in self.file.pieces(self.layout.start, quoted=True):
            if block := self._regular(line, piece, numeric, decimal):
                yield block
            else:
                yield from blocks_of(self._rows(line, piece))

    def _rows(self, line: int, piece: bytes) -> Iterator[tuple[int, list[str]]]:
        for start, cells in split_rows(io.StringIO(piece.decode()), self.delimiter):
            if '"' not in "".join(cells) and "".join(cells).count("\n") > 99:
                raise InputError(f"Line {line + start} opens a quote that is not closed.")
            yield from fitted([(line + start, cells)], self.layout)

    def _regular(
        self, line: int, piece: bytes, numeric: Collection[int], decimal: str
    ) -> Block | None:
        """Parse a piece in which every line is a row of data; else return None."""
        has_quotes = b'"' in piece
        if self.delimiter == WIDE_SPACES or (self.delimiter == SPACES and has_quotes):
            return None
        if b"#" in piece and (piece.startswith(b"#") or b"\n#" in piece):
            return None
        data = piece
        if self.delimiter == SPACES:
            data = b"\n".join(b" ".join(row.split()) for row in piece.split(b"\n"))
        first = next(split_rows([data[: data.find(b"\n") + 1 or None].decode()], self.delimiter))[1]
        names = [str(column) for column in range(max(len(first), self.layout.width))]
        for floats in (numeric, ()) if numeric else ((),):
            types = {n: pa.float64() if int(n) in floats else pa.string() for n in names}
            try:
                table = csv.read_csv(
                    pa.BufferReader(data),
                    csv.ReadOptions(column_names=names, block_size=max(2**20, 4096 * len(names))),
                    csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=has_quotes),
                    csv.ConvertOptions(
                        column_types=types,
                        null_values=[""],
                        strings_can_be_null=True,
                        decimal_point=decimal,
                    ),
                )
            except pa.ArrowInvalid:
                continue
            columns = [pa.concat_arrays(column.chunks) for column in table.columns]
            beyond = columns[self.layout.width :]
            if any(column.null_count < len(column) for column in beyond):
                return None
            if has_quotes and len(table) < data.count(b"\n") - 99:  # Perhaps a quote left open.
                return None
            # A repeated title or header shows as text, unless the header is all numbers.
            marks = (max(row, key=len) for row in self.layout.above if row)
            if not floats and any(mark.encode() in piece for mark in marks):
                return None
            return Block(columns[: self.layout.width], lambda row: self._place(line, piece, row))
        return None

    def _place(self, line: int, piece: bytes, row: int) -> str:
        rows = split_rows(io.StringIO(piece.decode()), self.delimiter)
        starts = (start for start, cells in rows if cells)
        return f"Line {line + next(islice(starts, row, None), 0)}"
