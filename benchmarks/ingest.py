"""Ingest, import and one-row prediction at 60 channels, each beside what a user would write."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import lightgbm
import numpy as np
import pandas as pd
from tabulate import tabulate

from benchmarks.measure import best_times, run_module
from streamproj import ManifoldRegressor
from streamproj.experiments.synthetic import paper_rows

NAMES = [f"sensor_{number}" for number in range(60)]
JSON_LOOP = """
import json, sys, numpy as np, zarr
group = zarr.open_group(sys.argv[1], mode="w")
X = group.create_array("X", shape=(0, 60), chunks=(10_000, 60), dtype="f8")
time = group.create_array("time", shape=(0,), chunks=(10_000,), dtype="f8")
rows = []
for line in sys.stdin.buffer:
    rows.append(list(json.loads(line).values()))
    if len(rows) == 10_000:
        block, rows = np.array(rows), []
        time.append(block[:, 0]), X.append(block[:, 1:])
"""
PANDAS_AND_ZARR = """
import sys, pandas as pd, zarr
frame = pd.read_csv(sys.argv[1], parse_dates=["time"])
group = zarr.open_group(sys.argv[2], mode="w")
group.create_array("time", data=frame.pop("time").to_numpy().view("i8"))
group.create_array("X", data=frame.to_numpy(), chunks=(10_000, 60))
"""


def frame(n_rows):
    values = np.cumsum(np.random.default_rng(0).normal(size=(n_rows, 60)), axis=0)
    return pd.DataFrame(values.round(6), columns=NAMES)


def python(*arguments, stdin=None):
    with Path(stdin or __file__).open("rb") as file:
        subprocess.run(
            [sys.executable, *map(str, arguments)], stdin=file, capture_output=True, check=True
        )


def row(name, times, count):
    ours, peer = times["ours"], times["peer"]
    return name, 1e6 * ours / count, 1e6 * peer / count, peer / ours


def standard_input(n_rows, folder):
    lines = folder / "rows.jsonl"
    rows = frame(n_rows)
    rows.insert(0, "time", 1_700_000_000 + np.arange(n_rows))
    rows.to_json(lines, orient="records", lines=True)
    contenders = {
        "ours": lambda: python(
            "-m", "streamproj", "ingest", "-", tempfile.mkdtemp(dir=folder), stdin=lines
        ),
        "peer": lambda: python("-c", JSON_LOOP, folder / "peer.zarr", stdin=lines),
    }
    return row("ingest - / json.loads and Zarr", best_times(contenders, 2), n_rows)


def csv_import(n_rows, folder):
    path, rows = folder / "rows.csv", frame(n_rows)
    rows.insert(0, "time", pd.date_range("2026-01-01", periods=n_rows, freq="s"))
    rows.to_csv(path, index=False)
    contenders = {
        "ours": lambda: python("-m", "streamproj", "import", path, tempfile.mkdtemp(dir=folder)),
        "peer": lambda: python("-c", PANDAS_AND_ZARR, path, folder / "peer.zarr"),
    }
    return row("import / pandas and Zarr", best_times(contenders, 3), n_rows)


def one_row():
    (X, y), rows = paper_rows(10_000, 0), paper_rows(300, 1)[0][:, None]
    models = {"ours": ManifoldRegressor(), "peer": lightgbm.LGBMRegressor(verbose=-1, n_jobs=1)}
    fitted = {name: model.fit(X, y) for name, model in models.items()}
    contenders = {name: lambda m=m: [*map(m.predict, rows)] for name, m in fitted.items()}
    return row("predict one row / LGBMRegressor", best_times(contenders), len(rows))


def growth(n_rows, folder):
    """Pipe rows in as they are made, so that no file of them is needed."""
    bodies = [json.dumps(record)[1:] for record in frame(1000).to_dict("records")]
    (folder / "bodies").write_text("\n".join(bodies))
    feeder = (
        "import sys; bodies = open(sys.argv[1]).read().splitlines()\n"
        f"for t in range({n_rows}): print(f'{{{{\"time\": {{t}}, {{bodies[t % 1000]}}')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", feeder, folder / "bodies"], stdout=subprocess.PIPE
    ) as feed:
        store = tempfile.mkdtemp(dir=folder)
        run = run_module("streamproj", "ingest", "-", store, "--json", stdin=feed.stdout)
    assert run.result["rows"] == n_rows
    return f"{n_rows:,}", 1e6 * run.seconds / n_rows, run.peaks[0]


@click.command()
@click.option("--rows", default=300_000)
@click.option("--grow-to", type=int, multiple=True, help="Measure only memory and time per row.")
def main(rows, grow_to):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if grow_to:
            results = [growth(n_rows, folder) for n_rows in grow_to]
            headers = "rows", "us a row", "peak MiB"
        else:
            results = standard_input(rows, folder), csv_import(rows, folder), one_row()
            headers = "", "streamproj, us a row", "peer", "times as fast"
    click.echo(tabulate(results, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
