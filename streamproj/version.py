"""Which streamproj this is."""

from functools import cache
from importlib.metadata import version

from streamproj.errors import InputError


@cache
def build() -> str:
    return version("streamproj")


def check_build(who: str, theirs: str | None, ours: str) -> None:
    if theirs != ours:
        has = f"streamproj {theirs}" if theirs else "no streamproj"
        raise InputError(
            f"{who} has {has}, but this work needs {ours}. Install the same everywhere."
        )
