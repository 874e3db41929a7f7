"""`explain` on targets of known structure, and `report` beside `predict` on many rows."""

import tempfile
from pathlib import Path

import click
import numpy as np
from scipy.linalg import subspace_angles

from benchmarks.measure import run_module
from streamproj import ManifoldRegressor
from streamproj.experiments.demo import write_paper_store


def known_structure():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(20_000, 50)), rng.normal(0, 0.05, 20_000)
    y = np.sin(2 * X[:, 3]) + X[:, 7] * X[:, 11] + 0.5 * X[:, 20] ** 2 + noise
    found = ManifoldRegressor().fit(X, y).explain(X)
    click.echo(f"{found!r}; pairs: {[pair.channels for pair in found.interactions]}")

    plane = rng.normal(size=(50, 2)) / np.sqrt(50)
    y = np.tanh(X @ plane[:, 0]) + np.sin(1.5 * X @ plane[:, 1]) + noise
    directions = ManifoldRegressor().fit(X, y).explain(X).directions[:2]
    angles = subspace_angles(np.transpose([[*d.weights.values()] for d in directions]), plane)
    click.echo(f"Two ridges: the plane is found to {np.degrees(angles).max():.1f} degrees.")


def report_speed(n_rows, folder):
    store, model, page = folder / "rows.zarr", folder / "model.zarr", folder / "report.html"
    write_paper_store(store, n_rows, 0)
    run_module("streamproj", "fit", store, model, "--to", min(n_rows, 300_000), "--json")
    predict = run_module("streamproj", "predict", model, store, folder / "out.zarr", "--json")
    report = run_module("streamproj", "report", model, store, page, "--json")
    click.echo(
        f"{n_rows:,} rows: report {report.seconds:.0f} s, predict {predict.seconds:.0f} s, "
        f"ratio {report.seconds / predict.seconds:.2f}; {page.stat().st_size / 1e6:.1f} MB."
    )


@click.command(help=__doc__)
@click.option("--rows", type=int, help="Time the report on this many rows, and nothing else.")
def main(rows):
    if not rows:
        return known_structure()
    with tempfile.TemporaryDirectory() as folder:
        return report_speed(rows, Path(folder))


if __name__ == "__main__":
    main()
