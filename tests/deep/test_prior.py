import numpy as np
import pytest
from scipy.special import softmax

from coachable.deep.natural_gradient import PolicyGradientBatch
from coachable.deep.prior import ActionPrior
from coachable.deep.sampling import sample_actions

BATCH_SIZE = 500


def compute_votes(states, rule_count=1):
    """Each rule prefers action 1 where the first feature is positive, and abstains elsewhere."""
    votes = np.outer(states[:, 0] > 0, [-1, 1]).astype(np.int8)
    return np.tile(votes[:, None], (1, rule_count, 1))


def train_prior(compute_action_gap, feature_count=2, scale=1.0):
    """Make 20 updates. Return action 1's probabilities, their unscaled states, and the trust."""
    rng, prior = np.random.default_rng(0), ActionPrior(["rule"], feature_count, 2)
    for _ in range(20):
        unscaled = rng.normal(size=(BATCH_SIZE, feature_count))
        states, votes = scale * unscaled, compute_votes(unscaled)
        policy = softmax(prior.compute_logits(states, votes), axis=1)
        actions = sample_actions(policy, rng.random(BATCH_SIZE))
        noise = rng.normal(size=BATCH_SIZE)
        returns = compute_action_gap(unscaled) * (actions - policy[:, 1]) + noise
        advantages, is_new = (returns - returns.mean()) / returns.std(), np.ones(BATCH_SIZE, bool)
        batch = PolicyGradientBatch(np.eye(2)[actions] - policy, advantages, is_new)
        prior.update(states, votes, batch)
    return softmax(prior.compute_logits(states, votes), axis=1)[:, 1], unscaled, prior.trust[0]


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_correction_is_scale_invariant_and_applies_only_where_the_rule_does(scale):
    probabilities, states, trust = train_prior(lambda states: 3 * (states[:, 1] + 0.5), scale=scale)
    is_covered = states[:, 0] > 0
    assert probabilities[is_covered & (states[:, 1] > 0.5)].min() > 0.8
    assert probabilities[is_covered & (states[:, 1] < -1.5)].max() < 0.2
    assert (probabilities[~is_covered] == 0.5).all()
    assert 0 < trust < 0.9


def test_noise_features_do_not_degrade_a_weakly_supported_rule():
    probabilities, states, trust = train_prior(lambda states: 0.3, feature_count=100)
    assert probabilities[states[:, 0] > 0].mean() > 0.88
    assert trust > 0.9


def test_logits_stay_bounded_under_strong_evidence_and_many_agreeing_rules():
    probabilities, states, _ = train_prior(lambda states: 10)
    assert 0.92 < probabilities[states[:, 0] > 0].mean() < 0.97
    state, prior = np.ones((1, 2)), ActionPrior(list("abcdefgh"), 2, 2)
    logits = prior.compute_logits(state, compute_votes(state, rule_count=8))
    assert np.exp(np.ptp(logits)) == pytest.approx(50)


def test_advice_decays_and_a_new_rule_starts_at_full_weight():
    state, old, new = np.ones((1, 2)), ActionPrior(["a"], 2, 2), ActionPrior(["a", "b"], 2, 2)
    old.increase_ages(300_000)
    new.restore(old.snapshot())
    assert np.ptp(old.compute_logits(state, compute_votes(state))) < 0.03
    logits = new.compute_logits(state, compute_votes(state, rule_count=2))
    assert np.ptp(logits) == pytest.approx(np.log(12), 0.02)
