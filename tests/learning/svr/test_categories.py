import numpy as np
import pytest

from coachable.learning.svr import categories
from coachable.learning.svr.model import fit_tile_coder
from coachable.rules.schema import Schema

SCHEMA = Schema(
    ["id", "x", "room"], ["a", "b"], low=-5, high=[1e9, 1, 2], categorical=[True, False, True]
)
STATES = np.array([[7, 0.0, 0], [1e9, 0.5, 1], [7, 1.0, 2], [-3, 1.0, 2]])


def find_id_tiles(coder, ids):
    states = np.column_stack([ids, np.zeros((len(ids), 2))])
    return coder.transform(states).toarray()[:, coder.tile_columns(0)].argmax(axis=1).tolist()


def test_each_observed_category_has_a_column_and_the_others_share_one():
    coder = fit_tile_coder(SCHEMA, 8, STATES)
    assert find_id_tiles(coder, [-5, -3, 7, 1e9, 8, -4]) == [1, 2, 3, 4, 0, 0]
    assert len(coder.tile_columns(2)) == 8


def test_rarest_categories_are_dropped_above_the_weight_budget(monkeypatch):
    monkeypatch.setattr(categories, "_MAX_WEIGHTS", 2)
    assert find_id_tiles(fit_tile_coder(SCHEMA, 8, STATES), [-3, 7, 1e9]) == [0, 2, 0]


def test_linear_bound_is_exact_on_observed_categories():
    coder, weights = fit_tile_coder(SCHEMA, 8, STATES), np.array([2.0, -1, 3])
    encoded, offset = coder.encode_linear(weights, 4.0)
    assert coder.transform(STATES) @ encoded + offset == pytest.approx(STATES @ weights + 4)
