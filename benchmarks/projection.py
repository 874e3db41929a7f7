"""Projection on one core: streamproj, scikit-learn, and faiss with batched NumPy solves."""

import faiss
import numpy as np
from sklearn.manifold import LocallyLinearEmbedding
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from benchmarks.measure import best_times
from streamproj import ManifoldProjector
from streamproj.experiments.synthetic import paper_rows

REFERENCES, NEIGHBORS, COMPONENTS = 2048, 12, 5
ROWS, SLOW_ROWS = 40_000, 4_000


def data_sets():
    rng = np.random.default_rng(0)
    paper = paper_rows(2 * ROWS, 0)[0]
    yield "paper, 60 channels", paper
    yield "paper with 10% noise", paper + rng.normal(0, 0.1 * paper.std(), paper.shape)
    yield "independent, 60 channels", rng.normal(size=paper.shape)
    yield "independent, 8 channels", rng.normal(size=(2 * ROWS, 8))


def with_faiss(references, embedding):
    references, embedding = references.astype(np.float32), embedding.astype(np.float32)
    index = faiss.IndexFlatL2(references.shape[1])
    index.add(references)
    diagonal = np.arange(NEIGHBORS)

    def project(rows):
        placed, nearest = [], index.search(rows, NEIGHBORS)[1]
        for start in range(0, len(rows), 512):  # Batches that stay in cache are the fastest.
            near = nearest[start : start + 512]
            offsets = references[near] - rows[start : start + 512, None]
            grams = offsets @ offsets.transpose(0, 2, 1)
            grams[:, diagonal, diagonal] += 1e-3 * np.trace(grams, axis1=1, axis2=2)[:, None]
            weights = np.linalg.solve(grams, np.ones((*near.shape, 1), np.float32))
            placed.append(
                (weights.transpose(0, 2, 1) @ embedding[near])[:, 0] / weights.sum(axis=1)
            )
        return np.concatenate(placed)

    return project


def compare(name, X):
    train, rows = np.split(X.astype(np.float32), 2)
    ours = ManifoldProjector(
        n_references=REFERENCES, n_neighbors=NEIGHBORS, n_components=COMPONENTS, scale="none"
    ).fit(train)
    theirs = LocallyLinearEmbedding(
        n_neighbors=NEIGHBORS, n_components=COMPONENTS, eigen_solver="arpack", random_state=0
    ).fit(ours.references_)
    theirs.embedding_ = ours.embedding_  # Which makes scikit-learn the float64 oracle as well.
    peer, few = with_faiss(ours.references_, ours.embedding_), rows[:SLOW_ROWS].astype(np.float64)
    batches = np.array_split(rows, 4)  # Each is one block, which runs on the calling thread.
    seconds = best_times(
        {
            "ours": lambda: [ours.transform(batch) for batch in batches],
            "scikit-learn": lambda: theirs.transform(few),
            "faiss": lambda: peer(rows),
        }
    )
    us = {
        key: 1e6 * t / (SLOW_ROWS if key == "scikit-learn" else ROWS) for key, t in seconds.items()
    }
    agree = np.abs(ours.transform(few) - theirs.transform(few)).max(axis=1) < 1e-3
    return {
        "data": name,
        **{f"{key}, µs/row": value for key, value in us.items()},
        "× scikit-learn": us["scikit-learn"] / us["ours"],
        "× faiss": us["faiss"] / us["ours"],
        "% within 1e-3": 100 * agree.mean(),
    }


if __name__ == "__main__":
    with threadpool_limits(1):
        print(tabulate([compare(*pair) for pair in data_sets()], "keys", "github", floatfmt=".1f"))
