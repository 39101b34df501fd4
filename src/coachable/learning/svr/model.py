"""The learned Q-function, linear in tile-coded features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.learning.svr import kernels
from coachable.learning.svr.categories import CategoryCoder, select_category_keys
from coachable.learning.svr.design import FIRST_FLAG_COLUMN
from coachable.learning.svr.simd import Float32s
from coachable.learning.svr.tiles import TileCoder
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot
from coachable.storage.validation import ResizableArray

OUTLIER_FRACTION = 0.005


def fit_tile_coder(schema: Schema, tile_count: int, states: Floats) -> TileCoder:
    """Return a coder over the range of `states`, excluding outliers at both ends.

    The schema's bounds may be infinite, or much wider than the observed range.
    """
    low, high = np.zeros((2, len(schema.features)))
    if len(states):
        values = np.sort(np.nan_to_num(states, posinf=0, neginf=0), axis=0)
        outlier_count = int(OUTLIER_FRACTION * len(states))
        trimmed = values[[outlier_count, -1 - outlier_count]]
        # A nearly constant feature carries all of its information in its outliers.
        low, high = np.where(trimmed[0] == trimmed[1], values[[0, -1]], trimmed)
    low, high = np.where(schema.categorical, (schema.low, schema.high), (low, high))
    keys = select_category_keys(schema, states)
    return CategoryCoder(low, high, tile_count, categorical=schema.categorical, keys=keys)


@dataclass(frozen=True)
class LinearQFunction:
    coder: TileCoder
    weights: Float32s  # (actions, columns): the offset, the advice flags, the coder's columns.

    @property
    def fixed_sizes(self) -> dict[str, int]:
        """The sizes that no fit changes, unlike the number of category columns."""
        flag_count = self.weights.shape[1] - FIRST_FLAG_COLUMN - self.coder.column_count
        return {"tiles": self.coder.tiles, "flags": flag_count}

    @cached_property
    def _flat_weights(self) -> Float32s:
        return kernels.flatten_weights(self.weights)

    def compute_values(self, states: Floats, flags: Bools) -> Floats:
        """Return (states, actions)."""
        design = self.coder.build_design(states, flags)
        if design.column_count != self.weights.shape[1]:
            mismatch = f"expected {self.weights.shape[1]} columns, got {design.column_count}"
            raise ValueError(f"the model was fitted with other advice: {mismatch}")
        values = np.empty((len(states), len(self.weights)))
        kernels.compute_q_values(design, self._flat_weights, values)
        return values

    def reset_flag_weights(self, flag_count: int) -> Self:
        """Return a copy whose flag weights are `flag_count` zeros."""
        offsets = self.weights[:, :FIRST_FLAG_COLUMN]
        zeros = np.zeros((len(self.weights), flag_count), np.float32)
        feature_weights = self.weights[:, -self.coder.column_count :]
        return type(self)(self.coder, np.hstack([offsets, zeros, feature_weights]))

    def snapshot(self) -> Snapshot:
        coder = {key: getattr(self.coder, key) for key in ("low", "high", "tiles", "categorical")}
        keys, weights = getattr(self.coder, "keys", np.zeros(0, np.int64)), self.weights
        if len(keys):
            keys, weights = keys.view(ResizableArray), weights.view(ResizableArray)
        return {"coder": coder | {"keys": keys}, "weights": weights}

    @classmethod
    def restore(cls, snapshot: Snapshot) -> Self:
        return cls(CategoryCoder(**snapshot["coder"]), np.asarray(snapshot["weights"], np.float32))
