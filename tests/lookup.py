"""A categorical task of any size."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Lookup(gymnasium.Env):
    """Each feature takes `USED_COUNT` of its categories. The first determines the best action."""

    USED_COUNT, EPISODE_LENGTH = 8, 5

    def __init__(self, features=1, categories=100, actions=2):
        self.observation_space = spaces.MultiDiscrete([categories] * features)
        self.action_space = spaces.Discrete(actions)
        self.used = np.linspace(1, categories - 1, self.USED_COUNT).astype(np.int64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        reward = float(action % 2 == self.indices[0] % 2)
        return self.observe(), reward, self.time == self.EPISODE_LENGTH, False, {}

    def observe(self):
        self.indices = self.np_random.integers(self.USED_COUNT, size=self.observation_space.shape)
        return self.used[self.indices]

    def list_states(self):
        """Return a state for each used category, and then one that never occurs."""
        return np.append(self.used, 0)[:, None].repeat(self.observation_space.shape[0], axis=1)
