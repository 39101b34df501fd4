"""Episodic counts, which keep exploration from cycling between two updates."""

import numpy as np

from coachable.advice.reward_statistics import RewardStatistics
from coachable.advice.tuning import EVIDENCE
from coachable.arrays import Floats
from coachable.envs.transitions import Transition


class RepeatCounter:
    """Counts the actions taken in each exact state since the last sign of progress.

    That is the start of an episode, a positive reward or a change in the reward.
    """

    def __init__(self, action_count: int, rewards: RewardStatistics) -> None:
        self._action_count, self._rewards = action_count, rewards
        self._counts: dict[bytes, Floats] = {}
        self._last_step: Transition | None = None

    def add(self, step: Transition) -> None:
        last, resolution = self._last_step or step, self._rewards.resolution
        has_changed = step.episode != last.episode or abs(step.reward - last.reward) > resolution
        has_ended = step.terminated or step.truncated
        if has_changed or has_ended or len(self._counts) >= EVIDENCE.min_segment_steps:
            self._counts.clear()
        if self._rewards.is_goal_directed and step.reward <= resolution and not has_ended:
            key = step.state.tobytes()
            self._counts.setdefault(key, np.zeros(self._action_count))[step.action] += 1
        self._last_step = step

    def get_counts(self, states: Floats) -> Floats | float:
        """Return (states, actions) counts, or 0 if they all are."""
        if not any(state.tobytes() in self._counts for state in states):
            return 0.0
        zeros = np.zeros(self._action_count)
        return np.array([self._counts.get(state.tobytes(), zeros) for state in states])
