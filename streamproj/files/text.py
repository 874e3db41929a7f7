"""A text file, gzipped or not, as pieces of whole lines in UTF-8."""

import codecs
import gzip
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamproj.errors import InputError
from streamproj.files.dialect import find_encoding
from streamproj.files.options import Reading

HEAD_BYTES = 2**16
_LONGEST_LINE = 2**23  # 80 bytes for each of the most columns allowed.
_PIECE_BYTES = 2**22
_MOST_LINES_IN_CELL = 100


class TextFile:
    def __init__(self, path: Path, reading: Reading) -> None:
        self._path = path
        with path.open("rb") as file:
            self._is_gzip = file.read(2) == b"\x1f\x8b"
        with self._open() as file:
            head = file.read(HEAD_BYTES)
        while len(head) > HEAD_BYTES // 2 and head[-1] > 127:  # Do not end within a character.
            head = head[:-2]
        self._encoding = find_encoding(head, reading)
        self.facts = {"encoding": self._encoding, "gzip": self._is_gzip}

    def pieces(self, skip: int = 0) -> Iterator[tuple[int, bytes]]:
        """Yield lines that end in LF, after `skip` lines, with the number of the first."""
        line, held = 1, b""
        for chunk in self._chunks():
            data = held + chunk
            if b"\r" in data:  # The last byte may be half of a CRLF.
                data = data.replace(b"\r\n", b"\n")
                data = data[:-1].replace(b"\r", b"\n") + data[-1:]
            if len(data) > _LONGEST_LINE and data.find(b"\n", 0, _LONGEST_LINE) < 0:
                raise InputError(f"Line {line} is longer than {_LONGEST_LINE:,} bytes.")
            cut = _end_of_rows(data) if chunk else len(data)
            piece, held = data[:cut], data[cut:]
            if not chunk and piece:
                piece = piece.rstrip(b"\r\n") + b"\n"
            if line <= skip:
                *skipped, piece = piece.split(b"\n", skip + 1 - line)
                line += len(skipped)
            if piece:
                yield line, piece if piece.isascii() else self._checked(line, piece)
                line += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))

    def lines(self) -> Iterator[str]:
        for _, piece in self.pieces():
            yield from io.StringIO(piece.decode())

    def _open(self) -> io.BufferedReader | gzip.GzipFile:
        return gzip.GzipFile(self._path) if self._is_gzip else self._path.open("rb")

    def _chunks(self) -> Iterator[bytes]:
        """Small at first, since most readers want only the head; an empty one marks the end."""
        decoder = codecs.getincrementaldecoder(self._encoding)("surrogateescape")
        with self._open() as file:
            size = HEAD_BYTES
            while data := file.read(size) + file.readline(HEAD_BYTES):  # Spares pieces() a copy.
                is_utf8 = self._encoding == "utf-8"
                yield data if is_utf8 else decoder.decode(data).encode(errors="surrogateescape")
                size = min(size * 8, _PIECE_BYTES)
        yield b""

    def _checked(self, line: int, piece: bytes) -> bytes:
        try:
            piece.decode()
        except UnicodeDecodeError as error:
            line += piece.count(b"\n", 0, error.start)
            raise InputError(
                f"Line {line} is not {self._encoding} text. Pass --encoding, such as cp1252."
            ) from None
        return piece.replace(codecs.BOM_UTF8, b"")  # Joined files have several.


def _end_of_rows(data: bytes) -> int:
    """After the last line break outside quotes; after the very last if a quote is just stray."""
    cut = last = data.rfind(b"\n") + 1
    quotes = data.count(b'"', 0, cut) if b'"' in data else 0
    for _ in range(_MOST_LINES_IN_CELL):
        if quotes % 2 == 0:
            return cut
        start = data.rfind(b"\n", 0, cut - 1) + 1
        quotes, cut = quotes - data.count(b'"', start, cut), start
    return last
