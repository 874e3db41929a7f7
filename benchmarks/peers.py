"""What a user would run instead, on all cores. Imports are late, since a cold run pays for them."""

from functools import partial

import numpy as np
import zarr

from benchmarks.ours import new, read

NEIGHBORS = 12
EXPLAINED_ROWS, PLOTTED_ROWS, CHUNK_ROWS = 2048, 6000, 10_000


def booster(folder):
    import lightgbm

    return lightgbm.Booster(model_file=folder / "lightgbm.txt", params={"verbose": -1})


def fit(folder):
    import lightgbm

    X, y = read(folder / "rows.zarr"), read(folder / "rows.zarr", "y")
    path = folder / "lightgbm.txt"
    return lambda: lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, y)).save_model(path)


def update(folder):
    """Like streamproj's, this keeps the structure and fits the outputs to further rows."""
    store = folder / "new.zarr"
    return partial(booster(folder).refit, read(store), read(store, "y"))


def project(folder):
    saved = np.load(folder / "projection.npz")
    live, centre, scale = saved["live"], saved["centre"], saved["scale"]
    place, X = with_faiss(saved["references"], saved["embedding"]), read(folder / "new.zarr")
    return lambda: place(((X if len(live) == X.shape[1] else X[:, live]) - centre) / scale)


def with_faiss(references, embedding):
    import faiss

    index = faiss.IndexFlatL2(references.shape[1])
    index.add(references.astype(np.float32))
    return with_numpy_solves(lambda rows: index.search(rows, NEIGHBORS)[1], references, embedding)


def with_numpy_solves(search, references, embedding):
    """Return a function that projects float32 rows, given one that finds their neighbours."""
    references, embedding = references.astype(np.float32), embedding.astype(np.float32)
    diagonal = np.arange(NEIGHBORS)
    step = np.clip(30_000 // references.shape[1], 32, 512)  # The fastest batches stay in cache.

    def place(rows):
        placed, nearest = [], search(rows)
        for start in range(0, len(rows), step):
            near = nearest[start : start + step]
            offsets = references[near] - rows[start : start + step, None]
            grams = offsets @ offsets.transpose(0, 2, 1)
            grams[:, diagonal, diagonal] += 1e-3 * np.trace(grams, axis1=1, axis2=2)[:, None]
            weights = np.linalg.solve(grams, np.ones((*near.shape, 1), np.float32))
            blended = weights.transpose(0, 2, 1) @ embedding[near]
            placed.append(blended[:, 0] / weights.sum(axis=1))
        return np.concatenate(placed)

    return place


def import_csv(folder):
    from pyarrow.csv import read_csv

    def work():
        table, group = read_csv(folder / "rows.csv"), zarr.open_group(new(folder), mode="w")
        group.create_array("time", data=np.from_dlpack(table["time"].cast("i8").combine_chunks()))
        X = table.drop_columns("time").combine_chunks().to_batches()[0].to_tensor().to_numpy()
        group.create_array("X", data=X, chunks=(CHUNK_ROWS, X.shape[1]))

    return work


def ingest(folder):
    from itertools import islice

    from msgspec.json import decode

    def work():
        group, arrays = zarr.open_group(new(folder), mode="w"), {}
        with (folder / "rows.jsonl").open("rb") as lines:
            while rows := [[*decode(line).values()] for line in islice(lines, CHUNK_ROWS)]:
                block = np.array(rows)
                for key, part in (("time", block[:, 0]), ("X", block[:, 1:])):
                    if key in arrays:
                        arrays[key].append(part)
                    else:
                        arrays[key] = group.create_array(key, data=part, chunks=part.shape)

    return work


def explain(folder):
    model = booster(folder)
    sample = zarr.open_array(folder / "rows.zarr/X", mode="r")[:EXPLAINED_ROWS]
    return lambda: (model.feature_importance("gain"), model.predict(sample, pred_contrib=True))


def report(folder):
    from matplotlib.figure import Figure

    def work():
        model, X, y = booster(folder), read(folder / "new.zarr"), read(folder / "new.zarr", "y")
        predicted, sample = model.predict(X), X[:PLOTTED_ROWS]
        effects = model.predict(sample[:EXPLAINED_ROWS], pred_contrib=True)
        figure, dots = Figure(figsize=(10, 9)), {"s": 3, "rasterized": True}
        fits, errors, timeline, *others = figure.subplots(4, 3).flat
        fits.scatter(y[:PLOTTED_ROWS], predicted[:PLOTTED_ROWS], **dots)
        errors.hist(predicted - y, 50)
        timeline.plot([part.std() for part in np.array_split(predicted - y, 100)])
        for axes, c in zip(others, np.argsort(-model.feature_importance("gain")), strict=False):
            axes.scatter(sample[:EXPLAINED_ROWS, c], effects[:, c], **dots)
        figure.savefig(new(folder, ".svg"))

    return work


FEATURES = {
    "fit": fit,
    "predict": lambda folder: partial(booster(folder).predict, read(folder / "new.zarr")),
    "project": project,
    "update": update,
    "import": import_csv,
    "ingest": ingest,
    "explain": explain,
    "report": report,
}
