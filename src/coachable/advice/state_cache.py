"""A cache of what the advice says in replayed states."""

from collections.abc import Callable

import numpy as np

from coachable.arrays import Bools, Floats, Ints

_MAX_BYTES = 128_000_000


class StateCache:
    """Is direct-mapped by a state's id. `row` has the shape and dtype of one result."""

    def __init__(self, size: int, row: np.ndarray) -> None:
        self._ids = np.full(min(size, _MAX_BYTES // row.nbytes), -1)
        self._rows = np.zeros((len(self._ids), len(row)), row.dtype)

    def compute(
        self,
        function: Callable[[Floats, Bools | None], np.ndarray],
        states: Floats,
        masks: Bools | None,
        state_ids: Ints | None,
    ) -> np.ndarray:
        if state_ids is None:
            return function(states, masks)
        slots = state_ids % len(self._ids)
        rows = self._rows[slots]
        if len(misses := np.flatnonzero(self._ids[slots] != state_ids)):
            rows[misses] = function(states[misses], None if masks is None else masks[misses])
            self._rows[slots[misses]], self._ids[slots[misses]] = rows[misses], state_ids[misses]
        return rows
