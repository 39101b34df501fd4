"""Small environments, each of which tests one ability."""

import gymnasium
import numpy as np
from gymnasium import spaces


class ToyEnv(gymnasium.Env):
    """Subclasses define `observe` and `apply_action`, which returns (reward, terminated)."""

    action_space = spaces.Discrete(2)
    time_limit = np.inf

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.position = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        reward, terminated = self.apply_action(action)
        return self.observe(), float(reward), bool(terminated), self.time >= self.time_limit, {}

    def observe(self):
        return self.observation_space.dtype.type(self.position)


def build_space(discrete, size):
    """Return a space that selects the tabular model if `discrete`, and otherwise the network."""
    return spaces.Discrete(size) if discrete else spaces.Box(-np.inf, np.inf, (), np.float64)


class OneState(ToyEnv):
    def __init__(self, discrete, time_limit=np.inf, rewards=(1, 1), terminates=False):
        self.observation_space, self.time_limit = build_space(discrete, 1), time_limit
        self.rewards, self.terminates = rewards, terminates

    def apply_action(self, action):
        return self.rewards[action], self.terminates


class Chain(ToyEnv):
    """Only the last state is rewarded, and a wrong action resets. Random success: 1 in 4,096."""

    time_limit = LENGTH = 12

    def __init__(self, discrete):
        self.observation_space = build_space(discrete, self.LENGTH + 1)

    def apply_action(self, action):
        self.position = self.position + 1 if action == self.position // 3 % 2 else 0
        return self.position == self.LENGTH, self.position == self.LENGTH


class Quadrants(ToyEnv):
    """The action that is the index of a random point's quadrant is rewarded."""

    action_space = spaces.Discrete(4)
    time_limit = 5

    def __init__(self, scale=1.0, offset=0.0, reward=1.0, noise_features=0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2 + noise_features,), np.float64)
        self.scale, self.offset, self.reward = scale, offset, reward

    def observe(self):
        self.point = self.np_random.uniform(-1, 1, self.observation_space.shape)
        return self.offset + self.scale * self.point

    def apply_action(self, action):
        return self.reward * (action == compute_quadrant(self.point)), False


def compute_quadrant(points):
    return 2 * (points[..., 0] > 0) + (points[..., 1] > 0)
