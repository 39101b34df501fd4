"""One-hot columns for the observed categories alone, where a task declares very many."""

import numpy as np
from numpy.typing import ArrayLike

from coachable.arrays import Bools, Floats, Ints
from coachable.learning.svr.design import DesignMatrix
from coachable.learning.svr.tiles import TileCoder
from coachable.rules.schema import Schema

# Every category has a column if the task, or else its feature, has at most this many.
_MAX_TASK_CATEGORIES, _MAX_FEATURE_CATEGORIES = 2048, 256
_MAX_WEIGHTS = 2**22  # Observed categories × actions. Above this, the rarest have no column.
_KEY_STRIDE = 2**48  # A key is feature · _KEY_STRIDE + _KEY_STRIDE / 2 + category.


def select_category_keys(schema: Schema, states: Floats) -> Ints:
    """Return the keys of the most frequent categories, for the features that have too many."""
    counts = np.where(schema.categorical, schema.high + 1 - schema.low, 0)
    is_large = (counts > _MAX_FEATURE_CATEGORIES) & (counts.sum() > _MAX_TASK_CATEGORIES)
    features = np.flatnonzero(is_large)
    rows = states.reshape(-1, len(counts))
    keys, frequencies = np.unique(_compute_keys(rows, features), return_counts=True)
    frequent = np.argsort(-frequencies, kind="stable")[: _MAX_WEIGHTS // len(schema.actions)]
    # Each feature needs a key, which tells the coder to treat it in this way.
    return np.union1d(keys[frequent], _compute_keys(np.nan_to_num(schema.low, neginf=0), features))


class CategoryCoder(TileCoder):
    """For each feature in `keys`: one column for all other categories, then one for each key."""

    def __init__(
        self, low: Floats, high: Floats, tiles: int, *, categorical: Bools, keys: Ints
    ) -> None:
        self.keys = np.unique(keys)
        self._features, self._starts, counts = np.unique(
            self.keys // _KEY_STRIDE, return_index=True, return_counts=True
        )
        low, high = low.copy(), high.copy()
        low[self._features], high[self._features] = 0, counts
        super().__init__(low, high, tiles, categorical=categorical)

    def build_design(self, states: ArrayLike, flags: Bools | None = None) -> DesignMatrix:
        if len(self.keys):
            states = np.array(states, np.float64, ndmin=2)
            keys = _compute_keys(states, self._features)
            indices = self.keys.searchsorted(keys)
            is_known = self.keys.take(indices, mode="clip") == keys
            states[:, self._features] = np.where(is_known, 1 + indices - self._starts, 0)
        return super().build_design(states, flags)

    def list_categories(self) -> dict[int, Ints]:
        """Return the categories that have a key, by feature."""
        categories = np.split(self.keys % _KEY_STRIDE - _KEY_STRIDE // 2, self._starts[1:])
        return dict(zip(self._features.tolist(), categories, strict=False))

    def encode_linear(self, weights: Floats, offset: float) -> tuple[Floats, float]:
        """A category without a key counts as its feature's lowest."""
        encoded, offset = super().encode_linear(weights, offset)
        for feature, categories in self.list_categories().items():
            encoded[self.tile_columns(feature)[1:]] = weights[feature] * (
                categories - categories[0]
            )
            offset += weights[feature] * categories[0]
        return encoded, offset


def _compute_keys(states: Floats, features: Ints) -> Ints:
    categories = states.take(features, axis=-1).astype(np.int64)
    return features * _KEY_STRIDE + (categories + _KEY_STRIDE // 2) % _KEY_STRIDE
