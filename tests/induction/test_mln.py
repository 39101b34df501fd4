import numpy as np

from coachable.induction.mln import Network
from tests.induction import reference


def test_probabilities_match_pracmln():
    assert reference.compute_probability_error() < 1e-9


def test_learned_weights_match_pracmln():
    assert reference.compute_weight_error() < 1e-3


def test_bias_only_network_predicts_bin_frequencies_including_zero():
    observed = np.repeat([0, 2], [300, 100])
    network = Network.fit(np.ones((400, 3)), observed, np.arange(3), 3, prior_stdev=10)
    assert np.allclose(network.probabilities(np.ones(3)), [0.75, 0, 0.25], atol=1e-3)


def test_network_without_formulas_is_uniform():
    network = Network.fit(np.ones((2, 0)), np.array([0, 1]), np.zeros(0, int), 2)
    assert network.probabilities(np.ones((1, 0))).tolist() == [[0.5, 0.5]]
