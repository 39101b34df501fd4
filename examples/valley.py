"""MountainCar with a second horizontal axis, as the task `examples.valley:Valley-v0`.

The car must be at the top of the eastern and the northern slope at once, and can push along only
one axis at a time.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from coachable import Schema

MIN_POSITION, GOAL_POSITION, MAX_POSITION = -1.2, 0.5, 0.6
MAX_SPEED, FORCE, GRAVITY = 0.07, 0.001, 0.0025
ACTION_DIRECTIONS = {
    "coast": (0, 0),
    "drive(west)": (-1, 0),
    "drive(east)": (1, 0),
    "drive(south)": (0, -1),
    "drive(north)": (0, 1),
}


class Valley(gymnasium.Env):
    schema = Schema(["x", "y", "xSpeed", "ySpeed"], list(ACTION_DIRECTIONS))

    def __init__(self) -> None:
        low, high = np.repeat([[MIN_POSITION, -MAX_SPEED], [MAX_POSITION, MAX_SPEED]], 2, axis=1)
        self.observation_space = spaces.Box(low, high, dtype=np.float64)
        self.action_space = spaces.Discrete(len(ACTION_DIRECTIONS))
        self._forces = FORCE * np.array(list(ACTION_DIRECTIONS.values()))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._position, self._velocity = self.np_random.uniform(-0.6, -0.4, 2), np.zeros(2)
        return np.concatenate([self._position, self._velocity]), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        acceleration = self._forces[action] - GRAVITY * np.cos(3 * self._position)
        self._velocity = (self._velocity + acceleration).clip(-MAX_SPEED, MAX_SPEED)
        self._position = (self._position + self._velocity).clip(MIN_POSITION, MAX_POSITION)
        self._velocity[(self._position == MIN_POSITION) & (self._velocity < 0)] = 0
        terminated = bool((self._position >= GOAL_POSITION).all())
        return np.concatenate([self._position, self._velocity]), -1.0, terminated, False, {}


gymnasium.register("Valley-v0", Valley, max_episode_steps=1000)
