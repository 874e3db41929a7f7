"""The columns of a historian's export: one reading a row, with its tag and its quality."""

import math
import re
from collections.abc import Iterable, Sequence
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


def is_good(qualities: Sequence[Any], is_opc_da: bool = False) -> np.ndarray:
    """Which readings can be trusted. A reading that states no quality can.

    The code 0 is good in OPC UA and bad in OPC DA. It is taken as DA's if `is_opc_da` is set
    or one of DA's good codes is among the qualities.
    """
    texts = list(map(str, qualities))
    distinct = set(texts)
    zero_is_good = not (is_opc_da or shows_opc_da(distinct))
    verdicts = {text: zero_is_good if _code(text) == 0 else _is_good(text) for text in distinct}
    return np.fromiter(map(verdicts.get, texts), bool, len(texts))


def shows_opc_da(qualities: Iterable[str]) -> bool:
    return any(192 <= _code(quality) < 220 for quality in qualities)


def _is_good(quality: str) -> bool:
    is_good_ua = 2**16 <= _code(quality) < 2**30  # The top two of 32 bits are clear.
    return is_good_ua or shows_opc_da([quality]) or bool(_GOOD.fullmatch(quality.strip().lower()))


def _code(quality: str) -> float:
    try:
        return int(quality, 16) if "x" in quality.lower() else float(quality)
    except ValueError:
        return math.nan
