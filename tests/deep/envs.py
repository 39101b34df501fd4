"""Environments and builders that the drop-in tests share."""

import io

import gymnasium
import numpy as np
from gymnasium import spaces

from coachable import parse_advice
from coachable.deep import DQN, PPO

_SETTINGS = {
    PPO: {"n_steps": 16, "batch_size": 16, "n_epochs": 1},
    DQN: {"learning_starts": 16, "train_freq": 8, "buffer_size": 200, "batch_size": 8},
}
MASK_FORMS = "info", "method", "attribute", "observation"


class MaskedEnv(gymnasium.Env):
    """Forbids one random action in each state, which only its mask shows, and always truncates."""

    action_space = spaces.Discrete(3)

    def __init__(self, form):
        self.form, self.mask = form, np.ones(3, np.int8)
        self.observation_space = spaces.Box(0, 3, (1,))
        if form == "observation":
            self.observation_space = spaces.Dict(
                time=self.observation_space, action_mask=spaces.Box(0, 1, (3,), np.int8)
            )
        if form == "method":
            self.action_masks = lambda: self.mask
        if form == "attribute":
            self.action_masks = self.mask
        self.next_masks = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe()

    def step(self, action):
        assert self.mask[action], "took a masked action"
        self.time += 1
        observation, info = self._observe()
        self.next_masks.append(self.mask.copy())
        return observation, float(action), False, self.time == 3, info

    def _observe(self):
        self.mask[:] = np.arange(3) != self.np_random.integers(3)
        observation = np.array([self.time], np.float32)
        if self.form == "observation":
            return {"time": observation, "action_mask": self.mask.copy()}, {}
        return observation, {"action_mask": self.mask.copy()} if self.form == "info" else {}


def build_model(algorithm, env, advice=None, **settings):
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    advice = parse_advice(advice) if isinstance(advice, str) else advice
    settings = _SETTINGS[algorithm] | {"policy_kwargs": {"net_arch": [8]}} | settings
    return algorithm(policy, env, advice=advice, seed=0, **settings)


def reload_model(model, *args, **kwargs):
    model.save(file := io.BytesIO())
    file.seek(0)
    return type(model).load(file, *args, **kwargs)
