"""The layout of a (states, actions) table that stores only the cells that were tried.

Such a table is a vector of entries: one for each tried cell, and then one for each state, which
all of its untried actions share.
"""

from typing import NamedTuple, Self

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.jit import kernel


class TableLayout(NamedTuple):
    cells: Ints  # action · state_count + state, in increasing order.
    actions: Ints
    states: Ints
    order: Ints  # A state's tried entries are order[starts[state] : starts[state + 1]].
    starts: Ints

    @classmethod
    def from_cells(cls, cells: Ints, state_count: int) -> Self:
        actions, states = np.divmod(cells, state_count)
        starts = np.append(0, np.bincount(states, minlength=state_count).cumsum())
        return cls(cells, actions, states, states.argsort(kind="stable"), starts)

    def find_entries(self, other: Self) -> Ints:
        """Return the entry that holds each entry of `other`."""
        untried = len(self.cells) + np.arange(len(self.starts) - 1)
        indices = self.cells.searchsorted(other.cells)
        is_tried = np.append(self.cells, -1)[indices] == other.cells
        return np.append(np.where(is_tried, indices, untried[other.states]), untried)


@kernel
def find_row_entries(layout: TableLayout, states: Ints, action_count: int) -> Ints:
    """Return the entry of each cell, with shape (states, actions)."""
    entries = np.empty((len(states), action_count), np.int64)
    for row in range(len(states)):
        state = states[row]
        for action in range(action_count):
            entries[row, action] = len(layout.cells) + state
        for index in range(layout.starts[state], layout.starts[state + 1]):
            entries[row, layout.actions[layout.order[index]]] = layout.order[index]
    return entries


@kernel
def count_allowed_tried(layout: TableLayout, states: Ints, masks: Bools) -> Ints:
    """Return, for each state, the number of tried actions that its mask allows."""
    counts = np.zeros(len(states), np.int64)
    for row in range(len(states)):
        for index in range(layout.starts[states[row]], layout.starts[states[row] + 1]):
            counts[row] += masks[row, layout.actions[layout.order[index]]]
    return counts


@kernel
def compute_max_tried(layout: TableLayout, table: Floats, states: Ints, masks: Bools) -> Floats:
    """Return each state's maximum over the tried actions that its mask allows, or else -inf.

    A state may occur with many masks, so its part of `layout.order` is first sorted by decreasing
    value. Insertion sort is nearly linear here, since a sweep changes that order little.
    """
    order, starts = layout.order, layout.starts
    for end in range(len(order)):
        index, entry = end, order[end]
        while index > starts[layout.states[entry]] and table[order[index - 1]] < table[entry]:
            order[index] = order[index - 1]
            index -= 1
        order[index] = entry
    maxima = np.empty(len(states))
    for row in range(len(states)):
        maxima[row] = -np.inf
        for index in range(starts[states[row]], starts[states[row] + 1]):
            if masks[row, layout.actions[order[index]]]:
                maxima[row] = table[order[index]]
                break
    return maxima
