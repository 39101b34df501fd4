"""The KeepAway benchmark's scripted policies."""

import numpy as np
from numpy.typing import NDArray

_HOLD_ACTION = 0
_SAFE_DISTANCE = 5.0
_DEGREES_PER_METRE = 4.0
_MIN_OPENNESS = 90.0


def select_hold_action(observation: NDArray[np.floating]) -> int:
    return _HOLD_ACTION


def select_hand_coded_action(teammate_count: int, observation: NDArray[np.floating]) -> int:
    """Hold until a taker is near, then pass to the most open teammate if it is open enough."""
    # Stone and Sutton's order: center, teammates, takers, ..., teammate-taker distances, angles.
    taker_distance = observation[1 + teammate_count]
    if taker_distance > _SAFE_DISTANCE:
        return _HOLD_ACTION
    distances = observation[-2 * teammate_count : -teammate_count]
    openness = _DEGREES_PER_METRE * distances + observation[-teammate_count:]
    best_index = int(openness.argmax())
    return 1 + best_index if openness[best_index] > _MIN_OPENNESS else _HOLD_ACTION
