import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge as OracleRidge

from streamproj.network.least_squares import NormalEquations
from streamproj.network.ridge import _STRENGTHS, Ridge, Solver
from streamproj.network.tuning import Examples, Trainee
from streamproj.network.units import Units


def random_units(rng, n_units=7):
    return Units(rng.normal(size=(4, 3)), rng.normal(size=(3, n_units)), rng.random((3, n_units)))


def problem(seed, n_rows=200):
    """Features with an intercept, and three targets of which the first two share their gaps."""
    rng = np.random.default_rng(seed)
    features = np.column_stack([3 + rng.normal(size=(n_rows, 5)), np.ones(n_rows)])
    targets = features @ rng.normal(size=(6, 3)) + rng.normal(size=(n_rows, 3))
    targets[rng.random(n_rows) < 0.2, :2] = np.nan
    targets[-5:, 2] = np.nan
    return features, targets


def test_units_are_gaussians():
    rng = np.random.default_rng(0)
    units, inputs = random_units(rng), 2 * rng.normal(size=(500, 4))
    offsets = (inputs @ units.mixing)[:, :, None] - units.centres
    expected = np.exp(-(units.precisions * offsets**2).sum(axis=1))
    assert_allclose(units.activations(inputs), expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize("n_targets", [1, 2])
def test_tuning_gradient_matches_finite_differences(n_targets):
    rng = np.random.default_rng(0)
    trainee = Trainee(random_units(rng), n_targets, np.float64)
    trainee.vector += 0.3 * rng.normal(size=len(trainee.vector))
    examples = Examples(0.5 * rng.normal(size=(20, 4)), rng.normal(size=(20, n_targets)))
    examples.targets[np.arange(n_targets), np.arange(n_targets)] = np.nan
    trainee.differentiate(*examples)
    start, expected = trainee.vector.copy(), []
    for step in 1e-6 * np.eye(len(start)):
        losses = []
        for sign in (1, -1):
            trainee.vector[:] = start + sign * step
            losses.append(trainee.loss(examples) * 19 * n_targets / 2)
        expected.append((losses[0] - losses[1]) / 2e-6)
    assert_allclose(trainee.gradient, expected, atol=1e-6)


@given(st.lists(st.integers(0, 200), max_size=6).map(sorted), st.integers(0, 99))
def test_sums_over_any_split_solve_like_scikit_learn(cuts, seed):
    features, targets = problem(seed)
    parts = list(map(NormalEquations.of, np.split(features, cuts), np.split(targets, cuts)))
    solver = Solver(parts, [np.arange(5)])
    weights = solver.weights(range(len(parts)), [Ridge(0, 24)] * 3)
    for column, target in zip(weights.T, targets.T, strict=True):
        F, y = features[np.isfinite(target), :5], target[np.isfinite(target)]
        oracle = OracleRidge(_STRENGTHS[24] * np.linalg.norm(F - F.mean(axis=0), 2) ** 2).fit(F, y)
        assert_allclose(column, [*oracle.coef_, oracle.intercept_], atol=1e-8)


def test_targets_share_a_gram_only_while_their_gaps_agree():
    features, targets = problem(0)
    whole = NormalEquations.of(features, np.nan_to_num(targets))
    assert whole.gram_of.tolist() == [0, 0, 0]
    assert whole.combine(NormalEquations.of(features, targets)).gram_of.tolist() == [0, 0, 1]


def test_held_out_error_is_that_of_weights_that_never_saw_those_rows():
    features, targets = problem(0, 600)
    solver = Solver(
        list(map(NormalEquations.of, np.split(features, 3), np.split(targets, 3))), [np.arange(5)]
    )
    weights = solver.weights([0, 1], solver.choose([0, 1], [1]))
    expected = np.nanmean((features[400:] @ weights - targets[400:]) ** 2, axis=0)
    assert_allclose(solver.held_out_errors([(2, [1])]), expected)


def test_validation_damps_noise_and_spares_signal():
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.normal(size=(400, 100)), np.ones(400)])
    targets = np.column_stack([rng.normal(size=400), features[:, :100].sum(axis=1)])
    parts = list(map(NormalEquations.of, np.split(features, 2), np.split(targets, 2)))
    solver = Solver(parts, [np.arange(100)])
    noise, signal = solver.weights([0, 1], solver.choose([0, 1], [1]))[:100].T
    assert np.linalg.norm(noise) < 0.15
    assert_allclose(signal, 1, atol=1e-4)
