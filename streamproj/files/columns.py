"""What each column of a file is for. The first rows mostly tell; where not, the rest is read."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from streamproj.errors import InputError
from streamproj.files.cells import Kind, decimal_mark, is_doubtful, kind_of, to_number
from streamproj.files.clock import COMPACT
from streamproj.files.dialect import doubt_about, given_decimal
from streamproj.files.historian import QUALITY_NAMES, TAG_NAMES, VALUE_NAMES, shows_opc_da
from streamproj.files.lookup import find_column, find_time
from streamproj.files.numbers import is_numeric
from streamproj.files.options import Reading, folded
from streamproj.files.source import Block, Source, cells_of
from streamproj.files.times import TIME_NAMES

_SAMPLE_CELLS = 8000
_MOST_STATUSES = 30  # A column with more different words than this, and few numbers, is text.
_FIRST_EPOCH = 10**8  # 1973. Smaller numbers under "time" are more likely time elapsed.
_INDEX = re.compile(r"|Unnamed: 0|__index_level_0__")  # As pandas and R save row numbers.


@dataclass(frozen=True)
class Columns:
    """Positions in the file."""

    values: list[int]
    time: list[int]
    group: int | None
    is_group_numeric: bool
    tag: int | None
    quality: int | None
    is_opc_da: bool
    text: list[int]
    empty: list[int]
    index: list[int]
    decimal: str
    time_example: str | None


def find_columns(source: Source, reading: Reading) -> Columns:
    first, names = source.first, source.names or [""] * source.width
    rows = min(max(_SAMPLE_CELLS // source.width, 3), 200)
    filled = (cells.drop_null() if cells.null_count else cells for cells in first.table.columns)
    samples = [list(filter(None, cells_of(cells[:rows]))) for cells in filled]

    time = find_time(names, samples, reading)
    time = time if reading.time else source.roles.get("time", time)
    group = source.roles.get("group", [None])[0]
    if reading.group is not None:
        group = find_column(reading.group, names, "--group")
    free = [column for column in range(source.width) if column not in (*time, group)]

    def named(spellings: frozenset[str]) -> int | None:
        found = [column for column in free if folded(names[column]) in spellings]
        return min(found, key=lambda column: folded(names[column]) == "name", default=None)

    tag, value, quality = named(TAG_NAMES), named(VALUE_NAMES), named(QUALITY_NAMES)
    is_long = tag is not None and value is not None
    clock = None if time else named(TIME_NAMES)
    if clock is not None and (_is_epoch(samples[clock], clock < 3, names[clock]) or is_long):
        time = [clock]
        free.remove(clock)
    index = [0] if source.names and 0 in free and _is_index(names[0], samples[0]) else []
    index += [column for column in free if column and names[column] == "__index_level_0__"]
    free = [column for column in free if column not in index]

    is_number = _survey(source, {column: samples[column] for column in free}, reading)
    values = [column for column in free if is_number[column]]
    # Further measurements beside the value make it a wide table that has a column of names.
    extra = [c for c in values if c not in (tag, value, quality) and not _is_detail(names[c])]
    if is_long and time and not extra:
        assert value is not None
        values = [value]
    else:
        tag = quality = None
    if not values:
        raise InputError("It has no column of numbers. If it should, pass --delimiter or --header.")
    rest = sorted(set(free) - {*values, tag, quality})
    text = [column for column in rest if is_number[column] is not None]
    empty = [column for column in rest if is_number[column] is None]
    if tag is None:  # With a name, it is a sensor that was off.
        values = sorted([*values, *(column for column in empty if names[column])])
    is_group_numeric = group is not None and _is_all_numbers(source, group)
    decimal = given_decimal(reading) or _find_decimal(source, sorted({*values} - {*empty}), samples)
    is_opc_da = (
        quality is not None
        and is_number[quality] is True
        and any(shows_opc_da(_distinct(block, quality)) for block in source.as_written())
    )
    example = " ".join(cell for column in time for cell in samples[column][:1]) or None
    return Columns(
        values,
        time,
        group,
        is_group_numeric,
        tag,
        quality,
        is_opc_da,
        text,
        empty,
        index,
        decimal,
        example,
    )


def _distinct(block: Block, column: int) -> list[str]:
    return block.text(column).unique().drop_null().to_pylist()


def _is_detail(name: str) -> bool:
    details = r".*(id|index|quality|qualitydetail|status|flags?)|questionable|annotated|substituted"
    return bool(re.fullmatch(details, folded(name)))


def _is_epoch(cells: list[str], leads: bool, name: str) -> bool:
    """Late in the row and out of order, a timestamp is one more attribute, not the rows' time."""
    numbers = [to_number(cell.replace(",", "."), ".") for cell in cells]
    found = [number for number in numbers if number is not None]
    if found and min(found) >= 30_000 and max(found) < 60_000:  # Days from 1900 to 1982 and 2064.
        raise InputError(
            f"Column {name} holds {cells[0]!r}, which looks like a spreadsheet's serial date. Save "
            f"it formatted as dates; or, if it counts seconds, pass --time {name!r}."
        )
    if not found or not (min(found) >= _FIRST_EPOCH or all(map(COMPACT.fullmatch, cells))):
        return False
    return leads or all(a <= b for a, b in pairwise(found))


def _is_index(name: str, cells: list[str]) -> bool:
    return (
        bool(_INDEX.fullmatch(name) and cells)
        and all(map(str.isdigit, cells))
        and len(set(cells)) == len(cells)
    )


def _survey(
    source: Source, samples: dict[int, list[str]], reading: Reading
) -> dict[int, bool | None]:
    """Whether each column holds numbers; None if it holds nothing."""
    markers = {"", *(marker.strip().casefold() for marker in reading.missing)}
    verdicts: dict[int, bool | None] = dict.fromkeys(samples)
    words: dict[int, set[str]] = {column: set() for column in samples}  # Of undecided columns.

    def weigh(column: int, cells: list[str]) -> None:
        kinds = {cell: kind_of(cell) for cell in cells}
        counts = Counter(
            k for c, k in kinds.items() if k == Kind.NUMBER or c.casefold() not in markers
        )
        words[column].update(cell for cell, kind in kinds.items() if kind == Kind.WORD)
        others = counts.total() - counts[Kind.NUMBER] - counts[Kind.WORD]
        if len(words[column]) > _MOST_STATUSES:
            others += len(words[column])
        if counts:
            verdicts[column] = counts[Kind.NUMBER] >= max(others, 1)
        if counts[Kind.NUMBER] or others > 1:
            del words[column]

    for column, cells in samples.items():
        weigh(column, ["0"] if is_numeric(source.first.table[column]) else cells)
    for block in source.as_written() if words else ():
        for column in list(words):
            weigh(column, _distinct(block, column)[:1000])
        if not words:
            break
    return verdicts


def _is_all_numbers(source: Source, column: int) -> bool:
    return is_numeric(source.first.table[column]) or all(
        kind_of(cell) in (Kind.NUMBER, Kind.BLANK)
        for block in source.as_written()
        for cell in _distinct(block, column)
    )


def _find_decimal(source: Source, values: list[int], samples: list[list[str]]) -> str:
    values = [column for column in values if not is_numeric(source.first.table[column])]
    cells = [cell for column in values for cell in samples[column]]
    delimiter = source.facts.get("delimiter")
    if mark := decimal_mark(cells):
        return mark
    if not values or (delimiter == "," and not any("," in cell for cell in cells)):
        return "."
    import pyarrow.compute as pc

    doubt = None
    for block in source.as_written():
        for column in values:
            text = block.text(column)
            cells = pc.unique(text.filter(pc.match_substring_regex(text, "[.,]"))).to_pylist()
            if mark := decimal_mark(cells):
                return mark
            if doubt is None and (
                cell := next((c for c in cells if is_doubtful(c, delimiter)), "")
            ):
                doubt = f"{block.place(block.cells(column).index(cell))}: {doubt_about(cell)}"
    if doubt:
        raise InputError(doubt)
    return "."
