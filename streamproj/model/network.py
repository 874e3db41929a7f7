"""The fitted network: a frozen design, its sums, and the weights that follow from them."""

from dataclasses import dataclass

import numpy as np

from streamproj.model.calibration import Calibration
from streamproj.model.drift import Drift
from streamproj.model.inputs import Inputs
from streamproj.model.projection import Prepared
from streamproj.network.extent import Extent
from streamproj.network.labels import TargetScaling
from streamproj.network.least_squares import NormalEquations
from streamproj.network.selection import Member
from streamproj.network.validation import solved

Sums = tuple[NormalEquations, ...]  # One per member.
Weights = tuple[np.ndarray, ...]  # Per member, of shape (features, targets).
_NEVER_FORGOTTEN = 0.02


@dataclass(frozen=True, eq=False)
class Design:
    """What is settled before the sums are taken, and stays as rows are added."""

    inputs: Inputs
    members: tuple[Member, ...]  # The first is linear.
    extent: Extent
    targets: TargetScaling

    def sums(self, rows: Prepared, y: np.ndarray, row_weights: np.ndarray | None = None) -> Sums:
        inputs, targets = self.inputs.of(rows), self.targets.apply(y)
        return tuple(member.bank.sums(inputs, targets, row_weights) for member in self.members)

    def solve(self, sums: Sums) -> Weights:
        return tuple(
            solved(m.bank, own, m.strengths) for m, own in zip(self.members, sums, strict=True)
        )

    def outputs(self, rows: Prepared, weights: Weights) -> np.ndarray:
        """Return scaled predictions of shape (rows, targets)."""
        inputs = self.inputs.of(rows)
        outputs, trust = self._mixed(inputs, weights), self.extent.trust(inputs)
        if len(far := np.flatnonzero(trust.min(axis=1) < 1)):
            carried = self._carried_over(rows.take(far), inputs[far], weights)
            outputs[far] += (1 - trust[far]) * (carried - outputs[far])
        return outputs

    def slopes(self, rows: Prepared, weights: Weights, target: int) -> np.ndarray:
        """Return the slopes of one target's scaled prediction in the scaled channels."""
        inputs = self.inputs.of(rows)
        own = [
            m.bank.slopes(inputs, w[:, target]) for m, w in zip(self.members, weights, strict=True)
        ]
        mixed = np.tensordot([member.shares[target] for member in self.members], own, 1)
        trust = self.extent.trust(inputs)[:, [target]]
        by_input = trust * mixed + (1 - trust) * self._trend_share[target] * own[0]
        if len(far := np.flatnonzero(trust < 1)):
            outer = inputs[far]
            gain = self._mixed(outer, weights) - self._carried_over(rows.take(far), outer, weights)
            by_input[far] += gain[:, [target]] * self.extent.trust_slopes(outer, target)
        return self.inputs.slopes(rows, by_input)

    def _mixed(self, inputs: np.ndarray, weights: Weights) -> np.ndarray:
        pairs = zip(self.members, weights, strict=True)
        return np.sum(
            [m.shares * m.bank.outputs(inputs, w) for m, w in pairs if m.shares.any()], axis=0
        )

    def _carried_over(self, rows: Prepared, inputs: np.ndarray, weights: Weights) -> np.ndarray:
        """Predict from the nearest references, continued along the linear model's trend.

        Far from their training rows the units fade, and what is left of a bank is slopes that
        were only meant to offset them.
        """

        def trend(at: np.ndarray) -> np.ndarray:
            return self._trend_share * self.members[0].bank.outputs(at, weights[0])

        projection, neighbors = rows.projection, rows.as_new.neighbors
        needed, position = np.unique(neighbors, return_inverse=True)
        anchors = self.inputs.of(projection.prepare(projection.references[needed]))
        levels = self._mixed(anchors, weights) - trend(anchors)
        return levels[position.reshape(neighbors.shape)].mean(axis=1) + trend(inputs)

    @property
    def _trend_share(self) -> np.ndarray:
        """The trend counts in full where the linear model validated best, and else by half."""
        return (1 + self.members[0].shares) / 2


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Mean squared errors per target on held-out rows; NaN where there were none."""

    cross_validated: bool
    rows: np.ndarray
    model: np.ndarray
    linear: np.ndarray
    mean: np.ndarray


@dataclass(frozen=True, eq=False)
class Recent:
    """Sums over the latest store, in which a row's weight halves with each `half_life` rows."""

    half_life: int
    sums: tuple[NormalEquations, ...]

    def topped_up(self, all_time: Sums, n_rows: int) -> Sums:
        """Add the sums of all time: a little, and more where recent labels are fewer than usual.

        So an idle plant, or a pause in the labels, never leaves the weights without evidence.
        """
        span = self.half_life / np.log(2)
        usual = span * -np.expm1(-n_rows / span) / n_rows
        present = self.sums[0].counts / np.maximum(all_time[0].counts, 1)
        share = np.maximum(usual - present, _NEVER_FORGOTTEN * usual)
        return tuple(
            own.combine(old.scaled(share)) for own, old in zip(self.sums, all_time, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Network:
    design: Design
    sums: tuple[NormalEquations, ...]
    weights: tuple[np.ndarray, ...]
    n_labels: np.ndarray  # Per target, spikes included.
    n_outside_lately: np.ndarray  # Per target, spikes in the latest unbroken run of spiky batches.
    held_out: HeldOut
    calibration: Calibration
    drift: Drift
    recent: Recent | None = None  # Only with forgetting.

    @property
    def n_spikes(self) -> int:
        return int((self.n_labels - self.sums[0].counts).sum())

    def spike_notice(self, n_earlier: int = 0) -> str | None:
        count = self.n_spikes - n_earlier
        return (
            f"{count:,} labels were left out as spikes, far from all others." if count > 0 else None
        )

    def predict(self, rows: Prepared) -> np.ndarray:
        return self.design.targets.undo(self.design.outputs(rows, self.weights))

    def half_widths(self, rows: Prepared, level: float) -> np.ndarray:
        scaled = self.calibration.half_widths(rows.as_new.neighbors, rows.novelty[0], level)
        return scaled * self.design.targets.scale

    def scaled_gradient(self, rows: Prepared, target: int) -> np.ndarray:
        """Return one target's slopes in the scaled channels."""
        return self.design.slopes(rows, self.weights, target) * self.design.targets.scale[target]

    def gradient(self, rows: Prepared) -> np.ndarray:
        """Return slopes in the source's units, of shape (rows, targets, channels)."""
        scaling, width = rows.projection.scaling, rows.projection.references.shape[1]
        slopes = [self.scaled_gradient(rows, target) for target in range(len(self.n_labels))]
        return scaling.spread_out(np.stack(slopes, axis=1) / scaling.scale, width)
