"""Limits the influence of an extreme reward or feature value until it recurs.

One sample cannot distinguish a measurement error from a rare event, but only the event recurs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.envs.transitions import TransitionBatch

_REWARD_RATIO = 200.0  # An outlier exceeds the magnitude of all other rewards by this factor.
_MAX_REWARD_RATIO = 1_000.0  # The cap on a positive outlier, in the same unit.
_MAX_REVISITS = 1_000  # Of the same state and action. An event of probability 1% needs hundreds.
_TIMEOUT_STEPS, _TIMEOUT_FRACTION = 2_000, 0.25  # An event that is first seen late recurs slowly.
_RARE_FRACTION = 0.1
_FEATURE_RATIO = 50.0  # An outlier is this many widths outside the range of all other values.
_CONSTANT_FEATURE_MARGIN = 1_000.0
_MIN_STATE_COUNT = 3  # Fewer have no majority.


def has_rare_rewards(rewards: Floats, min_count: int = 2) -> bool:
    """Return whether a few rewards, at least `min_count`, far exceed all other nonzero ones."""
    magnitudes = np.abs(rewards[rewards != 0])
    large_count = np.count_nonzero(_REWARD_RATIO * magnitudes > magnitudes.max(initial=0))
    return bool(min_count <= large_count < _RARE_FRACTION * len(magnitudes))


@dataclass
class _RewardOutlier:
    step: int
    state: list[float]
    action: int | list[float]
    reward: float
    substitute: float  # The reward that the learner currently stores.
    expiry_step: int
    revisit_count: int = 0


@dataclass
class RewardFilter:
    """Substitutes for each outlier, and restores it in full once a similar reward occurs.

    The substitute must leave the learner a reason to repeat the action, or a real event could not
    recur. So a negative outlier is omitted, and a positive one is capped until it expires.
    """

    step_count: int = 0
    bounds: list[float] = field(default_factory=list)  # The minimum and maximum, outliers excluded.
    outliers: list[_RewardOutlier] = field(default_factory=list)

    def apply(
        self, batch: TransitionBatch, revise_reward: Callable[[int, float], None]
    ) -> TransitionBatch:
        """Return `batch` with substitutes. Earlier ones change through `revise_reward`."""
        rewards, is_outlier = batch.rewards.copy(), self._find_outliers(batch.rewards)
        if accepted := self.bounds + rewards[~is_outlier].tolist():
            self.bounds = [min(accepted), max(accepted)]
        neutral_reward = float(np.clip(0, *self.bounds or (0, 0)))
        scale = float(np.abs(self.bounds).max(initial=0)) or 1.0

        for outlier in self.outliers.copy():
            is_same_state = (batch.states == outlier.state).all(axis=1)
            is_same_action = (batch.actions == outlier.action).reshape(len(batch), -1).all(axis=1)
            outlier.revisit_count += int((is_same_state & is_same_action).sum())
            reward = outlier.substitute
            if abs(outlier.reward) <= _REWARD_RATIO * scale:
                reward = outlier.reward
                self.outliers.remove(outlier)
            elif outlier.revisit_count >= _MAX_REVISITS or self.step_count >= outlier.expiry_step:
                reward = min(reward, neutral_reward)
            if reward != outlier.substitute:
                outlier.substitute = reward
                revise_reward(self.step_count - outlier.step, reward)

        end_step = self.step_count + len(batch)
        for row in np.flatnonzero(is_outlier).tolist():
            reward = float(rewards[row])
            substitute = min(reward, _MAX_REWARD_RATIO * scale) if reward > 0 else neutral_reward
            expiry_step = end_step + _TIMEOUT_STEPS + int(_TIMEOUT_FRACTION * end_step)
            step = self.step_count + row, batch.states[row].tolist(), batch.actions[row].tolist()
            self.outliers.append(_RewardOutlier(*step, reward, substitute, expiry_step))
            rewards[row] = substitute
        self.step_count = end_step
        return replace(batch, rewards=rewards)

    def _find_outliers(self, rewards: Floats) -> Bools:
        is_outlier = np.zeros(len(rewards), np.bool_)
        order = np.argsort(-np.abs(rewards))
        for rank, reward in enumerate(rewards[order].tolist()):
            ratios = [outlier.reward / (reward or 1) for outlier in self.outliers]
            is_recurrence = any(1 / _REWARD_RATIO <= ratio <= _REWARD_RATIO for ratio in ratios)
            scale = np.abs([*self.bounds, *rewards[order[rank + 1 : rank + 2]]]).max(initial=0)
            if is_recurrence or abs(reward) <= _REWARD_RATIO * (scale or 1):
                break
            is_outlier[order[rank]] = True
        return is_outlier


@dataclass
class FeatureFilter:
    """Clips a feature's value to the range of its other values, if it lies far outside them."""

    extremes: list[list[float]] = field(default_factory=list)
    """Rows with each feature's two smallest and two largest values, in ascending order."""

    def apply(self, batch: TransitionBatch, categorical: Bools) -> TransitionBatch:
        """Return `batch` with outliers clipped, or no steps if too few states exist to tell."""
        ranked = np.sort(np.vstack([*self.extremes, batch.states]), axis=0)
        self.extremes = np.delete(ranked, slice(2, -2), axis=0).tolist()
        if len(ranked) < _MIN_STATE_COUNT:
            magnitudes = np.abs([batch.states, batch.next_states])[..., ~categorical]
            return batch[:0] if (magnitudes > _CONSTANT_FEATURE_MARGIN).any() else batch
        low, high = ranked[1], ranked[-2]
        margins = np.where(high > low, _FEATURE_RATIO * (high - low), _CONSTANT_FEATURE_MARGIN)

        def clip_outliers(states: Floats) -> Floats:
            clipped = states.clip(low, high)
            return np.where(categorical | (np.abs(states - clipped) <= margins), states, clipped)

        states, next_states = map(clip_outliers, (batch.states, batch.next_states))
        return replace(batch, states=states, next_states=next_states)
