"""More operations tasks. Inventory and irrigation played no part in the learner's tuning."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from operations import make_box

import coachable


class Inventory(gym.Env):
    """Orders arrive after two days and have a fixed cost. Unmet demand is lost."""

    LOT_SIZE, CAPACITY = 5, 40
    observation_space, action_space = make_box(4), spaces.Discrete(4)
    schema = coachable.Schema(
        ["stock", "due_tomorrow", "due_later", "demand_rate"], [f"order({n})" for n in range(4)]
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.orders, self.demand_rate = 10, [0, 0], 4.0
        return self.get_observation(), {}

    def get_observation(self):
        return np.array([self.stock, *self.orders, self.demand_rate], np.float32)

    def step(self, action):
        self.stock = min(self.stock + self.orders[0], self.CAPACITY)
        self.orders = [self.orders[1], self.LOT_SIZE * int(action)]
        sold = min(self.stock, self.np_random.poisson(self.demand_rate))
        self.stock -= sold
        reward = 3 * sold - self.orders[1] - 4 * (action > 0) - 0.2 * self.stock
        drift = 0.9 * (self.demand_rate - 4) + 0.8 * self.np_random.normal()
        self.demand_rate = float(np.clip(4 + drift, 0.5, 9))
        return self.get_observation(), float(reward), False, False, {}


class Scheduling(gym.Env):
    """One machine serves several job queues. Every waiting job costs its queue's rate per step."""

    CAPACITY = 8

    def __init__(self, queue_count=4):
        self.observation_space = make_box(3 * queue_count)
        self.action_space = spaces.Discrete(queue_count)
        queues = [f"q{index}" for index in range(queue_count)]
        quantities = "backlog", "cost", "speed"
        features = [f"{quantity}({name})" for quantity in quantities for name in queues]
        actions = [f"serve({name})" for name in queues]
        self.schema = coachable.Schema(features, actions, {"Queue": queues})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.action_space.n
        self.costs = self.np_random.permutation(np.geomspace(0.25, 2, count))
        self.speeds = self.np_random.uniform(0.5, 1, count)
        self.backlogs = self.np_random.integers(0, 4, count)
        return self.get_observation(), {}

    def get_observation(self):
        return np.concatenate([self.backlogs, self.costs, self.speeds]).astype(np.float32)

    def step(self, action):
        is_served = self.np_random.random() < self.speeds[action]
        self.backlogs[action] = max(self.backlogs[action] - is_served, 0)
        arrivals = self.np_random.random(len(self.backlogs)) < 0.6 / len(self.backlogs)
        self.backlogs = np.minimum(self.backlogs + arrivals, self.CAPACITY)
        return self.get_observation(), -float(self.backlogs @ self.costs), False, False, {}


class Irrigation(gym.Env):
    """One pump waters one field per step, at a cost. A crop grows best in moist soil."""

    def __init__(self, field_count=5):
        self.observation_space = make_box(2 * field_count + 1)
        self.action_space = spaces.Discrete(field_count + 1)
        features = ["moisture(Field)", "value(Field)", "heat"]
        self.schema = coachable.Schema(features, ["wait", "water(Field)"], {"Field": field_count})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.moisture, self.values = self.np_random.uniform(0.2, 1, (2, self.action_space.n - 1))
        self.heat = 0.5
        return self.get_observation(), {}

    def get_observation(self):
        return np.concatenate([self.moisture, self.values, [self.heat]]).astype(np.float32)

    def step(self, action):
        if action:
            self.moisture[action - 1] += 0.5
        evaporation = self.heat * self.np_random.uniform(0, 0.4, len(self.moisture))
        rain = 0.3 * (self.np_random.random() < 0.05)
        self.moisture = np.clip(self.moisture * (1 - evaporation) + rain, 0, 1.5)
        self.heat = float(np.clip(0.05 + 0.9 * self.heat + 0.1 * self.np_random.normal(), 0, 1))
        growth = self.values @ np.exp(-np.square((self.moisture - 0.6) / 0.35))
        return self.get_observation(), float(growth - 0.5 * (action > 0)), False, False, {}


gym.register("Irrigation-v0", Irrigation, max_episode_steps=60)
gym.register("Inventory-v0", Inventory, max_episode_steps=60)
gym.register("Scheduling-v0", Scheduling, max_episode_steps=80)
