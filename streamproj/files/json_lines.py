"""JSON Lines, with nested fields under dotted names."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from streamproj.errors import InputError
from streamproj.files.layout import check_width
from streamproj.files.nesting import flattened
from streamproj.files.source import Block, Source, blocks_of
from streamproj.files.text import TextFile


def open_json_lines(file: TextFile) -> Source:
    # Numbers stay text, so that they take the same path as a CSV's and epoch times stay exact.
    decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode

    def records() -> Iterator[tuple[int, dict[str, str]]]:
        for line, text in enumerate(file.lines(), 1):
            if text.strip():
                try:
                    record = decode(text)
                    if not isinstance(record, dict):
                        raise ValueError("it is another kind of value")
                    fields = flattened(record, sys.getrecursionlimit())
                    yield line, {name: "" if cell is None else str(cell) for name, cell in fields}
                except (ValueError, RecursionError) as error:
                    reason = getattr(error, "msg", error)
                    raise InputError(f"Line {line} is not one JSON object: {reason}.") from None

    def blocks(*_: Any) -> Iterator[Block]:
        return blocks_of((line, [row.get(name, "") for name in names]) for line, row in records())

    names: dict[str, str] = {}
    for _, record in records():  # A field may first appear on the last line.
        names.update(record)
        check_width(len(names))
    return Source(list(names), len(names), blocks, {"format": "jsonl", **file.facts})
