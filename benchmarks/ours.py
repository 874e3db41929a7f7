"""streamproj's side of each feature. Imports are late, since a cold run pays for them."""

import contextlib
import io
import os
import uuid
from functools import partial


def new(folder, suffix=".zarr"):
    return folder / f"{uuid.uuid4().hex}{suffix}"


COMMANDS = {
    "fit": lambda f: ["fit", f / "rows.zarr", f / "model.zarr"],
    "predict": lambda f: ["predict", f / "model.zarr", f / "new.zarr", new(f)],
    "project": lambda f: ["project", f / "model.zarr", f / "new.zarr", new(f)],
    "update": lambda f: ["update", f / "updated.zarr", f / "new.zarr"],
    "import": lambda f: ["import", f / "rows.csv", new(f)],
    "ingest": lambda f: ["ingest", "-", new(f)],
    "explain": lambda f: ["explain", f / "model.zarr"],
    "report": lambda f: ["report", f / "model.zarr", f / "new.zarr", new(f, ".html")],
}


def read(store, key="X"):
    import zarr

    return zarr.open_array(store / key, mode="r")[:]


def model(folder):
    from streamproj import load

    return load(folder / "model.zarr")


def fit(folder):
    from streamproj import ManifoldRegressor

    store = folder / "rows.zarr"
    return partial(ManifoldRegressor().fit, read(store), read(store, "y"))


def update(folder):
    store = folder / "new.zarr"
    return partial(model(folder).partial_fit, read(store), read(store, "y"))


def as_command(feature, folder):
    from streamproj.cli import main

    def work():
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            if feature == "ingest":
                os.dup2(stack.enter_context((folder / "rows.jsonl").open()).fileno(), 0)
            main([*map(str, COMMANDS[feature](folder))], standalone_mode=False)

    return work


IN_PYTHON = {
    "fit": fit,
    "predict": lambda folder: partial(model(folder).predict, read(folder / "new.zarr")),
    "project": lambda folder: partial(model(folder).transform, read(folder / "new.zarr")),
    "update": update,
    "explain": lambda folder: model(folder).explain,
}
FEATURES = {feature: partial(as_command, feature) for feature in COMMANDS} | IN_PYTHON
