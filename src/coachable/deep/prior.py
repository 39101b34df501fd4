"""Advice as action logits, trained by the natural policy gradient.

A rule has a weight for each action and vote, initialized from the vote. Where any rule applies, a
correction is added that is linear in the features and starts at 0. The weights correct a rule with
the wrong action, and the linear correction one with an inaccurate decision boundary.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import softmax

from coachable.advice.sources import Votes
from coachable.arrays import Floats, compute_feature_stds
from coachable.deep.natural_gradient import PolicyGradientBatch, compute_natural_gradient
from coachable.storage.archive import Snapshot

_VOTE_WEIGHTS = np.array([-0.8, 0.0, 0.2])
"""For the votes -1, 0 and +1. The last is small: it makes no claim about actions without a vote."""
_INITIAL_ODDS = 12.0  # Of a new rule's preferred action, under a uniform network.
_MAX_ODDS = 50.0  # However many new rules agree, so that every action is still explored.
_LEARNING_RATE = 10.0
_MAX_CHANGE, _MAX_CHANGE_PER_STEP = 0.35, 0.0015  # In mean logit range, and per new step.
_MAX_SHARPENING = 1.25  # The limit on the mean logit range, relative to its initial value.
_HALF_WEIGHT_STEPS = 30_000
_MAX_CACHE_ENTRIES = 256


def compute_decay(age: Floats | float) -> Floats:
    """Return the weight that remains for advice after `age` steps."""
    return np.asarray(1 / (1 + (np.asarray(age) / _HALF_WEIGHT_STEPS) ** 2))[()]


class PriorParameters(NamedTuple):
    """All that `compute_logits` depends on. Weights are (rules, votes from -1 to 1, actions)."""

    weights: Floats
    initial_weights: Floats
    rule_factors: Floats
    decay: float
    max_range: float
    slopes: Floats
    offsets: Floats
    low: Floats
    high: Floats


class ActionPrior:
    def __init__(self, keys: Sequence[str], feature_count: int, action_count: int) -> None:
        self.keys, alternative_count = list(keys), max(action_count - 1, 1)
        self._max_range = math.log(_MAX_ODDS * alternative_count)
        vote_logits = math.log(_INITIAL_ODDS * alternative_count) * _VOTE_WEIGHTS[:, None]
        self._initial_weights = np.tile(vote_logits, (len(keys), 1, action_count))
        self._weights = self._initial_weights.copy()
        self._ages, self.trust = np.zeros(len(keys)), np.ones(len(keys))
        self._slopes, self._offsets = (
            np.zeros((feature_count, action_count)),
            np.zeros(action_count),
        )
        self._low, self._high = np.zeros((2, feature_count))  # The correction does not extrapolate.
        self._cache: dict[bytes | None, tuple[Floats, Floats]] = {}

    def compute_logits(self, states: Floats, votes: Votes) -> Floats:
        """Return (states, actions) logits, with a maximum of 0 in each row."""
        # With one environment, the same few vote patterns recur at every step.
        pattern = votes.tobytes() if len(votes) == 1 else None
        if (terms := self._cache.get(pattern)) is None:
            active, decay = self._find_active_votes(votes), compute_decay(self._ages.min())
            terms = decay * active.sum_weights(self._weights), decay * active.is_covered
            if pattern and len(self._cache) < _MAX_CACHE_ENTRIES:
                self._cache[pattern] = terms
        vote_logits, correction_weights = terms
        logits: Floats = vote_logits + correction_weights * self._compute_correction(states)
        logits -= logits.max(axis=1, keepdims=True)
        return logits

    def get_parameters(self) -> PriorParameters:
        decays = compute_decay(self._ages)
        weights = self._weights, self._initial_weights, decays / decays.max()
        correction = self._slopes, self._offsets, self._low, self._high
        return PriorParameters(*weights, float(decays.max()), self._max_range, *correction)

    def update(self, states: Floats, votes: Votes, batch: PolicyGradientBatch) -> None:
        active = self._find_active_votes(votes)
        if not (coverage := active.is_covered.mean()):
            return
        covered_states = states[active.is_covered[:, 0]]
        means, stds = covered_states.mean(axis=0), compute_feature_stds(covered_states)
        self._low, self._high = covered_states.min(axis=0), covered_states.max(axis=0)
        features = active.is_covered * (states - means) / stds
        scores = active.compute_scores(batch.logit_gradients)
        weight_step, slope_step = compute_natural_gradient(batch, scores, len(self.keys), features)

        change = _compute_mean_range(active.sum_weights(weight_step) + features @ slope_step)
        max_change = _MAX_CHANGE + _MAX_CHANGE_PER_STEP * np.count_nonzero(batch.is_new)
        rate = _LEARNING_RATE / max(_LEARNING_RATE * (change / coverage) / max_change, 1)
        self._weights += rate * weight_step.reshape(self._weights.shape)
        self._slopes += rate * slope_step / stds[:, None]
        self._offsets -= rate * (means / stds) @ slope_step

        # A good rule's logits would grow without limit, which would end exploration.
        initial_logits = active.sum_weights(self._initial_weights)
        logits = active.sum_weights(self._weights) + active.is_covered * self._compute_correction(
            states
        )
        limit = max(_compute_mean_range(initial_logits), np.ptp(self._initial_weights) * coverage)
        excess = max(_compute_mean_range(logits) / (_MAX_SHARPENING * limit), 1)
        for array in (self._weights, self._slopes, self._offsets, logits):
            array /= excess

        # Trust is 0 once a rule is followed half as often as under the initial weights.
        current, initial = map(active.compute_compliance, (logits, initial_logits))
        applies = initial > 0
        self.trust[applies] = np.clip(2 * current[applies] / initial[applies] - 1, 0, 1)
        self._cache.clear()

    def increase_ages(self, step_count: int) -> None:
        self._ages += step_count
        self._cache.clear()

    def reset_weights(self, *, enabled: bool) -> None:
        """Set the weights and trust to their initial values, or to 0 if not `enabled`."""
        self._weights[:], self.trust[:] = enabled * self._initial_weights, enabled
        self._cache.clear()

    def snapshot(self) -> Snapshot:
        arrays = self._rule_arrays | self._correction_arrays
        return {"keys": self.keys} | {name: array.copy() for name, array in arrays.items()}

    def restore(self, snapshot: Snapshot) -> None:
        """Restore each rule whose key is in `snapshot`, and the correction if all keys match."""
        _, rows, stored_rows = np.intersect1d(self.keys, snapshot["keys"], return_indices=True)
        for name, array in self._rule_arrays.items():
            array[rows] = snapshot[name][stored_rows]
        if set(self.keys) == set(snapshot["keys"]):
            for name, array in self._correction_arrays.items():
                array[:] = snapshot[name]
        self._cache.clear()

    @property
    def _rule_arrays(self) -> dict[str, Floats]:
        return {"weights": self._weights, "ages": self._ages, "trust": self.trust}

    @property
    def _correction_arrays(self) -> dict[str, Floats]:
        bounds = {"low": self._low, "high": self._high}
        return {"slopes": self._slopes, "offsets": self._offsets, **bounds}

    def _compute_correction(self, states: Floats) -> Floats:
        return np.minimum(np.maximum(states, self._low), self._high) @ self._slopes + self._offsets

    def _find_active_votes(self, votes: Votes) -> _ActiveVotes:
        decays = compute_decay(self._ages)  # Normalized so that the newest rule has a factor of 1.
        return _ActiveVotes(votes, decays / decays.max(), self._initial_weights, self._max_range)


class _ActiveVotes:
    """A sparse index of the (state, rule) pairs with a vote, and the weights that they select."""

    def __init__(self, votes: Votes, decays: Floats, weights: Floats, max_range: float) -> None:
        self._rows, self._rules = np.nonzero(votes.any(axis=2))
        self._votes = votes[self._rows, self._rules]
        self._shape = len(votes), votes.shape[2]
        self._rule_count, self._weight_count = len(weights), weights.size
        actions = np.arange(votes.shape[2])
        weight_rows = len(_VOTE_WEIGHTS) * self._rules[:, None] + (self._votes + 1)
        self._weight_indices = weight_rows * len(actions) + actions
        self._logit_indices = (self._rows[:, None] * len(actions) + actions).ravel()
        self.is_covered = (np.bincount(self._rows, minlength=len(votes)) > 0)[:, None]
        self._factors = decays[self._rules, None]
        if len(self._rows) > np.count_nonzero(self.is_covered):
            ranges = np.ptp(self.sum_weights(weights), axis=1, keepdims=True)
            self._factors *= max_range / np.maximum(ranges, max_range)[self._rows]

    def sum_weights(self, weights: Floats) -> Floats:
        """Return the (states, actions) logits that `weights` give."""
        terms = self._factors * weights.take(self._weight_indices)
        sums = np.bincount(self._logit_indices, terms.ravel(), math.prod(self._shape))
        return sums.astype(np.float64).reshape(self._shape)

    def compute_scores(self, logit_gradients: Floats) -> scipy.sparse.coo_array:
        """Return the (states, weights) gradients of the taken actions' log-probabilities."""
        indices = np.repeat(self._rows, self._shape[1]), self._weight_indices.ravel()
        gradients = (self._factors * logit_gradients[self._rows]).ravel()
        return scipy.sparse.coo_array((gradients, indices), (self._shape[0], self._weight_count))

    def compute_compliance(self, logits: Floats) -> Floats:
        """Return, for each rule, the expected number of its preferred actions under `logits`."""
        is_preferred = self._votes == self._votes.max(axis=1, keepdims=True)
        probabilities = (softmax(logits, axis=1)[self._rows] * is_preferred).sum(axis=1)
        return np.bincount(self._rules, probabilities, self._rule_count).astype(np.float64)


def _compute_mean_range(logits: Floats) -> float:
    return float(np.ptp(np.ascontiguousarray(logits.T), axis=0).mean())
