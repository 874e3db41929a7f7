"""The channels as the network sees them: spikes tamed, repeats dropped, wide data reduced."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg

from streamproj.linalg import principal_axes

_MOST_CHANNELS = 128
_N_PRINCIPAL = 100
_MARGIN = 0.5


@dataclass(frozen=True, eq=False)
class ChannelMap:
    low: np.ndarray  # Beyond these limits a reading counts only logarithmically.
    high: np.ndarray
    unit: float
    directions: np.ndarray  # (live channels, network inputs)

    @classmethod
    def learn(cls, sample: np.ndarray, supported: np.ndarray) -> Self:
        """Take limits from scaled rows known to be no spikes, and directions from a sample."""
        low, high = supported.min(axis=0), supported.max(axis=0)
        unit = float(np.sqrt(supported.var(axis=0).mean())) or 1.0
        margin = _MARGIN * np.maximum(high - low, unit)
        low, high = low - margin, high + margin
        tamed = _tame(np.vstack([sample, supported]), low, high, unit)
        centred = tamed - tamed.mean(axis=0)
        if centred.shape[1] > _MOST_CHANNELS:
            directions = principal_axes(centred, _N_PRINCIPAL)
        else:
            # Plain channels beat rotated ones, since targets often depend on few of them.
            rank = principal_axes(centred, _MOST_CHANNELS).shape[1]
            independent = scipy.linalg.qr(centred.astype(np.float32), mode="r", pivoting=True)[1]
            directions = np.eye(centred.shape[1])[:, np.sort(independent[:rank])]
        spread = float(np.sqrt((centred @ directions).var(axis=0).mean())) or 1.0
        return cls(low, high, unit, np.ascontiguousarray(directions / spread))

    def apply(self, scaled: np.ndarray) -> np.ndarray:
        return _tame(scaled, self.low, self.high, self.unit) @ self.directions


def _tame(scaled: np.ndarray, low: np.ndarray, high: np.ndarray, unit: float) -> np.ndarray:
    if not ((scaled < low) | (scaled > high)).any():
        return scaled
    inside = np.clip(scaled, low, high)
    excess = (scaled - inside) / unit
    return inside + unit * np.arcsinh(excess, out=excess, where=excess != 0)
