"""One side at one feature, in a process of its own. The arguments are side, feature and folder.

A side's function for the feature loads what it needs, and returns the work to time.
"""

import json
import sys
import time
from importlib import import_module
from pathlib import Path

REPEAT_SECONDS, MOST_REPEATS, LONG_SECONDS = 0.5, 20, 4


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    side, feature, folder = sys.argv[1:]
    # The interpreter's start is all computing. A process's start time is too coarse to use.
    started = time.perf_counter() - time.process_time()
    work = import_module(f"benchmarks.{side}").FEATURES[feature](Path(folder))
    first, repeats = timed(work), []
    cold = time.perf_counter() - started
    while first < LONG_SECONDS and sum(repeats) < REPEAT_SECONDS and len(repeats) < MOST_REPEATS:
        repeats.append(timed(work))
    print(json.dumps({"cold": cold, "warm": min([first, *repeats])}))
