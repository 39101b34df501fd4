import subprocess
import sys

import numpy as np
import pytest

from coachable.knowledge.surrogate import SurrogateTree

POLICIES = {
    "oblique": lambda x: 1 * (x[:, 0] + 0.005 * x[:, 1] > 0),
    "nested": lambda x: np.select([x[:, 0] > 0.5, x[:, 1] < -20], [2, -1], 1 * (x[:, 2] > 0)),
    "constant": lambda x: np.full(len(x), 3),
}


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_tree_agrees_with_policy_on_held_out_states(policy):
    training, held_out = np.random.default_rng(0).normal(size=(2, 2000, 4)) * [1, 100, 1e-3, 0]
    tree = SurrogateTree.fit(training, policy(training))
    assert (tree.predict_actions(held_out) == policy(held_out)).mean() > 0.99


def test_identical_states_get_the_majority_action():
    states = np.ones((3, 2))
    assert SurrogateTree.fit(states, np.array([1, 0, 1])).predict_actions(states).tolist() == [
        1,
        1,
        1,
    ]


def test_import_does_not_load_scipy_optimize():
    code = "import sys, coachable.knowledge.surrogate; assert 'scipy.optimize' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
