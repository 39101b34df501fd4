"""Tile coding: overlapping intervals on each feature separately (2005 paper, section 2)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from coachable.arrays import Bools, Floats, Ints
from coachable.errors import CoachableError
from coachable.jit import kernel
from coachable.learning.svr.design import FIRST_FLAG_COLUMN, DesignMatrix, allocate_design
from coachable.learning.svr.simd import SIMD_WIDTH

TILES_PER_TILING = 8
MAX_TILES = 10_000_000


class _Layout(NamedTuple):
    low: Floats
    span: Floats
    bin_counts: Ints
    continuous_features: Ints
    run_features: Ints
    run_starts: Ints  # The column of A at which each run starts for a value in the first bin.


class TileCoder:
    """Encodes each feature as a value in [0, 1] and `tiles` binary indicators.

    The tiles form shifted tilings of eight, so 64 tiles are eight tilings and a value activates
    eight tiles. Values are clipped to their bounds.

    Args:
        low: The lower bound of each feature.
        high: The upper bound of each feature.
        tiles: The number of tiles per feature; 0 for only the scaled values.
        categorical: Which features are integers from `low` to `high`. They are one-hot encoded.

    Attributes:
        column_count: The width of the matrix: the scaled values, then each feature's tiles.
        bin_counts: The number of intervals into which the tiles' edges divide each feature.
    """

    def __init__(
        self, low: ArrayLike, high: ArrayLike, tiles: int = 64, *, categorical: ArrayLike = False
    ) -> None:
        self.low, self.high = _validate_bounds(low, high)
        if not isinstance(tiles, int | np.integer) or tiles < 0:
            raise CoachableError(f"tiles: expected an integer of at least 0, got {tiles!r}")
        self.tiles = int(tiles)
        self.categorical = np.full(len(self.low), categorical, np.bool_)
        span = self.high - self.low
        counts = np.where(self.categorical, span + 1, self.tiles)
        if (total := counts.sum()) > MAX_TILES:
            raise CoachableError(f"tiles: expected at most {MAX_TILES:,} in all, got {total:,.0f}")
        self._tile_counts = counts = counts.astype(np.int64)
        tiling_counts = np.where(self.categorical, 1, max(1, self.tiles // TILES_PER_TILING))
        self._tiling_counts = tiling_counts = np.minimum(tiling_counts, counts)
        # The tile edges divide a feature into equal bins, and bin i activates the tiles from i on.
        self.bin_counts = bin_counts = counts - tiling_counts + 1
        continuous = np.flatnonzero(~self.categorical)
        self._first_columns = len(continuous) + counts.cumsum() - counts
        self.column_count = len(continuous) + int(counts.sum())

        offsets = np.arange(0, tiling_counts.max(), SIMD_WIDTH)
        run_features, indices = np.ascontiguousarray(np.nonzero(offsets < tiling_counts[:, None]))
        self._run_lengths = tiling_counts[run_features] - offsets[indices]
        run_starts = self._first_columns[run_features] + offsets[indices]
        self._layout = _Layout(self.low, span, bin_counts, continuous, run_features, run_starts)

    def transform(self, states: ArrayLike) -> sparse.csr_matrix:
        """Return the matrix A: (states, columns)."""
        return sparse.csr_matrix(self.build_design(states).to_sparse(FIRST_FLAG_COLUMN))

    def build_design(self, states: ArrayLike, flags: Bools | None = None) -> DesignMatrix:
        """Return a column of ones, any `flags` (states, flags) and A, in the solvers' format."""
        states = self._validate_states(states)
        first_column = FIRST_FLAG_COLUMN + (0 if flags is None else flags.shape[1])
        dense_count = first_column + len(self._layout.continuous_features)
        tile_count = first_column + self.column_count - dense_count
        design = allocate_design(len(states), dense_count, self._run_lengths, tile_count)
        if flags is not None:
            design.dense[:, FIRST_FLAG_COLUMN:first_column] = flags
        _encode_states(states, self._layout, design, first_column)
        return design

    def tile_columns(self, feature: int) -> range:
        """Return the columns of A that contain one feature's tiles."""
        start = self._first_columns[feature]
        return range(start, start + self._tile_counts[feature])

    def intervals(self, feature: int) -> Floats:
        """Return (tiles, 2): the start and end of one feature's tiles, in the feature's units."""
        tiles = np.arange(self._tile_counts[feature])
        if self.categorical[feature]:
            return np.asarray(np.column_stack([tiles, tiles]) + self.low[feature])
        edge_count = self._layout.bin_counts[feature] + 1
        edges = np.linspace(self.low[feature], self.high[feature], edge_count)
        edge_indices = np.column_stack([tiles + 1 - self._tiling_counts[feature], tiles + 1])
        return edges.take(edge_indices, mode="clip")

    def encode_linear(self, weights: Floats, offset: float) -> tuple[Floats, float]:
        """Return the weights on A's columns and the offset that give `weights`·state + `offset`."""
        encoded, continuous = np.zeros(self.column_count), self._layout.continuous_features
        encoded[: len(continuous)] = (weights * self._layout.span)[continuous]
        for feature in np.flatnonzero(self.categorical).tolist():
            columns = self.tile_columns(feature)
            encoded[columns] = weights[feature] * np.arange(len(columns))
        return encoded, offset + float(weights @ self.low)

    def _validate_states(self, states: ArrayLike) -> Floats:
        rows = np.atleast_2d(np.require(states, np.float64, ["C", "W", "E"]))
        if rows.shape[1:] != self.low.shape:
            expected = f"(states, {len(self.low)})"
            raise CoachableError(f"states: expected shape {expected}, got {np.shape(states)}")
        if np.isnan(rows).any():
            raise CoachableError("states: expected numbers, got NaN")
        return rows


@kernel
def _encode_states(states: Floats, layout: _Layout, out: DesignMatrix, first_column: int) -> None:
    """Write A into `out`, starting at `first_column`."""
    scaled = np.zeros(len(layout.low))
    for row in range(len(states)):
        for feature in range(len(scaled)):
            span = layout.span[feature]
            fraction = (states[row, feature] - layout.low[feature]) / span
            scaled[feature] = min(max(fraction, 0.0), 1.0) if span > 0 else 0.0
        for index in range(len(layout.continuous_features)):
            out.dense[row, first_column + index] = scaled[layout.continuous_features[index]]
        for run in range(len(layout.run_features)):
            feature = layout.run_features[run]
            bin_count = layout.bin_counts[feature]
            bin_index = min(int(scaled[feature] * bin_count), bin_count - 1)
            out.run_starts[row, run] = first_column + layout.run_starts[run] + bin_index


def _validate_bounds(low: ArrayLike, high: ArrayLike) -> tuple[Floats, Floats]:
    try:
        lower, upper = np.array(np.broadcast_arrays(np.atleast_1d(low), high), np.float64)
    except ValueError:
        lower = upper = np.empty(0)
    if lower.ndim != 1 or len(lower) == 0:
        raise CoachableError(f"expected one number per feature, got {low=} and {high=}")
    with np.errstate(over="ignore", invalid="ignore"):
        is_valid = np.isfinite(upper - lower) & (lower <= upper)
    if not is_valid.all():
        index = is_valid.argmin()
        actual = f"low={lower[index]:g} and high={upper[index]:g}"
        raise CoachableError(f"feature {index}: expected finite bounds, low <= high, got {actual}")
    return lower, upper
