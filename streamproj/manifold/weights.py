"""The weights that rebuild a row from its neighbours."""

import numba
import numpy as np

REGULARISATION = 1e-3
# Rows solved side by side, so that their small factorisations vectorise. A power of two would
# put the entries of one matrix in the same cache sets.
_LANES = 72


@numba.njit(nogil=True, cache=True, error_model="numpy")
def reconstruction_weights(
    rows: np.ndarray, references: np.ndarray, neighbors: np.ndarray
) -> np.ndarray:
    """Solve (C + 1e-3 trace(C) I) a = 1 per row, C_ij = <x - x_i, x - x_j>; scale a to sum 1."""
    n_rows, k = neighbors.shape
    padded = -(-k // 3) * 3
    weights = np.empty((n_rows, k))
    offsets = np.zeros((padded, -(-rows.shape[1] // 4) * 4))
    grams = np.zeros((padded, padded, _LANES))
    solved = np.empty((k, _LANES))
    for start in range(0, n_rows, _LANES):
        count = min(_LANES, n_rows - start)
        for lane in range(count):
            for slot in range(k):
                j = np.uint64(neighbors[start + lane, slot])
                for c in range(rows.shape[1]):
                    offsets[slot, c] = rows[start + lane, c] - references[j, c]
            _lower_gram(offsets, grams, lane)
        _solve_for_ones(grams, solved)
        for lane in range(count):
            total = 0.0
            for slot in range(k):
                total += solved[slot, lane]
            for slot in range(k):
                weights[start + lane, slot] = solved[slot, lane] / total
    return weights


def blend_slopes(offsets: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the gradient in x of sum_i a_i values_i, given the offsets x - x_i and the weights.

    With m = C⁻¹ (values - a.values), the change is -m' dC a. The entries of m sum to zero.
    """
    grams = offsets @ offsets.transpose(0, 2, 1)
    ridge = REGULARISATION * np.trace(grams, axis1=1, axis2=2)
    grams += np.where(ridge > 0, ridge, 1)[:, None, None] * np.eye(weights.shape[1])
    centred = values - (weights * values).sum(axis=1, keepdims=True)
    adjoint = np.linalg.solve(grams, centred[:, :, None])[:, :, 0]
    through_trace = 2 * REGULARISATION * (adjoint * weights).sum(axis=1, keepdims=True)
    return -np.einsum("ij,ijk->ik", adjoint + through_trace, offsets)


@numba.njit(nogil=True, cache=True)
def blend(neighbors: np.ndarray, weights: np.ndarray, embedding: np.ndarray) -> np.ndarray:
    """Place each row at the weighted sum of its neighbours' coordinates."""
    placed = np.zeros((len(neighbors), embedding.shape[1]))
    for row in range(len(neighbors)):
        for slot in range(neighbors.shape[1]):
            j, weight = np.uint64(neighbors[row, slot]), weights[row, slot]
            for axis in range(embedding.shape[1]):
                placed[row, axis] += weight * embedding[j, axis]
    return placed


@numba.njit(fastmath={"reassoc", "contract"})
def _lower_gram(offsets: np.ndarray, grams: np.ndarray, lane: int) -> None:
    """Take products three by three, so that each value loaded is used three times."""
    for block_row in range(len(offsets) // 3):
        for block_column in range(block_row + 1):
            i, j = 3 * block_row, 3 * block_column
            g00 = g01 = g02 = g10 = g11 = g12 = g20 = g21 = g22 = 0.0
            for c in range(offsets.shape[1]):
                a0, a1, a2 = offsets[i, c], offsets[i + 1, c], offsets[i + 2, c]
                b0, b1, b2 = offsets[j, c], offsets[j + 1, c], offsets[j + 2, c]
                g00, g01, g02 = g00 + a0 * b0, g01 + a0 * b1, g02 + a0 * b2
                g10, g11, g12 = g10 + a1 * b0, g11 + a1 * b1, g12 + a1 * b2
                g20, g21, g22 = g20 + a2 * b0, g21 + a2 * b1, g22 + a2 * b2
            for step, triple in enumerate(((g00, g01, g02), (g10, g11, g12), (g20, g21, g22))):
                for column in range(3):
                    grams[i + step, j + column, lane] = triple[column]


@numba.njit(error_model="numpy")
def _solve_for_ones(grams: np.ndarray, solved: np.ndarray) -> None:
    """Regularise each lane's matrix and factorise it in place as L D L'."""
    k = len(solved)
    ridge = np.zeros(_LANES)
    factor = np.empty(_LANES)
    for i in range(k):
        for lane in range(_LANES):
            ridge[lane] += REGULARISATION * grams[i, i, lane]
    for i in range(k):
        for lane in range(_LANES):
            grams[i, i, lane] += ridge[lane] if ridge[lane] > 0 else REGULARISATION
            solved[i, lane] = 1.0
    for pivot in range(k):
        for lane in range(_LANES):
            grams[pivot, pivot, lane] = 1 / grams[pivot, pivot, lane]
        for i in range(pivot + 1, k):
            for lane in range(_LANES):
                factor[lane] = grams[i, pivot, lane] * grams[pivot, pivot, lane]
                solved[i, lane] -= factor[lane] * solved[pivot, lane]
            for j in range(pivot + 1, i + 1):
                for lane in range(_LANES):
                    grams[i, j, lane] -= factor[lane] * grams[j, pivot, lane]
    for done in range(k):
        pivot = k - 1 - done
        for i in range(pivot + 1, k):
            for lane in range(_LANES):
                solved[pivot, lane] -= grams[i, pivot, lane] * solved[i, lane]
        for lane in range(_LANES):
            solved[pivot, lane] *= grams[pivot, pivot, lane]
