"""Type aliases for the arrays that pass between modules, and the scale of a set of states."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Float32s = NDArray[np.float32]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Actions = NDArray[Any]
"""(states,) indices of Discrete actions, or else float64 (states, dimensions) values."""


def compute_feature_stds(states: Floats) -> Floats:
    """Return each feature's standard deviation, or 1 where it is constant."""
    return np.where(np.ptp(states, axis=0) > 0, states.std(axis=0), 1.0)
