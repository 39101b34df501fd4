"""A task of any size, and any number of rules for it."""

import gymnasium
import numpy as np
from gymnasium import spaces

from coachable import Schema

NAME = "benchmarks.wide:Wide-v0"
_EPISODE_LENGTH = 20


class Wide(gymnasium.Env):
    """Each action has a feature. An action earns 1 if its feature is positive."""

    def __init__(self, features=4, actions=2):
        self.observation_space = spaces.Box(-1, 1, (features,), np.float64)
        self.action_space = spaces.Discrete(actions)
        self.schema = Schema([f"x{n}" for n in range(features)], [f"a{n}" for n in range(actions)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.score = 0
        return self._sample_state(), {}

    def step(self, action):
        reward = float(self.state[action % len(self.state)] > 0)
        self.time, self.score = self.time + 1, self.score + reward
        ended = self.time == _EPISODE_LENGTH
        info = {"is_success": self.score > _EPISODE_LENGTH / 2} if ended else {}
        return self._sample_state(), reward, ended, False, info

    def _sample_state(self):
        self.state = self.np_random.uniform(-1, 1, self.observation_space.shape)
        return self.state


def generate_rules(schema, count, rng):
    """Return rules of two comparisons each. On `Wide` each fires in a sixth of the states."""
    low, high = np.nan_to_num([schema.low, schema.high], posinf=1, neginf=-1)

    def sample_comparison(sign):
        feature = rng.integers(len(schema.features))
        fraction = rng.uniform(0.1, 0.7)
        threshold = low[feature] + (high - low)[feature] * (
            fraction if sign == "<" else 1 - fraction
        )
        return f"{schema.features[feature]} {sign} {threshold:.3f}"

    return "".join(
        f"IF {sample_comparison('<')} AND {sample_comparison('>')} "
        f"THEN PREFER {rng.choice(schema.actions)}\n"
        for _ in range(count)
    )


gymnasium.register(NAME.partition(":")[2], Wide)
