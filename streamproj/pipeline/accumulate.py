"""The second pass: each member's normal equations."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from streamproj.linalg import tiles
from streamproj.model.network import Design, Sums
from streamproj.model.projection import Projection
from streamproj.pipeline.runner import combine
from streamproj.rows import Rows
from streamproj.sampling.roles import ReportRows


@dataclass(frozen=True)
class Accumulator:
    projection: Projection
    design: Design

    def sums(
        self, rows: Rows, wanted: np.ndarray | bool = True, weights: np.ndarray | None = None
    ) -> Sums:
        def part(run: np.ndarray) -> Sums:
            own = None if weights is None else weights[run]
            return self.design.sums(self.projection.prepare(rows.X[run]), rows.y[run], own)

        chosen = np.flatnonzero(rows.labelled().any(axis=1) & wanted)
        # Long runs, since each adds a whole matrix to the sums.
        runs = (chosen[tile] for tile in tiles(max(len(chosen), 1), max(rows.X.shape[1] // 8, 64)))
        return reduce(combine, map(part, runs))

    def sums_by_role(self, report_rows: ReportRows, rows: Rows) -> tuple[Sums, Sums]:
        """Return the sums of the rows that tuning could see, and those of the report rows."""
        is_reported = report_rows.contains(rows)
        return self.sums(rows, ~is_reported), self.sums(rows, is_reported)
