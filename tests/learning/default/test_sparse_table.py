import numpy as np

from coachable.learning.default import sparse_table
from coachable.learning.default.sparse_table import TableLayout

STATE_COUNT, ACTION_COUNT = 12, 7


def sample_layout(rng):
    is_tried = rng.random((ACTION_COUNT, STATE_COUNT)) < np.linspace(0, 1, STATE_COUNT)
    return TableLayout.from_cells(np.flatnonzero(is_tried), STATE_COUNT), is_tried.T


def test_masked_maxima_match_a_dense_table():
    rng = np.random.default_rng(0)
    layout, is_tried = sample_layout(rng)
    states, masks = rng.integers(STATE_COUNT, size=200), rng.random((200, ACTION_COUNT)) < 0.4
    is_allowed = masks & is_tried[states]
    for table in rng.normal(size=(3, len(layout.cells) + STATE_COUNT)):
        dense = table[sparse_table.find_row_entries(layout, states, ACTION_COUNT)]
        maxima = sparse_table.compute_max_tried(layout, table, states, masks)
        np.testing.assert_array_equal(maxima, np.where(is_allowed, dense, -np.inf).max(axis=1))
    counts = sparse_table.count_allowed_tried(layout, states, masks)
    np.testing.assert_array_equal(counts, is_allowed.sum(axis=1))


def test_tried_cells_keep_their_entries_in_a_new_layout():
    rng, states = np.random.default_rng(0), np.arange(STATE_COUNT)
    (old, _), (new, is_tried) = sample_layout(rng), sample_layout(rng)
    before, after = (sparse_table.find_row_entries(x, states, ACTION_COUNT) for x in (old, new))
    expected = np.where(is_tried, before, len(old.cells) + states[:, None])
    np.testing.assert_array_equal(old.find_entries(new)[after], expected)
