import numpy as np
import pytest

from coachable.nn import perceptron
from coachable.nn.network import Network
from coachable.rules.schema import Schema

SCHEMA = Schema(["x", "y", "room"], ["a", "b"], low=0, high=4, categorical=[False, False, True])


def sample_states(rng, count):
    return np.column_stack([rng.normal(size=(count, 2)), rng.integers(5, size=count)])


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    network = Network(SCHEMA, 2, rng, has_gates=True)
    weights = rng.normal(0, 0.1, network._weights.shape).astype(np.float32)
    encoded = network._encode(sample_states(rng, 16), rng.random((16, 2), np.float32))
    targets = rng.normal(0, 0.5, (16, 2, 2)).astype(np.float32)
    targets[::2, :, 0] = np.nan

    def compute_loss(weights):
        errors = perceptron.predict(weights, encoded, 2, 2).astype(float) - targets
        return np.nansum(errors**2) / 2 / len(targets)

    gradients = np.zeros_like(weights)
    perceptron.compute_gradients(weights, encoded, targets, gradients)
    for name in perceptron.Layers._fields:
        perturbation = np.zeros_like(weights)
        layer = getattr(network._get_layers(perturbation), name)
        layer[:] = 1e-3 * np.sign(getattr(network._get_layers(gradients), name))
        change = (compute_loss(weights + perturbation) - compute_loss(weights - perturbation)) / 2
        assert change > 0
        assert gradients @ perturbation == pytest.approx(change, rel=0.02), name


def test_rescaling_the_first_head_does_not_change_the_second():
    rng = np.random.default_rng(0)
    network, states = Network(SCHEMA, 2, rng, has_gates=True), sample_states(rng, 300)
    flags = rng.random((300, 2), np.float32)
    network.train(states, rng.normal(size=(300, 2, 2)).astype(np.float32), 20, flags=flags)
    before = network.predict(states, flags)
    network.rescale_heads(np.array([3.0, 1]), np.array([-2.0, 0]))
    after = network.predict(states, flags)
    np.testing.assert_allclose(after[:, 0], 3 * before[:, 0] - 2, atol=1e-5)
    np.testing.assert_array_equal(after[:, 1], before[:, 1])


def test_sparse_updates_skip_other_rows_and_fit_as_well_as_dense_updates(monkeypatch):
    schema = Schema(["x", "y"], ["a"], low=0, high=1999, categorical=[True, True])
    states = np.arange(1000.0)[:, None].repeat(2, axis=1)
    targets = np.random.default_rng(0).normal(size=(1000, 1, 1)).astype(np.float32)

    def train_network():
        network = Network(schema, 1, np.random.default_rng(0))
        before = network._get_layers(network._weights).embeddings.copy()
        network.train(states, targets, 200)
        changed_rows = (network._get_layers(network._weights).embeddings != before).any(axis=1)
        return changed_rows.sum(), np.mean((network.predict(states) - targets) ** 2)

    changed_count, sparse_error = train_network()
    monkeypatch.setattr("coachable.nn.network._MAX_DENSE_EMBEDDINGS", 4000)
    _, dense_error = train_network()
    assert changed_count == 1 + 2 * 1000  # The bias, and the categories that occurred.
    assert sparse_error < 1.1 * dense_error < 0.5
