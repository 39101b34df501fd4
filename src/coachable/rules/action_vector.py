"""Actions that have several dimensions, each either continuous or categorical."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.errors import CoachableError

_MATCH_TOLERANCE = 0.05  # Of a continuous dimension's range.


@dataclass(frozen=True)
class ActionVector:
    """A Box, or with `is_categorical` a MultiDiscrete or a MultiBinary space.

    Actions are float64 (states, dimensions), in the space's units. Masks have a column for each
    category of each dimension, as in sb3-contrib, and so none for a Box.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...]
    dtype: str
    is_categorical: bool

    def __post_init__(self) -> None:
        for name, convert in (("low", float), ("high", float), ("shape", int)):
            object.__setattr__(self, name, tuple(map(convert, getattr(self, name))))
        if not len(self.low) == len(self.high) == math.prod(self.shape):
            raise CoachableError(f"expected one pair of bounds for each dimension of {self.shape}")
        if np.dtype(self.dtype).kind not in "biuf" or not (self.widths >= 0).all():
            raise CoachableError(f"expected numbers from low to high as actions, got {self}")

    def __len__(self) -> int:
        return len(self.low)

    @cached_property
    def bounds(self) -> Floats:
        """(2, dimensions)."""
        return np.array([self.low, self.high])

    @cached_property
    def widths(self) -> Floats:
        return np.asarray(self.bounds[1] - self.bounds[0])

    @property
    def is_integer(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    @cached_property
    def column_dimensions(self) -> Ints:
        """The dimension of each mask column."""
        counts = (self.widths + 1).astype(np.int64) if self.is_categorical else 0
        return np.arange(len(self)).repeat(counts)

    @cached_property
    def first_columns(self) -> Ints:
        return np.searchsorted(self.column_dimensions, np.arange(len(self)))

    @cached_property
    def column_values(self) -> Floats:
        """The category of each mask column."""
        offsets = (self.bounds[0] - self.first_columns)[self.column_dimensions]
        return np.asarray(np.arange(len(offsets)) + offsets)

    def reduce_columns(self, function: np.ufunc, values: np.ndarray) -> Any:
        """Reduce (states, mask columns) to (states, dimensions)."""
        return function.reduceat(values, self.first_columns, axis=1)

    def select_categories(self, scores: Floats, masks: Bools | None) -> Floats:
        """Return each dimension's first allowed category with the highest score."""
        scores = scores if masks is None else np.where(masks, scores, -np.inf)
        is_best = scores == self.reduce_columns(np.maximum, scores)[:, self.column_dimensions]
        values = np.where(is_best, self.column_values, np.inf)
        return np.asarray(self.reduce_columns(np.minimum, values))

    def project(self, actions: Floats, masks: Bools | None, bounds: Floats | None = None) -> Floats:
        """Return the nearest allowed values that `dtype` can hold. A NaN stays.

        Args:
            bounds: (2, states, dimensions), if they are tighter than the space's.
        """
        low, high = self.bounds if bounds is None else bounds
        actions = np.minimum(np.maximum(actions, low), high)
        if self.is_categorical:
            distances = np.abs(
                np.nan_to_num(actions)[:, self.column_dimensions] - self.column_values
            )
            return np.where(np.isnan(actions), np.nan, self.select_categories(-distances, masks))
        return np.asarray(
            actions.round() if self.is_integer else actions.astype(self.dtype), np.float64
        )

    def sample(
        self, masks: Bools, rng: np.random.Generator, bounds: Floats | None = None
    ) -> Floats:
        if self.is_categorical:
            return self.select_categories(rng.random(masks.shape), masks)
        low, high = self.bounds if bounds is None else bounds
        actions = low + (high - low) * rng.random((len(masks), len(self)))
        return self.project(actions, None, bounds)

    def compute_distances(self, first: Floats, second: Floats) -> Floats:
        """Return each dimension's difference as a fraction of its range, or 0 beside a NaN."""
        differences = np.nan_to_num(np.abs(first - second))
        if self.is_categorical:
            return np.sign(differences)
        return np.asarray(differences / np.where(self.widths > 0, self.widths, 1))

    def match(self, first: Floats, second: Floats) -> Bools:
        """Return whether the actions along the last axis are practically the same."""
        return np.asarray((self.compute_distances(first, second) <= _MATCH_TOLERANCE).all(axis=-1))

    def encode(self, actions: Any) -> np.ndarray:
        """Return one action or a batch in the space's own dtype and shape."""
        return np.array(actions, self.dtype).reshape((*np.shape(actions)[:-1], *self.shape))
