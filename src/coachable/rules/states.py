"""Conversion of states to the array layout that rules are evaluated on."""

import numpy as np
from numpy.typing import ArrayLike

from coachable.arrays import Floats
from coachable.errors import CoachableError


def to_state_batch(states: ArrayLike, feature_count: int) -> Floats:
    """Return a writable, C-contiguous float64 array. A single state becomes one row."""
    try:
        array = np.array(states, np.float64, copy=None, order="C", ndmin=2)
    except (TypeError, ValueError) as error:
        raise CoachableError(f"states must be numeric: {error}") from None
    if array.ndim != 2 or array.shape[1] != feature_count:
        raise CoachableError(f"states: expected shape (n, {feature_count}), got {np.shape(states)}")
    return array if array.flags.writeable else array.copy()
