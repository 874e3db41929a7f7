"""How recent rows compare with those that a model was fitted on."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

_RECENT_ROWS, _RECENT_LABELS = 10_000, 100
_FEWEST_ROWS, _FEWEST_LABELS = 100, 20
_MOST_NOVEL, _MOST_ERROR = 0.2, 3.0


@dataclass(frozen=True, eq=False)
class Drift:
    """Sums over rows that the model had not seen when it judged them."""

    rows: float
    novel: float
    labels: np.ndarray  # Per target.
    squares: np.ndarray

    @classmethod
    def of(cls, novelty: np.ndarray, errors: np.ndarray) -> Self:
        """`errors` has shape (rows, targets), and NaN where there is no label."""
        counts, squares = np.isfinite(errors).sum(axis=0), np.nansum(errors**2, axis=0)
        return cls(float(len(novelty)), float((novelty > 1).sum()), 1.0 * counts, squares)

    @classmethod
    def none(cls, n_targets: int) -> Self:
        return cls.of(np.empty(0), np.empty((0, n_targets)))

    def combine(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(mine + theirs for mine, theirs in pairs))

    def scaled(self, by_row: float, by_label: Any) -> Self:
        return type(self)(
            self.rows * by_row, self.novel * by_row, self.labels * by_label, self.squares * by_label
        )

    def followed_by(self, later: Self) -> Self:
        """Keep as much of the earlier sums as it takes to fill the window."""
        by_row = np.clip((_RECENT_ROWS - later.rows) / max(self.rows, 1), 0, 1)
        by_label = np.clip((_RECENT_LABELS - later.labels) / np.maximum(self.labels, 1), 0, 1)
        return self.scaled(float(by_row), by_label).combine(later)

    def verdict(self, held_out_mse: np.ndarray) -> dict[str, Any]:
        """Return the share of novel rows, the worst target's error against its error in the fit,
        and whether either calls for a new fit."""
        share = self.novel / self.rows if self.rows else None
        known = (self.labels >= 1) & (held_out_mse > 0)
        ratios = np.maximum(self.squares, 0)[known] / (self.labels * held_out_mse)[known]
        is_novel = self.rows >= _FEWEST_ROWS and self.novel > _MOST_NOVEL * self.rows
        is_wrong = (ratios[self.labels[known] >= _FEWEST_LABELS] > _MOST_ERROR).any()
        return {
            "novel_share": share,
            "error_ratio": float(ratios.max()) if len(ratios) else None,
            "refit_due": bool(is_novel or is_wrong),
        }
