"""Which streamproj this is."""

from functools import cache
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path

from streamproj.errors import InputError


@cache
def build() -> str:
    """Return the version and a digest of the source, since many commits share a version."""
    sources = sorted(Path(__file__).parent.rglob("*.py"), key=Path.as_posix)
    digest = blake2b("".join(path.read_text("utf-8") for path in sources).encode(), digest_size=4)
    return f"{version('streamproj')}+{digest.hexdigest()}"


def check_build(who: str, theirs: str | None, ours: str) -> None:
    if theirs != ours:
        has = f"streamproj {theirs}" if theirs else "no streamproj"
        raise InputError(
            f"{who} has {has}, but this work needs {ours}. Install the same everywhere."
        )
