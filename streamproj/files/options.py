"""What a user may say about how a file is to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class Reading:
    """The command line's options for reading a file. None leaves the choice to the reader."""

    time: Sequence[str] = ()  # One column, or a date and a time column; names or numbers.
    group: str | None = None
    missing: Sequence[str] = ()
    timezone: str = "UTC"
    date_order: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None


@lru_cache(maxsize=1 << 15)  # A stream asks again for each batch.
def folded(name: str) -> str:
    """A name without case, spaces or punctuation: `Tag_Name` and `tag name` are `tagname`."""
    return "".join(filter(str.isalnum, name.casefold()))
