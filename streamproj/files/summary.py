"""How a file was understood, in a few lines for a person."""

from collections.abc import Iterable
from typing import Any

_FORMATS = {"text": "Text", "jsonl": "JSON Lines", "parquet": "Parquet", "xlsx": "Workbook"}
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", "  ": "spaces"}
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_LISTS = {
    "text_columns": "Text columns left out",
    "empty_columns": "Empty columns",
    "index_columns": "Row numbers left out, in column",
}
_COUNTS = {"missing_markers": "Markers read as missing", "status_words": "Words read as missing"}


def summarise(facts: dict[str, Any]) -> list[str]:
    form = [_FORMATS.get(facts["format"], "NumPy arrays")]
    if "encoding" in facts:
        form[0] += f" in {facts['encoding']}"
    if "sheet" in facts:
        form.append(f"sheet {facts['sheet']!r}")
    if delimiter := facts.get("delimiter"):
        form.append(f"split at {_DELIMITERS.get(delimiter, repr(delimiter))}")
    if facts["decimal"] == ",":
        form.append("decimal commas")
    form.append("named columns" if facts["header"] else "no header")
    if skipped := facts.get("lines_skipped"):
        form.append(f"{skipped} line{'s' * (skipped > 1)} above the data skipped")
    lines = [", ".join(form)]
    if facts.get("units"):
        lines.append(f"Units: {_few(filter(None, facts['units']))}")
    if facts["time_columns"]:
        order = f", {_ORDERS[facts['date_order']]}" if facts["date_order"] else ""
        source = f"{' and '.join(facts['time_columns'])}, like {facts['time_example']}{order}"
        lines.append(f"Time from {source}; {facts['timezone']} where no zone is given")
    if facts["tag_column"]:
        bad = f"{facts['bad_quality']:,} not of good quality"
        lines.append(f"One reading a row, named by {facts['tag_column']}; {bad}")
    lines += [f"{title}: {_few(facts[key])}" for key, title in _LISTS.items() if facts[key]]
    for key, title in _COUNTS.items():
        if facts[key]:
            lines.append(f"{title}: {_few(f'{word} ({n:,})' for word, n in facts[key].items())}")
    return lines


def _few(items: Iterable[str], most: int = 8) -> str:
    found = list(items)
    more = f" and {len(found) - most:,} more" if len(found) > most else ""
    return ", ".join(found[:most]) + more
