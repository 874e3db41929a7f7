"""Projection on one core, beside scikit-learn and beside faiss or pynndescent with NumPy solves.

Each FILE is an .npz file with X and X_test, to measure besides the synthetic data.
"""

from pathlib import Path

import click
import faiss  # noqa: F401  Thread limits reach only the libraries that are loaded.
import numpy as np
from sklearn.manifold import LocallyLinearEmbedding
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from benchmarks.data import plant_rows
from benchmarks.measure import best_times
from benchmarks.peers import NEIGHBORS, with_faiss, with_numpy_solves
from streamproj import ManifoldProjector
from streamproj.experiments.synthetic import paper_rows

REFERENCES, MANY_REFERENCES, COMPONENTS = 2048, 64_000, 5
ROWS, SLOW_ROWS = 20_000, 2_000


def data_sets(files):
    rng = np.random.default_rng(0)
    paper = paper_rows(2 * ROWS, 0)[0]
    yield "paper, 60 channels", *np.split(paper, 2)
    yield (
        "paper with 10% noise",
        *np.split(paper + rng.normal(0, 0.1 * paper.std(), paper.shape), 2),
    )
    yield "plant, 60 channels", *np.split(plant_rows(2 * ROWS, 60, 0)[0], 2)
    yield "independent, 60 channels", *np.split(rng.normal(size=paper.shape), 2)
    for path in files:
        X, rows = (np.load(path)[key].astype(np.float32) for key in ("X", "X_test"))
        # All contenders get the same rows, so the scaling is done here. Images keep theirs.
        spread = X.std(axis=0) if X.std(axis=0).all() else X.std()
        yield path.stem, *((part - X.mean(axis=0)) / spread for part in (X, rows[:ROWS]))


def with_pynndescent(projector):
    """Return projections at its default effort, and at one that finds nearly all neighbours."""
    from pynndescent import NNDescent

    index = NNDescent(projector.references_.astype(np.float32), random_state=0, n_jobs=1)
    return {
        f"pynndescent at {epsilon}": with_numpy_solves(
            lambda rows, epsilon=epsilon: index.query(rows, NEIGHBORS, epsilon)[0],
            projector.references_,
            projector.embedding_,
        )
        for epsilon in (0.1, 0.25)
    }


def fitted(train, n_references, **settings):
    return ManifoldProjector(
        n_references=n_references,
        n_neighbors=NEIGHBORS,
        n_components=COMPONENTS,
        scale="none",
        **settings,
    ).fit(train.astype(np.float32))


def race(name, projector, rows, peers):
    """Time `transform` and its peers: by name, a function and how many rows to give it."""
    rows = rows.astype(np.float32)
    # Each batch is one block, which runs on the calling thread.
    batches = np.array_split(rows, -(-rows.nbytes // (8 << 20)))
    contenders = {"streamproj": lambda: [projector.transform(batch) for batch in batches]}
    contenders |= {key: lambda f=f, n=n: f(rows[:n]) for key, (f, n) in peers.items()}
    counts = {"streamproj": len(rows)} | {key: len(rows[:n]) for key, (_, n) in peers.items()}
    us = {key: 1e6 * seconds / counts[key] for key, seconds in best_times(contenders).items()}
    ratios = {f"× {key}": us[key] / us["streamproj"] for key in peers}
    return {"data": name} | {f"{key}, µs/row": value for key, value in us.items()} | ratios


def agreement(projector, peer, rows):
    return 100 * np.mean(np.abs(projector.transform(rows) - peer(rows)).max(axis=1) < 1e-3)


def compare(name, train, rows):
    ours = fitted(train, REFERENCES)
    theirs = LocallyLinearEmbedding(
        n_neighbors=NEIGHBORS, n_components=COMPONENTS, eigen_solver="arpack", random_state=0
    ).fit(ours.references_)
    theirs.embedding_ = ours.embedding_  # Which makes scikit-learn the float64 oracle as well.
    exact = with_faiss(ours.references_, ours.embedding_)
    peers = {"scikit-learn": (theirs.transform, SLOW_ROWS), "faiss": (exact, ROWS)}
    few = rows[:SLOW_ROWS].astype(np.float32).astype(np.float64)
    return race(name, ours, rows, peers) | {"% within 1e-3": agreement(ours, theirs.transform, few)}


def compare_with_many(name, X):
    ours, rows = fitted(X[ROWS:], MANY_REFERENCES, sampler="reservoir"), X[:ROWS]
    peers = with_pynndescent(ours)
    right = {f"% right, {key}": agreement(ours, peer, rows) for key, peer in peers.items()}
    return race(name, ours, rows, {key: (peer, ROWS) for key, peer in peers.items()}) | right


@click.command(help=__doc__)
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--many", is_flag=True, help=f"Use {MANY_REFERENCES:,} references instead.")
def main(files, many):
    with threadpool_limits(1):
        if many:
            n_rows = 2 * MANY_REFERENCES
            sets = {"paper": paper_rows(n_rows, 0)[0], "plant": plant_rows(n_rows, 60, 0)[0]}
            results = [compare_with_many(*named) for named in sets.items()]
        else:
            results = [compare(*named) for named in data_sets(files)]
    click.echo(tabulate(results, "keys", "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
