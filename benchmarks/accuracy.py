"""Error and time of the default `fit` command on data sets that you supply.

Each is an .npz file with X, y, X_test and y_test, and optionally group.
"""

import tempfile
from pathlib import Path

import click
import numpy as np

from benchmarks.measure import run_module
from streamproj.storage.writer import write_store


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(files):
    click.echo(
        "| set | rows × channels | relative_mse | seconds | peak MiB |\n|---|---|---|---|---|"
    )
    for path in files:
        data = np.load(path)
        with tempfile.TemporaryDirectory() as folder:
            train, test, model = (f"{folder}/{name}.zarr" for name in ("train", "test", "model"))
            write_store(train, [{key: data[key] for key in ("X", "y", "group") if key in data}], {})
            write_store(test, [{"X": data["X_test"], "y": data["y_test"]}], {})
            fit = run_module("streamproj", "fit", train, model, "--workers", 2, "--json")
            error = run_module("streamproj", "evaluate", model, test, "--json").result[
                "relative_mse"
            ]
        shape = "{:,} × {}".format(*data["X"].shape)
        click.echo(
            f"| {path.stem} | {shape} | {error:.3g} | {fit.seconds:.0f} | {fit.peaks[0]:.0f} |"
        )


if __name__ == "__main__":
    main()
