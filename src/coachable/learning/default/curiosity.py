"""Intrinsic motivation: the discounted novelty that follows an action, and its coefficient."""

from dataclasses import dataclass

import numpy as np

from coachable.advice.reward_statistics import RewardStatistics
from coachable.arrays import Float32s, Floats
from coachable.envs.masks import select_greedy_actions
from coachable.envs.transitions import TransitionBatch
from coachable.learning.default.tuning import EXPLORATION, REPLAY, TARGETS
from coachable.learning.replay_buffer import ReplaySample


def compute_intrinsic_q(future_novelty: Float32s, novelty: Floats) -> Floats:
    """Return the discounted mean novelty of an action and of all steps after it."""
    return future_novelty + (1 - EXPLORATION.discount) * novelty


def compute_untried_action_bonus(novelty: Floats) -> Floats:
    """Return the bonus, in noise stds, for an untried action in a frequently visited state.

    One visit nearly removes it: more would be costly where one wrong action can end an episode.
    """
    excess = novelty - novelty.min(axis=1, keepdims=True)
    return np.asarray(EXPLORATION.untried_bonus * np.square(excess * excess * excess))


def compute_future_novelty_targets(
    sample: ReplaySample, future_novelty: Float32s, novelty: Floats, scores: Floats
) -> Floats:
    """Return a target for each step's action, under the policy that maximizes `scores`."""
    discount = EXPLORATION.discount
    steps, greedy = np.arange(len(sample.actions)), select_greedy_actions(scores, sample.masks)
    state_values = compute_intrinsic_q(future_novelty, novelty)[np.arange(len(greedy)), greedy]
    rewards = (1 - discount) * novelty[steps, sample.actions]
    terminal = EXPLORATION.terminal_fraction * discount * state_values.mean() * sample.terminated
    decays = np.where(greedy[steps] == sample.actions, *TARGETS.lambdas[::-1])
    targets = sample.compute_returns(rewards + terminal, state_values, discount, decays) - rewards
    return targets * ~sample.is_self_transition


def compute_survival_coefficients(shortfalls: Floats, value_std: float, curiosity: float) -> Floats:
    """Return each state's coefficient in a survival task, from its maximum minus its actual value.

    It is negative where survival is nearly certain, since exploration can then only lose reward.
    """
    risk = np.minimum(np.maximum(shortfalls, 0), value_std)
    return np.asarray(curiosity * risk - EXPLORATION.risk_aversion * (value_std - risk))


@dataclass
class IntrinsicScale:
    """The weight of the intrinsic Q-value, from moving averages per step."""

    termination_rate: float = 0.0
    reward_change_rate: float = 0.0

    def update(self, batch: TransitionBatch, rewards: RewardStatistics) -> None:
        rate = min(len(batch) / (2 * REPLAY.batch_steps[0]), 1)
        self.termination_rate += rate * (float(batch.terminated.mean()) - self.termination_rate)
        changes = np.abs(np.diff(batch.rewards[~batch.terminated])) > rewards.resolution / 10
        excess = int(changes.sum()) - len(batch) * self.reward_change_rate
        self.reward_change_rate += excess / rewards.step_count

    def compute_coefficient(self, std: float, noise: float, rewards: RewardStatistics) -> float:
        """Noise lowers it, since errors also explore. So do dense rewards, and experience.

        While episodes are short and have negative rewards, `std` has a lower bound. Early
        termination is then a local optimum, whose values vary too little to escape it.
        """
        low, high = EXPLORATION.coefficients
        attenuation = 1 + ((noise / std) ** 2 / EXPLORATION.midpoint_noise_fraction) ** 2
        ramp = float(np.interp(self.termination_rate, EXPLORATION.termination_rate_ramp, (0, 1)))
        decay = 1 + rewards.step_count / EXPLORATION.bonus_halving_steps
        min_std = EXPLORATION.min_scale_penalties * ramp * max(-rewards.minimum, 0) / decay
        density_factor: float = EXPLORATION.dense_reward_factor**self.reward_change_rate**2
        return max(std, min_std) * (low + (high - low) / attenuation) * density_factor / decay
