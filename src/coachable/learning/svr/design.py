"""The design matrix in a compressed form, with one row per state."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from coachable.learning.svr.simd import SIMD_WIDTH, Float32s

OFFSET_COLUMN = 0  # The column of ones, whose weight is the offset b.
FIRST_FLAG_COLUMN = OFFSET_COLUMN + 1


class DesignMatrix(NamedTuple):
    """Dense columns (ones, advice flags, continuous features), followed by tile columns.

    A state activates a few runs of consecutive tiles, so only each run's start is stored.
    """

    dense: Float32s  # (states, columns), zero-padded to a multiple of SIMD_WIDTH.
    run_starts: NDArray[np.uint32]  # (states, runs)
    run_masks: Float32s  # (runs, SIMD_WIDTH): ones for the length of each run, then zeros.
    column_count: int

    def to_sparse(self, first_column: int = 0) -> sparse.csr_array:
        """Return (states, columns), without the dense columns before `first_column`."""
        runs, lanes = self.run_masks.nonzero()
        dense = self.dense[:, first_column : self.column_count]
        state_count, width = dense.shape
        row_size = width + len(runs)
        fits_int32 = state_count * row_size <= np.iinfo(np.int32).max
        dtype: type[np.signedinteger] = np.int32 if fits_int32 else np.int64
        columns, values = np.empty((state_count, row_size), dtype), np.ones((state_count, row_size))
        columns[:, :width], values[:, :width] = np.arange(width), dense
        columns[:, width:] = self.run_starts.take(runs, axis=1)
        columns[:, width:] += (lanes - first_column).astype(dtype)
        row_pointers = np.arange(state_count + 1, dtype=dtype) * row_size
        shape = state_count, self.column_count - first_column
        matrix = sparse.csr_array((values.ravel(), columns.ravel(), row_pointers), shape)
        matrix.eliminate_zeros()
        return matrix


def allocate_design(
    state_count: int, dense_count: int, run_lengths: ArrayLike = (), tile_count: int = 0
) -> DesignMatrix:
    """Return a matrix with only the offset column filled in. `dense_count` includes it."""
    dense = np.zeros((state_count, dense_count + -dense_count % SIMD_WIDTH), np.float32)
    dense[:, OFFSET_COLUMN] = 1
    run_masks = (np.arange(SIMD_WIDTH) < np.reshape(run_lengths, (-1, 1))).astype(np.float32)
    run_starts = np.zeros((state_count, len(run_masks)), np.uint32)
    return DesignMatrix(dense, run_starts, run_masks, dense_count + tile_count)
