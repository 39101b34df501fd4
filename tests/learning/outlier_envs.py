"""Environments with measurement errors, rare rewards and large feature offsets."""

import gymnasium
import numpy as np
from gymnasium import spaces


class CorruptStep(gymnasium.Wrapper):
    """Replaces the reward or the first feature of one step."""

    def __init__(self, env, step, reward=None, feature=None):
        super().__init__(env)
        self.remaining_steps, self.reward, self.feature = step, reward, feature

    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        if self.remaining_steps == 1 and self.feature is not None:
            observation = np.append(self.feature, observation[1:])
        return observation, info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.remaining_steps -= 1
        is_corrupt = self.remaining_steps == 0 and self.reward is not None
        return observation, self.reward if is_corrupt else reward, *rest


class SignBandit(gymnasium.Env):
    """Rewards action 1 if the feature exceeds `offset`, and otherwise action 0."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self, offset=0.0):
        self.offset = offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.offset + self.np_random.uniform(-50, 50, 1)
        return self.state, {}

    def step(self, action):
        return self.state, float(action == (self.state[0] > self.offset)), True, False, {}


class RareRewardBandit(gymnasium.Env):
    """Action 0 earns 1. Action 1 earns `rare` once per `period` tries, and otherwise `common`."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, rare, common, period=100):
        self.rare, self.common, self.period, self.try_count = rare, common, period, 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.try_count += action
        reward = self.rare if self.try_count % self.period == 5 else self.common
        return 0, float(reward if action else 1), True, False, {}


def measure_sign_accuracy(agent, offset=0.0):
    deviations = np.linspace(-50, 50, 200)
    return np.mean(agent.predict(offset + deviations[:, None])[0] == (deviations > 0))
