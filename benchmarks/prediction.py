"""`predict` from Python, beside LightGBM's default model and one of 1,000 trees of 127 leaves."""

import click
from lightgbm import LGBMRegressor
from tabulate import tabulate

from benchmarks.data import plant_rows
from benchmarks.measure import best_times
from streamproj import ManifoldRegressor
from streamproj.experiments.synthetic import paper_rows

DATA = {"paper": paper_rows, "plant": lambda n_rows, seed: plant_rows(n_rows, 60, seed)}
BATCH_ROWS, SLOW_ROWS, SINGLE_ROWS = 500_000, 20_000, 300
MOST_FOR_LARGE_PEER = 30_000  # More rows would make its fit longer, and its trees no larger.


def compare(name, n_rows):
    (X, y), rows = DATA[name](n_rows, 0), DATA[name](BATCH_ROWS, 1)[0]
    ours, default = ManifoldRegressor().fit(X, y), LGBMRegressor(verbose=-1).fit(X, y)
    large = LGBMRegressor(n_estimators=1000, num_leaves=127, verbose=-1)
    large.fit(X[:MOST_FOR_LARGE_PEER], y[:MOST_FOR_LARGE_PEER])
    single = rows[:SINGLE_ROWS, None]
    work = {
        "streamproj": (BATCH_ROWS, lambda: ours.predict(rows)),
        "default": (BATCH_ROWS, lambda: default.predict(rows)),
        "1,000 trees": (SLOW_ROWS, lambda: large.predict(rows[:SLOW_ROWS])),
        "one row": (SINGLE_ROWS, lambda: [*map(ours.predict, single)]),
        "one row, default": (SINGLE_ROWS, lambda: [*map(default.predict, single)]),
    }
    seconds = best_times({key: function for key, (_, function) in work.items()}, 2)
    us = {key: 1e6 * seconds[key] / count for key, (count, _) in work.items()}
    ratios = {f"× {key}": us[key] / us["streamproj"] for key in ("default", "1,000 trees")}
    return {"data": name, "fitted on": n_rows} | us | ratios


@click.command(help=__doc__)
@click.option("--rows", "sizes", type=int, multiple=True, default=[3000, 300_000])
def main(sizes):
    results = [compare(name, n_rows) for name in DATA for n_rows in sizes]
    click.echo("Microseconds a row, on all cores.")
    click.echo(tabulate(results, "keys", "github", floatfmt=".1f", intfmt=","))


if __name__ == "__main__":
    main()
