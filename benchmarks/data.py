"""Rows for the benchmarks, of a kind that no default of streamproj was chosen on."""

import numpy as np

N_STATES, N_WAVES = 7, 32


def plant_rows(n_rows, n_channels, seed):
    """Return noisy float32 sensors that follow seven hidden states, and a target of those."""
    plant, rng = np.random.default_rng(n_channels), np.random.default_rng([n_channels, seed])
    frequencies, phases = plant.normal(0, 0.4, (N_STATES, N_WAVES)), plant.uniform(0, 6, N_WAVES)
    wiring = plant.normal(0, N_WAVES**-0.5, (N_WAVES, n_channels)).astype(np.float32)
    states = rng.normal(size=(n_rows, N_STATES))
    X = np.tanh(states @ frequencies + np.sin(phases)).astype(np.float32) @ wiring
    X += 0.02 * rng.standard_normal(X.shape, np.float32)
    a, b, c, d = states.T[:4]
    return X, np.cos(1.5 * a) + b * np.tanh(c) + 0.3 * d + 0.1 * rng.normal(size=n_rows)
