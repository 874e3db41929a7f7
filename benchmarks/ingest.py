"""Time a row and peak memory of `ingest -`, as a stream of 60 channels grows long."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd
from tabulate import tabulate

from benchmarks.measure import run_module

NAMES = [f"sensor_{number}" for number in range(60)]


def frame(n_rows):
    values = np.cumsum(np.random.default_rng(0).normal(size=(n_rows, 60)), axis=0)
    return pd.DataFrame(values.round(6), columns=NAMES)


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


@click.command(help=__doc__)
@click.option("--rows", "sizes", type=int, multiple=True, default=[1_000_000, 10_000_000])
def main(sizes):
    with tempfile.TemporaryDirectory() as name:
        results = [growth(n_rows, Path(name)) for n_rows in sizes]
    click.echo(tabulate(results, ("rows", "us a row", "peak MiB"), "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
