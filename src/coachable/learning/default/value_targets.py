"""Regression targets for the network's value heads."""

import numpy as np

from coachable.advice.reward_statistics import RewardStatistics
from coachable.arrays import Floats
from coachable.learning.default.tuning import TargetConstants
from coachable.learning.default.value_heads import ValueHeads
from coachable.learning.replay_buffer import ReplaySample

MIN_STD = 1e-30  # Until the rewards vary, only ratios to it matter.


class ValueTargets:
    """Computes the targets, and keeps the output scale of `q` equal to theirs.

    Attributes:
        errors: Each horizon's root mean square error, as a moving average.
    """

    def __init__(
        self, q: ValueHeads, gammas: Floats, rewards: RewardStatistics, constants: TargetConstants
    ) -> None:
        self._q, self._gammas, self._rewards, self.constants = q, gammas, rewards, constants
        self.errors = np.zeros(len(gammas))

    def compute(
        self, sample: ReplaySample, state_values: Floats, action_values: Floats, max_values: Floats
    ) -> tuple[Floats, Floats]:
        """Return (horizons, steps) targets and their errors, as outputs.

        Args:
            state_values: (horizons, states), under the policy that is evaluated.
            action_values: (horizons, steps), of the actions that were taken.
            max_values: (horizons, steps), from which the gaps are enlarged.
        """
        q = self._q
        gaps = np.maximum(state_values[:, : len(sample.actions)] - action_values, 0)
        errors = self._compute_returns(sample, state_values, gaps) - action_values
        if self._rewards.has_terminated:
            # The consistent Bellman operator: an action that changes nothing is a greedy policy's
            # endless loop, yet it would otherwise lose only one step's discount.
            errors -= (1 - 1 / self.constants.gap_scale) * gaps * sample.is_self_transition
        else:
            # Without a terminal state all values drift together, which would dominate the gaps.
            drift = errors.mean(axis=1, keepdims=True)
            q.means = q.means + drift[:, 0]
            max_values, action_values = max_values + drift, action_values + drift
            errors -= drift
        targets = max_values + self.constants.gap_scale * (action_values - max_values) + errors
        self._update_output_scale(targets, errors)
        return (targets - q.means[:, None]) / q.stds[:, None], errors / q.stds[:, None]

    def _compute_returns(self, sample: ReplaySample, state_values: Floats, gaps: Floats) -> Floats:
        """Return Peng's Q(λ) returns. Noise and action gaps reduce λ."""
        gaps = self._q.horizon_weights @ gaps
        cuts = np.exp(-gaps / (self.constants.trace_cut_gaps * gaps.mean() or 1))
        noise_fractions = (self.errors / np.maximum(self._q.stds, MIN_STD)) ** 2
        decays = np.clip(
            1 - self.constants.lambda_noise_gain * noise_fractions, *self.constants.lambdas
        )
        bounds = max(self._rewards.maximum, 0) / (1 - self._gammas)
        heads = zip(np.minimum(state_values, bounds[:, None]), self._gammas, decays, strict=True)
        return np.array(
            [sample.compute_returns(sample.rewards, v, gamma, d * cuts) for v, gamma, d in heads]
        )

    def _update_output_scale(self, targets: Floats, errors: Floats) -> None:
        q = self._q
        rate = self.constants.smoothing if q.stds.any() else 1.0
        means = q.means + rate * (targets.mean(axis=1) - q.means)
        stds = np.sqrt(q.stds**2 + rate * (targets.var(axis=1) - q.stds**2))
        # With a smaller std, the network would amplify rounding errors and faint reward noise.
        q.set_output_scale(means, np.maximum(stds, max(self._rewards.resolution, MIN_STD)))
        squared_errors = np.square(errors).mean(axis=1)
        self.errors = np.sqrt(self.errors**2 + rate * (squared_errors - self.errors**2))
