"""Two tasks that the default learner was never tuned on, each with a baseline policy."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Bakery(gymnasium.Env):
    """Order flour by the sack, for delivery next morning. Demand follows the day of the week.

    Rewards are in cents, the capacity masks large orders, and episodes end only by truncation.
    """

    CAPACITY, MAX_ORDER, DAYS = 30, 15, 70
    PROFIT, STORAGE_COST, DELIVERY_COST = 900, 120, 1500
    DEMAND = (2, 2, 3, 4, 8, 10, 1)

    observation_space = spaces.Dict(
        {"sacks": spaces.Box(0, np.inf, (1,), np.float64), "weekday": spaces.Discrete(7)}
    )
    action_space = spaces.Discrete(MAX_ORDER + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sacks = self.day = 0
        return self._observe(), self._get_info()

    def step(self, action):
        sold = min(self.sacks, self.np_random.poisson(self.DEMAND[self.day % 7]))
        self.sacks -= sold
        reward = (
            self.PROFIT * sold - self.STORAGE_COST * self.sacks - self.DELIVERY_COST * (action > 0)
        )
        self.sacks, self.day = min(self.sacks + action, self.CAPACITY), self.day + 1
        return self._observe(), float(reward), False, self.day == self.DAYS, self._get_info()

    def select_reference_action(self):
        """Fill up to 18 sacks when 8 or fewer are left."""
        return min(18 - self.sacks, self.MAX_ORDER) if self.sacks <= 8 else 0

    def _observe(self):
        return {"sacks": np.array([self.sacks], np.float64), "weekday": self.day % 7}

    def _get_info(self):
        mask = self.sacks + np.arange(self.action_space.n) <= self.CAPACITY
        return {"action_mask": mask.astype(np.int8)}


class Ferry(gymnasium.Env):
    """Steer across a river to a jetty. The reward is sparse, and 8 of 12 features are noise."""

    WIDTH, SPEED, TURN_ANGLE, JETTY_HALF_WIDTH = 200.0, 8.0, 0.3, 15.0
    MAX_STEPS, NOISE_FEATURES = 100, 8

    observation_space = spaces.Box(-3.4e38, 3.4e38, (4 + NOISE_FEATURES,), np.float64)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.across, self.along = 0.0, self.np_random.uniform(-60, 60)
        self.heading, self.current = self.np_random.uniform([-1, 0], [1, 5])
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.heading += self.TURN_ANGLE * action + self.np_random.normal(0, 0.05)
        self.heading = np.clip(self.heading, -np.pi / 2, np.pi / 2)
        self.across += self.SPEED * np.cos(self.heading)
        self.along += self.SPEED * np.sin(self.heading) + self.current
        self.time += 1
        landed = bool(self.across >= self.WIDTH)
        reward = float(landed and abs(self.along) < self.JETTY_HALF_WIDTH)
        return self._observe(), reward, landed, self.time == self.MAX_STEPS, {}

    def select_reference_action(self):
        """Point at the jetty, allowing for the current."""
        bearing = np.arctan2(-self.along, self.WIDTH - self.across)
        target_heading = bearing - np.arcsin(self.current * np.cos(bearing) / self.SPEED)
        return int(np.clip(round((target_heading - self.heading) / self.TURN_ANGLE), -1, 1))

    def _observe(self):
        noise = self.np_random.normal(0, 1000, self.NOISE_FEATURES)
        return np.array([self.across, self.along, self.heading, self.current, *noise])


def evaluate_baseline(
    task: type[Bakery | Ferry], *, random: bool, episode_count: int = 200
) -> float:
    """Return the mean return of a random policy or of the task's reference policy."""
    env, total = task(), 0.0
    env.action_space.seed(0)
    for episode in range(episode_count):
        _, info = env.reset(seed=episode)
        done = False
        while not done:
            action = (
                env.action_space.sample(info.get("action_mask"))
                if random
                else env.select_reference_action()
            )
            _, reward, terminated, truncated, info = env.step(action)
            total, done = total + reward, terminated or truncated
    return total / episode_count
