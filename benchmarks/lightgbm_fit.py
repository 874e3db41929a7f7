"""LightGBM's default fit, timed from rows that are already in memory."""

import json
import sys
import time

import numpy as np
import zarr
from lightgbm import LGBMRegressor

if __name__ == "__main__":
    train, test = (zarr.open_group(path, mode="r") for path in sys.argv[1:3])
    X, y = train["X"][:], train["y"][:]
    start = time.perf_counter()
    model = LGBMRegressor(n_jobs=int(sys.argv[3]), verbose=-1).fit(X, y)
    seconds = time.perf_counter() - start
    error = np.mean((model.predict(test["X"][:]) - test["y"][:]) ** 2) / np.var(test["y"][:])
    print(json.dumps({"seconds": seconds, "relative_mse": float(error)}))
