"""Exact nearest neighbours: a cheap lower bound on every distance, then true differences.

With a and b the leading principal coordinates of a row x and a reference q, and r and s the
lengths of what those leave out, |x - q|² >= |x|² + |q|² - 2 a.b - 2 r s. One matrix product gives
that bound for all references. Only those that it cannot rule out are measured, in float64 and in
the original channels, so neither the rank nor the precision of the bound changes the answer.
"""

from typing import Any

import numba
import numpy as np

from streamproj.linalg import principal_axes

_RANKS = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)
_N_PROBES = 48
# Costs in float32 multiply-adds of a matrix product, measured on AVX2.
_COST_PER_CANDIDATE = 500
_COST_PER_CANDIDATE_CHANNEL = 8
_BUNDLE = 4
_LANES = 64
_BISECTIONS = 24
_FARTHEST = 1e30
_TILE_ROWS = 96


class ExactSearch:
    """Finds the nearest references of each row; ties go to the lower index.

    `n_neighbors` is the count to tune for. A query may ask for any other.
    """

    def __init__(self, references: np.ndarray, n_neighbors: int) -> None:
        self.references = np.ascontiguousarray(references, dtype=np.float64)
        self._centre = self.references.mean(axis=0)
        centred = self.references - self._centre
        # Bounds are taken at unit size, where float32 neither overflows nor underflows.
        self._unit = float(np.abs(centred).max()) or 1.0
        centred /= self._unit
        self.cost, axes, dtype = _cheapest_bound(centred, n_neighbors)
        self._axes = np.ascontiguousarray(axes, dtype=dtype)
        self._rounding = _rounding(dtype, centred.shape[1])
        self._table = _bound_table(centred, axes, self._rounding).astype(dtype)

    def normalise(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows centred and at unit size, in float32."""
        return ((rows - self._centre) / self._unit).astype(np.float32)

    def query(self, rows: np.ndarray, n_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the neighbours of finite float64 rows, nearest first, and squared distances."""
        return _search(
            np.ascontiguousarray(rows),
            self.references,
            self._centre,
            self._unit,
            self._axes,
            self._table,
            self._rounding,
            n_neighbors,
        )


def rerank(
    rows: np.ndarray, references: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Order each row's candidates by their true squared distances, and return both."""
    return _rerank(np.ascontiguousarray(rows), references, candidates.astype(np.int64))


def _rounding(dtype: type[np.floating], n_channels: int) -> float:
    """Return a generous limit on a bound's rounding error, relative to |x|² + |q|²."""
    return float(4 * np.finfo(dtype).eps * (np.sqrt(n_channels) + 4))


def _cheapest_bound(
    centred: np.ndarray, n_neighbors: int
) -> tuple[float, np.ndarray, type[np.floating]]:
    """Try ranks and precisions on a few references; return the least cost a row and its choice.

    No axes stands for all channels, unrotated.
    """
    n_references, n_channels = centred.shape
    probes = np.linspace(0, n_references - 1, _N_PROBES).astype(int)
    squares = np.einsum("ij,ij->i", centred, centred)
    sizes = squares[probes, None] + squares
    distances = sizes - 2 * centred[probes] @ centred.T
    kth = min(n_neighbors, n_references - 1)
    reach = np.partition(distances, kth, axis=1)[:, [kth]]

    axes = principal_axes(centred[:: -(-n_references // 2048)], _RANKS[-1])
    leading = centred @ axes
    options = []
    for rank in sorted({0, *(min(rank, axes.shape[1]) for rank in _RANKS)}):
        bounds, products = distances, n_channels * n_references
        if rank:
            kept = leading[:, :rank]
            rest = np.sqrt(np.maximum(squares - np.einsum("ij,ij->i", kept, kept), 0))
            bounds = sizes - 2 * (kept[probes] @ kept.T + rest[probes, None] * rest)
            products = rank * (n_references + n_channels)
        # float32 loses the small distances inside operating modes that lie far apart.
        for dtype, slowdown in ((np.float32, 1.0), (np.float64, 2.5)):
            slack = 2 * _rounding(dtype, n_channels) * sizes
            candidates = np.count_nonzero(bounds - slack <= reach) / _N_PROBES
            checks = candidates * (_COST_PER_CANDIDATE + _COST_PER_CANDIDATE_CHANNEL * n_channels)
            options.append((slowdown * products + checks, rank, dtype))
    cost, rank, dtype = min(options, key=lambda option: option[0])
    return cost, axes[:, :rank], dtype


def _bound_table(centred: np.ndarray, axes: np.ndarray, rounding: float) -> np.ndarray:
    """Return the columns [-2 b, -2 s, |q|²], padded to whole lanes with unreachable ones."""
    squares = np.einsum("ij,ij->i", centred, centred)
    kept = centred @ axes if axes.size else centred
    rest = np.sqrt(np.maximum((1 + rounding) * squares - np.einsum("ij,ij->i", kept, kept), 0))
    table = np.zeros((kept.shape[1] + 2, -(-len(centred) // (_BUNDLE * _LANES)) * _BUNDLE * _LANES))
    table[-1] = 1e37
    table[:, : len(centred)] = np.vstack([-2 * kept.T, -2 * rest, (1 - rounding) * squares])
    return table


@numba.njit(nogil=True, cache=True, error_model="numpy")
def _search(
    rows: np.ndarray,
    references: np.ndarray,
    centre: np.ndarray,
    unit: float,
    axes: np.ndarray,
    table: np.ndarray,
    rounding: float,
    n_neighbors: int,
) -> tuple[np.ndarray, np.ndarray]:
    n_rows, n_channels = rows.shape
    neighbors = np.empty((n_rows, n_neighbors), np.int64)
    distances = np.empty((n_rows, n_neighbors))
    tile_rows = min(_TILE_ROWS, n_rows)
    rank = table.shape[0] - 2
    centred = np.empty((tile_rows, n_channels), table.dtype)
    kept = np.empty((tile_rows, rank), table.dtype) if axes.size else centred
    squares = np.empty(tile_rows)
    terms = np.empty((tile_rows, rank + 2), table.dtype)
    bounds = np.empty((tile_rows, table.shape[1]), table.dtype)
    bundles = np.empty(table.shape[1] // _BUNDLE, table.dtype)
    lanes = np.empty(_LANES, table.dtype)
    open_lanes = np.empty(_LANES + 1, np.uint32)
    open_bundles = np.empty(len(bundles) + 1, np.uint32)
    candidates = np.empty(table.shape[1] + 1, np.uint32)
    measured = np.empty(table.shape[1])
    origin = np.zeros(1, np.uint32)
    shrink = 1 / unit

    for start in range(0, n_rows, _TILE_ROWS):
        count = min(tile_rows, n_rows - start)
        for i in range(count):
            squares[i] = _centre_row(rows[start + i], centre, shrink, centred[i])
            if squares[i] > _FARTHEST:  # It would overflow. The centre's bounds hold for it too.
                centred[i], squares[i] = 0, 0
        if axes.size:
            np.dot(centred[:count], axes, kept[:count])
        for i in range(count):
            left_out = (1 + rounding) * squares[i]
            for axis in range(rank):
                terms[i, axis] = kept[i, axis]
                left_out -= np.float64(kept[i, axis]) * kept[i, axis]
            terms[i, rank] = np.sqrt(max(left_out, 0.0))
            terms[i, rank + 1] = 1
        np.dot(terms[:count], table, bounds[:count])

        for i in range(count):
            at, scores = start + i, bounds[i]
            for slot in range(n_neighbors):
                neighbors[at, slot], distances[at, slot] = 0, np.inf
            _minima(scores, bundles, lanes)
            # The first round takes the lowest bounds. Their true distances set the limit for
            # the second, which is not needed where the bound is tight.
            floor = -np.inf
            limit = _limit_for(lanes, n_neighbors) + 16 * rounding * squares[i]
            reach = np.inf
            while floor < limit:
                n = _members_within(lanes, 1, origin, 1, limit, open_lanes)
                n = _members_within(bundles, _LANES, open_lanes, n, limit, open_bundles)
                n = _members_within(scores, len(bundles), open_bundles, n, limit, candidates)
                n_measured = 0
                for c in range(n):
                    j = candidates[c]
                    if floor < scores[j] <= reach and j < len(references):
                        candidates[n_measured] = j
                        measured[n_measured] = _squared_distance(rows, at, references, j)
                        n_measured += 1
                for c in range(n_measured):
                    _insert(neighbors, distances, at, candidates[c], measured[c])
                reach = distances[at, -1] * shrink * shrink - (1 - rounding) * squares[i]
                floor, limit = limit, reach
    return neighbors, distances


@numba.njit(nogil=True, cache=True)
def _rerank(
    rows: np.ndarray, references: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    neighbors = np.zeros(candidates.shape, np.int64)
    distances = np.full(candidates.shape, np.inf)
    for i in range(len(rows)):
        for j in candidates[i]:
            _insert(neighbors, distances, i, j, _squared_distance(rows, i, references, j))
    return neighbors, distances


@numba.njit(fastmath={"reassoc", "contract"})
def _centre_row(row: np.ndarray, centre: np.ndarray, shrink: float, out: np.ndarray) -> float:
    square = 0.0
    for c in range(len(row)):
        value = (row[c] - centre[c]) * shrink
        out[c] = value
        square += value * value
    return square


@numba.njit(fastmath={"nnan", "nsz"})
def _minima(scores: np.ndarray, bundles: np.ndarray, lanes: np.ndarray) -> None:
    """Fold the scores twice. Each fold is over strided members, so that it vectorises."""
    stride = np.uint64(len(bundles))
    for bundle in range(stride):
        lowest = scores[bundle]
        for member in range(1, _BUNDLE):
            lowest = min(lowest, scores[bundle + np.uint64(member) * stride])
        bundles[bundle] = lowest
    for lane in range(_LANES):
        lanes[lane] = bundles[lane]
    for level in range(1, len(bundles) // _LANES):
        for lane in range(_LANES):
            lanes[lane] = np.fmin(lanes[lane], bundles[np.uint64(level * _LANES + lane)])


@numba.njit(fastmath={"nnan", "nsz"})
def _limit_for(lanes: np.ndarray, k: int) -> float:
    """Bisect for a score that k lanes reach: counting vectorises, and sorting does not."""
    low, high = lanes[0], lanes[0]
    for lane in range(_LANES):
        low, high = np.fmin(low, lanes[lane]), np.fmax(high, lanes[lane])
    for _ in range(_BISECTIONS):
        middle = lanes.dtype.type(0.5) * (low + high)
        count = np.int32(0)
        for lane in range(_LANES):
            count = np.int32(count + np.int32(lanes[lane] <= middle))
        if count == k:
            return middle
        low, high = (middle, high) if count < k else (low, middle)
    return high


@numba.njit
def _members_within(
    values: np.ndarray, stride: int, folds: np.ndarray, n_folds: int, limit: float, out: np.ndarray
) -> Any:
    """List the members of the given folds whose value is within the limit; return their number."""
    count = np.uint64(0)
    for member in range(len(values) // stride):
        for slot in range(n_folds):
            index = np.uint64(member * stride + folds[slot])
            out[count] = index
            count += np.uint64(values[index] <= limit)
    return np.int64(count)


@numba.njit(fastmath={"reassoc", "contract"})
def _squared_distance(rows: np.ndarray, i: int, references: np.ndarray, j: int) -> float:
    total = 0.0
    for c in range(rows.shape[1]):
        total += (rows[i, c] - references[j, c]) ** 2
    return total


@numba.njit
def _insert(neighbors: np.ndarray, distances: np.ndarray, i: int, j: int, distance: float) -> None:
    slot = last = np.int64(neighbors.shape[1] - 1)
    while slot >= 0 and (
        distance < distances[i, slot] or (distance == distances[i, slot] and j < neighbors[i, slot])
    ):
        if slot < last:
            neighbors[i, slot + 1], distances[i, slot + 1] = neighbors[i, slot], distances[i, slot]
        neighbors[i, slot], distances[i, slot] = j, distance
        slot -= 1
