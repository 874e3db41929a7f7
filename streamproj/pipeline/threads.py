"""One BLAS thread per task: cores are never oversubscribed, and sums keep their order."""

from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg  # noqa: F401  Loads SciPy's BLAS, since only loaded libraries can be limited.
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[object]:
    """Enter this around a pass and in each task: some limits hold per process, some per thread."""
    return _controller().limit(limits=1, user_api="blas")
