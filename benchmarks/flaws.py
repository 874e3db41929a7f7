"""Error over variance with the flaws of sensor data, on .npz files as for `accuracy`."""

import click
import numpy as np
from lightgbm import LGBMRegressor

from streamproj import ManifoldProjector, ManifoldRegressor
from streamproj.experiments.synthetic import along_the_roll, paper_rows, swiss_roll

LAGS = [1, 2, 4, 6, 8, 12, 16, 24, 32]
data_set = click.argument("data", type=lambda path: dict(np.load(path)))


def error(predicted, actual):
    return np.mean((predicted - actual) ** 2) / np.var(actual)


def both(X, y, groups=None):
    known = np.isfinite(y)
    return ManifoldRegressor().fit(X, y, groups), LGBMRegressor(verbose=-1).fit(X[known], y[known])


def errors(models, X, y):
    return np.array([error(model.predict(X), y) for model in models])


def show(label, pair):
    click.echo(f"{label}: streamproj {pair[0]:.3g}, LightGBM {pair[1]:.3g}")


@click.group()
def main():
    pass


@main.command()
@data_set
def gaps(data):
    """A tenth of the readings missing; then each channel in turn dead at prediction time."""
    rng, X_test, y_test = np.random.default_rng(0), data["X_test"], data["y_test"]
    gappy, gappy_test = (
        np.where(rng.random(X.shape) < 0.1, np.nan, X) for X in (data["X"], X_test)
    )
    show("10% missing", errors(both(gappy, data["y"], data.get("group")), gappy_test, y_test))
    models, masks = (
        both(data["X"], data["y"], data.get("group")),
        np.eye(X_test.shape[1], dtype=bool),
    )
    dead = np.array([errors(models, np.where(mask, np.nan, X_test), y_test) for mask in masks])
    show("one dead channel, mean", dead.mean(axis=0))
    show("one dead channel, worst", dead.max(axis=0))
    click.echo(f"channels where LightGBM does better: {np.count_nonzero(dead[:, 0] > dead[:, 1])}")


@main.command()
@data_set
def lags(data):
    """The test rows follow the training rows, which give them their history."""
    model = ManifoldRegressor(lags=LAGS).fit(data["X"], data["y"])
    predicted = model.predict(np.vstack([data["X"][-LAGS[-1] :], data["X_test"]]))[LAGS[-1] :]
    click.echo(f"{error(predicted, data['y_test']):.3g}")


@main.command()
@data_set
def labels(data):
    """Only 100 random rows keep their labels."""
    kept = np.random.default_rng(0).permutation(len(data["y"])) < 100
    models = both(data["X"], np.where(kept, data["y"], np.nan))
    show("100 labels", errors(models, data["X_test"], data["y_test"]))


@main.command()
@data_set
def intervals(data):
    """The share of test rows inside their 90% intervals, and the share that is novel."""
    model = ManifoldRegressor().fit(data["X"], data["y"], data.get("group"))
    low, high = model.predict_interval(data["X_test"])
    covered = np.mean((low <= data["y_test"]) & (data["y_test"] <= high))
    click.echo(f"covered {covered:.1%}, novel {np.mean(model.novelty(data['X_test']) > 1):.1%}")


@main.command()
def synthetic():
    """Few labels on a Swiss roll, and an offset sensor in the paper's data."""
    for seed in range(5):
        latent = np.random.default_rng(seed).uniform(-1, 1, (22_000, 2))
        X, y = swiss_roll(latent), along_the_roll(latent)
        models = both(X[:20_000], np.where(np.arange(20_000) < 60, y[:20_000], np.nan))
        show("Swiss roll, 60 labels", errors(models, X[20_000:], y[20_000:]))
    model, usual = ManifoldProjector().fit(paper_rows(20_000, 0)[0]), paper_rows(6000, 1)[0]
    channel = np.arange(6000) % 60
    offset = usual + 5 * usual.std(axis=0) * np.eye(60)[channel]
    click.echo(f"false alarms {np.mean(model.novelty(usual) > 1):.1%}")
    click.echo(f"offset rows flagged {np.mean(model.novelty(offset) > 1):.1%}")
    click.echo(f"sensor named {np.mean(model.novelty_channel(offset) == channel.astype(str)):.1%}")


if __name__ == "__main__":
    main()
