import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from helpers import QUICK, sensors, snapshot
from numpy.testing import assert_allclose, assert_array_equal

from streamproj import InputError, ManifoldProjector, ManifoldRegressor, load

X, y = sensors(600)


@pytest.fixture
def model():
    return ManifoldRegressor(lags=[2, 1], **QUICK).fit(X, np.column_stack([y, -y]))


def test_a_loaded_model_predicts_and_goes_on_learning_like_the_saved_one(model, tmp_path):
    model.save(tmp_path / "m.zarr")
    loaded = load(tmp_path / "m.zarr")
    assert loaded.get_params() == model.get_params() | {"lags": [1, 2]}
    assert_array_equal(loaded.predict(X), model.predict(X))
    more = X[:50], np.ones((50, 2))
    assert_array_equal(loaded.partial_fit(*more).predict(X), model.partial_fit(*more).predict(X))


def test_a_projector_loads_as_a_projector(tmp_path):
    projector = ManifoldProjector(n_references=50).fit(X)
    projector.save(tmp_path / "deep" / "m.zarr")
    loaded = load(tmp_path / "deep" / "m.zarr")
    assert isinstance(loaded, ManifoldProjector)
    assert_array_equal(loaded.transform(X), projector.transform(X))


def test_saving_again_adds_a_version_and_keeps_the_last_five(tmp_path):
    for count in range(11, 18):
        ManifoldProjector(n_references=count).fit(X).save(tmp_path / "m.zarr")
    assert len(load(tmp_path / "m.zarr").references_) == 17
    assert len(load(tmp_path / "m.zarr", version=3).references_) == 13
    assert sorted(zarr.open_group(tmp_path / "m.zarr/versions", mode="r")) == list("34567")
    with pytest.raises(InputError, match="no version 2"):
        load(tmp_path / "m.zarr", version=2)


def test_a_save_that_fails_leaves_the_current_version(model, tmp_path, monkeypatch):
    model.save(tmp_path / "m.zarr")
    other = ManifoldProjector(n_references=50).fit(X)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("streamproj.model.file.create_array", lambda *_: 1 / 0)
        other.save(tmp_path / "m.zarr")
    assert_array_equal(load(tmp_path / "m.zarr").predict(X), model.predict(X))
    other.save(tmp_path / "m.zarr")
    assert len(load(tmp_path / "m.zarr").references_) == 50


def test_saving_spares_data(model, make_store, tmp_path):
    store = make_store(X=X)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="already exists"):
        model.save(store)
    with pytest.raises(InputError, match="not a Zarr store"):
        model.save(tmp_path, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("damage", ["missing", "corrupt"])
def test_a_damaged_model_is_refused(model, tmp_path, damage):
    model.save(tmp_path / "m.zarr")
    chunk = tmp_path / "m.zarr/versions/1/projection.embedding/c/0/0"
    data = bytearray(chunk.read_bytes())
    data[len(data) // 2] ^= 1
    chunk.unlink() if damage == "missing" else chunk.write_bytes(data)
    with pytest.raises(InputError, match=f"projection.embedding/c/0/0 is {damage}"):
        load(tmp_path / "m.zarr")


def test_a_model_of_format_1_opens_whole(tmp_path):
    """The archive holds a model fitted on `sensors`, and what it gave when it was saved."""
    shutil.unpack_archive(Path(__file__).parent / "data" / "format-1.zip", tmp_path)
    model, then = load(tmp_path / "model.zarr"), np.load(tmp_path / "outputs.npz")
    assert_allclose(model.predict_interval(then["X"]), then["interval"], atol=1e-6)
    assert_allclose(model.novelty(then["X"]), then["novelty"], rtol=1e-6)
    assert_allclose(model.transform(then["X"]), then["coordinates"], atol=1e-6)
    assert_allclose(model.partial_fit(X, y).predict(then["X"]), then["updated"], atol=1e-5)


def test_a_newer_format_is_refused(model, tmp_path):
    model.save(tmp_path / "m.zarr")
    zarr.open_group(tmp_path / "m.zarr").attrs["streamproj_model"] = {"format": 99}
    with pytest.raises(InputError, match="newer streamproj"):
        load(tmp_path / "m.zarr")
