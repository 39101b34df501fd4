"""Model-free statistics of the rewards observed so far."""

from dataclasses import dataclass

import numpy as np

from coachable.advice.tuning import EVIDENCE
from coachable.envs.transitions import TransitionBatch


@dataclass
class RewardStatistics:
    step_count: int = 0
    minimum: float = 0.0
    maximum: float = 0.0
    has_terminated: bool = False
    has_truncated: bool = False
    rewards_goals_only: bool = True  # Every termination is rewarded, and nothing else is.

    def update(self, batch: TransitionBatch) -> None:
        rewards = batch.rewards.tolist() + ([self.minimum, self.maximum] if self.step_count else [])
        self.minimum, self.maximum = min(rewards), max(rewards)
        self.step_count += len(batch)
        self.has_terminated |= bool(batch.terminated.any())
        self.has_truncated |= bool(batch.truncated.any())
        signs = np.sign(batch.rewards) * (np.abs(batch.rewards) > self.resolution)
        self.rewards_goals_only &= bool((signs == batch.terminated).all())

    @property
    def resolution(self) -> float:
        """A smaller difference between two rewards is no sign of progress."""
        return EVIDENCE.tolerance * max(abs(self.minimum), abs(self.maximum))

    @property
    def is_nearly_constant(self) -> bool:
        return self.maximum - self.minimum <= self.resolution

    @property
    def is_survival_task(self) -> bool:
        """Whether the reward is a positive constant, so that it is optimal never to terminate."""
        return self.is_nearly_constant and self.minimum > 0

    @property
    def lacks_reward_signal(self) -> bool:
        """Whether no policy has yet earned clearly more than another could."""
        is_length_rewarded = self.minimum > 0 or (self.has_terminated and self.maximum < 0)
        return self.is_nearly_constant and not is_length_rewarded

    @property
    def is_goal_directed(self) -> bool:
        """Whether a cycle without reward is a failure. If nothing terminates, it may be optimal."""
        return self.has_terminated or self.lacks_reward_signal
