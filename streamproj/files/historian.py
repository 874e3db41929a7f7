"""The columns of a historian's export: one reading a row, with its tag and its quality."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

TAG_NAMES = frozenset(
    {"tag", "tagname", "tagid", "tagpath", "sensor", "sensorid", "sensorname", "point"}
    | {"pointname", "pointid", "channel", "signal", "variable", "metric", "item", "itemid"}
    | {"nodeid", "name"}
)
VALUE_NAMES = frozenset({"value", "val", "reading", "measurement", "tagvalue", "floatvalue"})
QUALITY_NAMES = frozenset(
    {"quality", "qual", "status", "statuscode", "qualitycode", "opcquality", "dataquality"}
)

_GOOD = re.compile(r"|good.*|ok|okay|true|valid|normal|none|nan")


def is_good(qualities: Sequence[Any]) -> np.ndarray:
    """Which readings can be trusted. A reading that states no quality can."""
    return np.fromiter((_is_good(str(quality)) for quality in qualities), bool, len(qualities))


@lru_cache(maxsize=256)
def _is_good(quality: str) -> bool:
    quality = quality.strip().casefold()
    if _GOOD.fullmatch(quality):
        return True
    try:
        code = int(quality, 16) if quality.startswith("0x") else float(quality)
    except ValueError:
        return False
    # OPC DA is good from 192 to 219. OPC UA, in 32 bits, is good at 0 and while the top two bits
    # are clear. DA's plain "bad" is also 0, which one code alone cannot tell apart.
    return code == 0 or 192 <= code < 220 or 2**16 <= code < 2**30
