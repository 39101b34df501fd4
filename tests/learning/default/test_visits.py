import numpy as np

from coachable.learning.default.visits import VisitCounter
from coachable.rules.schema import Schema

SCHEMA = Schema(["x", "y", "room"], ["a", "b"], low=0, high=4, categorical=[False, False, True])


def test_novelty_falls_only_for_the_visited_state_and_action():
    visits = VisitCounter(SCHEMA)
    visits.resample_grids(np.zeros(3), np.ones(3), np.ones(3), np.random.default_rng(0))
    visits.add(np.zeros((9, 3)), np.ones(9, int))
    visited, distant, other_category = [0.0, 0, 0], [5, 0, 0], [0, 0, 1]
    novelty = visits.compute_novelty(np.array([visited, distant, other_category]))
    np.testing.assert_allclose(novelty, [[1, 0.1], [1, 1], [1, 1]])
