import dask.array as da
import numpy as np
import pytest
from helpers import QUICK, sensors
from numpy.testing import assert_allclose, assert_array_equal

from streamproj import InputError, ManifoldProjector, ManifoldRegressor
from streamproj.experiments.synthetic import paper_rows


def noisy(n_rows, seed):
    """The noise is five times as large where the first channel is high."""
    X, y = sensors(n_rows, seed)
    is_loud = X[:, 0] > np.median(X[:, 0])
    return X, y + np.random.default_rng(seed).normal(0, np.where(is_loud, 0.25, 0.05)), is_loud


X_TEST, Y_TEST, IS_LOUD = noisy(5000, 1)


@pytest.fixture(scope="module", params=[1500, 10_000], ids=["cross-validated", "report rows"])
def model(request):
    return ManifoldRegressor(**QUICK).fit(*noisy(request.param, 0)[:2])


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_their_level(model, level):
    low, high = model.predict_interval(X_TEST, level)
    assert np.mean((low <= Y_TEST) & (high >= Y_TEST)) == pytest.approx(level, abs=0.035)


def test_intervals_are_wider_where_the_model_knows_less(model):
    widths, far = (np.diff(model.predict_interval(X), axis=0)[0] for X in (X_TEST, X_TEST + 0.5))
    assert widths[IS_LOUD].mean() > 2 * widths[~IS_LOUD].mean()
    assert far.mean() > 3 * widths.mean()


def test_intervals_scale_with_the_target():
    X, y, _ = noisy(800, 0)
    plain, scaled = (
        ManifoldRegressor(**QUICK).fit(X, t).predict_interval(X_TEST) for t in (y, 1024 * y)
    )
    assert_allclose(scaled, 1024 * np.array(plain), rtol=1e-6)


@pytest.mark.parametrize("n_labels", [1, 3])
def test_a_few_labels_promise_nothing(n_labels):
    X, y, _ = noisy(200, 0)
    model = ManifoldRegressor().fit(
        X, np.column_stack([y, np.where(np.arange(200) < n_labels, y, np.nan)])
    )
    assert np.isfinite(model.predict_interval(X)[1]).all(axis=0).tolist() == [True, False]


def test_a_target_that_stops_being_constant_promises_nothing():
    X, y, _ = noisy(200, 0)
    model = ManifoldRegressor().fit(X, np.ones(200))
    assert_array_equal(model.predict_interval(X), 1)
    assert np.isinf(model.partial_fit(X, y).predict_interval(X)).all()


def test_a_level_must_be_a_share(model):
    with pytest.raises(InputError, match="between 0 and 1"):
        model.predict_interval(X_TEST, 90)


def test_out_of_core_input_gives_lazy_intervals_and_names(model):
    lazy = da.from_array(X_TEST, (2000, 6))
    assert_allclose(da.compute(*model.predict_interval(lazy)), model.predict_interval(X_TEST))
    assert_array_equal(model.novelty_channel(lazy).compute(), model.novelty_channel(X_TEST))


@pytest.mark.parametrize("noise", [0, 0.1])
def test_novelty_flags_and_names_an_offset_sensor(noise):
    X = paper_rows(9000, 0)[0]
    X, usual = np.split(X + np.random.default_rng(0).normal(0, noise * X.std(), X.shape), [6000])
    model, channel, offset = ManifoldProjector().fit(X), np.arange(3000) % 60, usual.copy()
    offset[np.arange(3000), channel] += 5 * X.std(axis=0)[channel]
    assert 0.002 < np.mean(model.novelty(usual) > 1) < 0.02
    assert np.mean(model.novelty(offset) > 1) > 0.95
    assert np.mean(model.novelty(offset, by_channel=True).argmax(axis=1) == channel) > 0.95
    assert np.mean(model.novelty_channel(offset) == channel.astype(str)) > 0.95


def test_novelty_sees_distance_where_neighbours_rebuild_any_row():
    model = ManifoldProjector().fit(np.random.default_rng(0).normal(size=(3000, 2)))
    assert (model.novelty([[0, 0], [6, 0]]) > 1).tolist() == [False, True]
