"""Two tasks whose actions have dimensions. They played no part in the learner's tuning."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import coachable


class Tanks(gym.Env):
    """Two lagging pumps keep two connected, leaking tanks at setpoints that jump now and then."""

    observation_space, action_space = spaces.Box(0, 20, (6,)), spaces.Box(0, 10, (2,))
    schema = coachable.Schema(
        ["level(Tank)", "setpoint(Tank)", "inflow(Tank)"], ["pump(Tank)"], {"Tank": 2}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.levels, self.setpoints = self.np_random.uniform(4, 12, (2, 2))
        self.inflows = np.full(2, 4.0)
        return self.get_observation(), {}

    def get_observation(self):
        return np.concatenate([self.levels, self.setpoints, self.inflows]).astype(np.float32)

    def step(self, action):
        self.inflows += 0.5 * (action - self.inflows)
        outflows = 1.5 * np.sqrt(self.levels) + 0.3 * (self.levels - self.levels[::-1])
        changes = 0.3 * (self.inflows - outflows) + self.np_random.normal(0, 0.05, 2)
        self.levels = np.clip(self.levels + changes, 0, 20)
        reward = -np.abs(self.levels - self.setpoints).sum()
        is_changed = self.np_random.random(2) < 0.04
        self.setpoints = np.where(is_changed, self.np_random.uniform(4, 12, 2), self.setpoints)
        return self.get_observation(), float(reward), False, False, {}


class Staffing(gym.Env):
    """Up to 7 clerks serve each of five desks. Clerks and waiting customers both cost money."""

    observation_space, action_space = spaces.Box(0, 30, (10,)), spaces.MultiDiscrete([8] * 5)
    schema = coachable.Schema(["queue(Desk)", "demand(Desk)"], ["clerks(Desk)"], {"Desk": 5})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.queues, self.demands = np.zeros(5), self.np_random.uniform(0, 8, 5)
        return self.get_observation(), {}

    def get_observation(self):
        return np.concatenate([self.queues, self.demands]).astype(np.float32)

    def step(self, action):
        self.queues = np.clip(
            self.queues + self.np_random.poisson(self.demands) - 2 * action, 0, 30
        )
        self.demands = np.clip(self.demands + self.np_random.normal(0, 0.7, 5), 0, 10)
        reward = -(np.sum(action) + 0.5 * self.queues.sum())
        return self.get_observation(), float(reward), False, False, {}


gym.register("Tanks-v0", Tanks, max_episode_steps=60)
gym.register("Staffing-v0", Staffing, max_episode_steps=40)
