"""`explain` on targets of known structure."""

import click
import numpy as np
from scipy.linalg import subspace_angles

from streamproj import ManifoldRegressor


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


if __name__ == "__main__":
    known_structure()
