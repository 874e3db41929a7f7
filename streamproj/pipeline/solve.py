"""From the sums to the network: held-out error, intervals, and weights from all rows."""

import numpy as np

from streamproj.model.calibration import Calibration
from streamproj.model.drift import Drift
from streamproj.model.network import HeldOut, Network, Sums
from streamproj.model.projection import Prepared
from streamproj.network.bank import Bank
from streamproj.network.validation import cross_validate, fitted_weights, mean_squares
from streamproj.pipeline.learn_network import Learnt
from streamproj.pipeline.runner import combine


def solve(learnt: Learnt, seen_sums: Sums, report_sums: Sums, n_labels: np.ndarray) -> Network:
    design, projection, sample = learnt.design, learnt.projection, learnt.by_channel
    validated = np.isfinite(learnt.out_of_fold).any(axis=1)
    errors = (learnt.out_of_fold - sample.targets)[validated]
    tiles = list(projection.prepare_tiles(learnt.seen.X[validated]))
    spans = np.nanmax(sample.targets, axis=0) - np.nanmin(sample.targets, axis=0)
    calibration = Calibration.from_validation(
        errors, _neighbors(tiles), len(projection.references), spans
    )

    baselines = [Bank.linear(sample.inputs.shape[1]), Bank.linear(0)]
    trials = [cross_validate(bank, sample, sample.all_folds) for bank in baselines]
    cross_validated = not len(learnt.reported)
    if cross_validated:
        baseline_errors = [(predicted - sample.targets)[validated] for _, predicted in trials]
    else:
        tiles, weights = list(projection.prepare_tiles(learnt.reported.X)), design.solve(seen_sums)
        labels = design.targets.apply(learnt.reported.y)
        errors = np.concatenate([design.outputs(rows, weights) for rows in tiles]) - labels
        channels = np.concatenate([learnt.channels.apply(rows.scaled) for rows in tiles])
        baseline_errors = []
        for bank, (strengths, _) in zip(baselines, trials, strict=True):
            own = fitted_weights(bank, sample, strengths)
            baseline_errors.append(bank.outputs(channels, own) - labels)

    errors[:, n_labels < 2] = np.nan  # A lone label is also the mean that predicts it.
    novelty = np.concatenate([rows.novelty[0] for rows in tiles])
    calibration = calibration.scored(errors, _neighbors(tiles), novelty, recorded=cross_validated)
    squares = (mean_squares(e) * design.targets.scale**2 for e in (errors, *baseline_errors))
    held_out = HeldOut(cross_validated, np.isfinite(errors).sum(axis=0), *squares)
    sums = combine(seen_sums, report_sums)
    weights, drift = design.solve(sums), Drift.none(len(n_labels))
    return Network(design, sums, weights, n_labels, 0 * n_labels, held_out, calibration, drift)


def _neighbors(tiles: list[Prepared]) -> np.ndarray:
    return np.concatenate([rows.as_new.neighbors for rows in tiles])
