"""State-action visit counts, by hashed tile coding."""

import numpy as np

from coachable.arrays import Float32s, Floats, Ints
from coachable.jit import kernel
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot

_GRID_COUNT, _MAX_AXES, _CELLS_PER_GRID = 8, 4, 2048
_LOW_IMPORTANCE = 0.05  # A feature below this fraction of the maximum importance gets wider cells.
_MAX_WIDTH_FACTOR = 100
_MAX_COUNT = np.iinfo(np.uint16).max
_HASH_MULTIPLIER = -7046029254386353131  # 2⁶⁴ divided by the golden ratio, as a signed integer.


class VisitCounter:
    """Counts in several offset grids, each over a few features, with cells one std wide."""

    def __init__(self, schema: Schema) -> None:
        self._categorical = schema.categorical
        shape = _GRID_COUNT, min(_MAX_AXES, len(schema.features))
        self._features = np.zeros(shape, np.int64)
        self._origins, self._widths = np.zeros(shape), np.ones(shape)
        self._counts = np.zeros((_GRID_COUNT * _CELLS_PER_GRID, len(schema.actions)), np.float32)

    def resample_grids(
        self, means: Floats, stds: Floats, importances: Floats, rng: np.random.Generator
    ) -> None:
        """Draw new, empty grids. Features are sampled as axes in proportion to `importances`."""
        min_weight = _LOW_IMPORTANCE / _MAX_WIDTH_FACTOR
        weights = np.maximum(importances / (importances.max() or 1), min_weight)
        sort_keys = rng.exponential(size=(_GRID_COUNT, len(means))) / weights
        self._features[:] = sort_keys.argsort(axis=1)[:, :_MAX_AXES]
        width_factors = np.maximum(_LOW_IMPORTANCE / weights, 1)
        self._widths = np.where(self._categorical, 1.0, width_factors * stds)[self._features]
        self._origins = means[self._features] + self._widths * rng.random(self._widths.shape)
        self._counts[:] = 0

    def add(self, states: Floats, actions: Ints) -> None:
        cells = _hash_cells(states, self._features, self._origins, self._widths)
        indices = (cells * self._counts.shape[1] + actions[:, None]).ravel()
        counts = self._counts.reshape(-1)
        np.add.at(counts, indices, np.float32(1))
        counts[indices] = np.minimum(counts[indices], _MAX_COUNT)

    def compute_novelty(self, states: Floats) -> Floats:
        """Return the mean of 1 / (1 + visit count) over the grids, with shape (states, actions)."""
        cells = _hash_cells(states, self._features, self._origins, self._widths)
        return _average_inverse_counts(cells, self._counts)

    def snapshot(self) -> Snapshot:
        visited = np.flatnonzero(self._counts.any(axis=1))
        return {
            "features": self._features.copy(),
            "origins": self._origins,
            "widths": self._widths,
            "visited": visited.astype(np.uint16),
            "counts": self._counts[visited].astype(np.uint16),
        }

    def restore(self, snapshot: Snapshot) -> None:
        # The kernels do not check their indices, so a corrupt file must fail here.
        self._features[:] = np.arange(len(self._categorical))[snapshot["features"]]
        self._origins[:], self._widths[:] = snapshot["origins"], snapshot["widths"]
        self._counts[:] = 0
        self._counts[snapshot["visited"]] = snapshot["counts"]


@kernel
def _hash_cells(states: Floats, features: Ints, origins: Floats, widths: Floats) -> Ints:
    """Return (states, grids) cell indices. The other arrays have shape (grids, axes)."""
    cells = np.empty((len(states), len(features)), np.int64)
    for row in range(len(cells)):
        for grid in range(cells.shape[1]):
            code = 0
            for axis in range(features.shape[1]):
                offset = states[row, features[grid, axis]] - origins[grid, axis]
                coordinate = min(max(offset / widths[grid, axis], -1e9), 1e9)
                code = (code + int(np.floor(coordinate)) + 1) * _HASH_MULTIPLIER
                code ^= code >> 32
            cells[row, grid] = grid * _CELLS_PER_GRID + (code & (_CELLS_PER_GRID - 1))
    return cells


@kernel
def _average_inverse_counts(cells: Ints, counts: Float32s) -> Floats:
    novelty, grid_count = np.zeros((len(cells), counts.shape[1])), cells.shape[1]
    for row in range(len(cells)):
        for grid in range(cells.shape[1]):
            for action in range(counts.shape[1]):
                novelty[row, action] += 1 / (grid_count * (1 + counts[cells[row, grid], action]))
    return novelty
