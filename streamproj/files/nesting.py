"""Nested JSON as flat fields, in files and in messages alike."""

from collections.abc import Iterator
from typing import Any


def flattened(
    nested: dict | list, deepest: int, prefix: str = "", depth: int = 1
) -> Iterator[tuple[str, Any]]:
    """Yield each value under its dotted name, such as `motor.phases.0`."""
    if depth > deepest:
        raise ValueError(f"It is nested deeper than the limit of {deepest} levels.")
    for key, value in nested.items() if isinstance(nested, dict) else enumerate(nested):
        if isinstance(value, dict | list):
            yield from flattened(value, deepest, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value
