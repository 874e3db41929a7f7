"""From a message's bytes to its fields."""

from collections.abc import Iterator
from typing import Any

import jiter

MOST_BYTES = 4 << 20
DEEPEST_NESTING = 16


def json_fields(payload: bytes) -> Any:
    """Return a number, or an object with its nested fields under dotted names."""
    try:
        value = jiter.from_json(payload, cache_mode="keys")
    except ValueError as error:
        raise ValueError(f"It is not JSON: {error}.") from None
    if type(value) is dict:
        is_nested = payload.find(b"{", 1) > 0 or b"[" in payload
        return dict(_flattened(value, "", 1)) if is_nested else value
    if isinstance(value, int | float):
        return value
    raise ValueError("It is neither a JSON object nor a number.")


def _flattened(nested: dict | list, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > DEEPEST_NESTING:
        raise ValueError(f"It is nested deeper than the limit of {DEEPEST_NESTING} levels.")
    for key, value in nested.items() if isinstance(nested, dict) else enumerate(nested):
        if isinstance(value, dict | list):
            yield from _flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value
