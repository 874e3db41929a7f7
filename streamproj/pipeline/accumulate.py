"""The second pass, and the solve: normal equations by role, then the output weights."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from streamproj.model.model import Design, HeldOut, Network
from streamproj.model.projection import Projection
from streamproj.network.least_squares import NormalEquations
from streamproj.network.ridge import Solver
from streamproj.rows import Rows
from streamproj.sampling.roles import REPORT, VALIDATE

_ROWS_PER_PRODUCT = 2048
Sums = tuple[NormalEquations, ...]


@dataclass(frozen=True)
class Accumulator:
    projection: Projection
    design: Design

    def __call__(self, rows: Rows) -> Sums:
        parts = np.where(rows.labelled().any(axis=1), self.design.roles.parts(rows), -1)
        return tuple(
            self._sum(rows, np.flatnonzero(parts == part))
            for part in range(self.design.roles.n_parts)
        )

    def _sum(self, rows: Rows, members: np.ndarray) -> NormalEquations:
        runs = np.array_split(members, len(members) // _ROWS_PER_PRODUCT + 1)
        sums = (
            NormalEquations.of(
                self.design.basis.features(self.projection, rows.X[run]),
                self.design.targets.apply(rows.y[run]),
            )
            for run in runs
        )
        return reduce(NormalEquations.combine, sums)


def solve(design: Design, sums: Sums) -> Network:
    """Choose on validation rows, measure on report rows, and take the weights from all rows."""
    every = range(len(sums))
    validating = every if design.roles.cross_validated else [VALIDATE]
    trials = [(REPORT, [VALIDATE])]
    if design.roles.cross_validated:
        trials = [(fold, [other for other in every if other != fold]) for fold in every]
    unreported = every if design.roles.cross_validated else [p for p in every if p != REPORT]

    solver = Solver(sums, design.basis.options)
    baselines = (Solver(sums, [f]) for f in (design.basis.channel_features, np.arange(0)))
    errors = (s.held_out_errors(trials) * design.targets.scale**2 for s in (solver, *baselines))
    counts = np.sum([sums[reported].counts for reported, _ in trials], axis=0).astype(np.int64)
    weights = solver.weights(every, solver.choose(unreported, validating))
    return Network(design, sums, weights, HeldOut(counts, *errors))
