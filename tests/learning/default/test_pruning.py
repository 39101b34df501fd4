import numpy as np
import pytest

from coachable.learning.default import pruning
from coachable.nn.network import Network
from coachable.rules.schema import Schema


def compute_importance_ratio(seed):
    """Return the largest importance of 4 noise inputs over the smallest of 2 informative ones."""
    rng = np.random.default_rng(seed)
    network = Network(Schema(list("uvwxyz"), ["a"]), 1, rng)
    states = rng.normal(size=(4000, 6))
    targets = (np.sin(states[:, 0]) + states[:, 1] + rng.normal(0, 0.3, 4000)).astype(np.float32)
    for _ in range(160):
        importances = network.compute_feature_importances()
        lasso = pruning.compute_lasso_penalties(
            importances, np.ones(6), 0.1, len(states), is_pooled=False
        )
        network.train(states, targets[:, None, None], 16, lasso)
    importances = network.compute_feature_importances()
    return importances[2:].max() / importances[:2].min()


@pytest.mark.parametrize("seed", range(3))
def test_lasso_shrinks_uninformative_inputs(seed):
    # The ratio is about 1 without the penalty, and about 0.001 once training has converged.
    assert compute_importance_ratio(seed) < 0.1


def test_only_independently_drawn_features_have_high_noise_scores():
    noise = np.random.default_rng(0).normal(size=2000)
    states = np.column_stack([noise, np.sin(np.arange(2000) / 20), np.arange(2000) % 2])
    deltas = np.diff(states, axis=0) / states.std(axis=0)
    independent, smooth, alternating = pruning.compute_noise_scores(deltas)
    assert independent > 0.9
    assert max(smooth, alternating) < 0.2
