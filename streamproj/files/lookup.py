"""Finding the column that an option names, or that holds the time."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from streamproj.errors import InputError
from streamproj.files.cells import Kind, kind_of
from streamproj.files.options import Reading, folded
from streamproj.files.times import TIME_NAMES, spelling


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
