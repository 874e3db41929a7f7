"""Find the structure of a function on a box from few queries. See docs/structure.md."""

from streamproj.structure.additive import SparseAdditive, sparse_additive
from streamproj.structure.ridge import RidgeSum, ridge_sum

__all__ = ["RidgeSum", "SparseAdditive", "ridge_sum", "sparse_additive"]
