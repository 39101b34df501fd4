"""Tasks and learners small enough to reason about."""

import gymnasium
import numpy as np
from gymnasium import spaces

from coachable.learning.protocols import BatchSize
from coachable.rules.schema import Schema


class Signpost(gymnasium.Env):
    """The action that matches the sign of `obs[0]` earns 1. Over half the maximum is a success."""

    def __init__(self, length=5, first_action=0, nan_at=None):
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = spaces.Discrete(2, start=first_action)
        self.length, self.nan_at = length, nan_at
        self.steps_taken = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.score = 0
        return self._sample_sign(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.time != self.length, "stepped after the end"
        reward = float((action - self.action_space.start) == (self.sign[0] > 0))
        self.time, self.score = self.time + 1, self.score + reward
        self.steps_taken += 1
        ended = self.time == self.length
        info = {"is_success": self.score > self.length / 2} if ended else {}
        if self.steps_taken == self.nan_at:
            reward = np.nan
        return self._sample_sign(), reward, ended, False, info

    def _sample_sign(self):
        self.sign = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.sign.copy()


class Countdown(gymnasium.Env):
    """Episodes of random length. It observes the remaining steps, and allows only their parity."""

    observation_space = spaces.Discrete(10)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.remaining_steps = int(self.np_random.integers(1, 10))
        return self.remaining_steps, self._get_info()

    def step(self, action):
        assert action == self.remaining_steps % 2, "took a masked action"
        self.remaining_steps -= 1
        return self.remaining_steps, 1.0, self.remaining_steps == 0, False, self._get_info()

    def _get_info(self):
        return {"action_mask": (np.arange(2) == self.remaining_steps % 2).astype(np.int8)}


class Battery(gymnasium.Env):
    """`sell` pays best in any state. `violations` counts the sales at a charge of 2 or less."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(3)
    schema = Schema(["charge"], ["buy", "idle", "sell"])
    violations = sales = 0

    def __init__(self, *, is_tabular=False):
        if is_tabular:
            self.observation_space = spaces.Discrete(10)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.charge, self.time = int(self.np_random.integers(10)), 0
        return self._observe(), {}

    def step(self, action):
        self.sales += action == 2
        self.violations += action == 2 and self.charge <= 2
        self.charge, self.time = min(max(self.charge + 1 - int(action), 0), 9), self.time + 1
        return self._observe(), float(action == 2), False, self.time == 20, {}

    def _observe(self):
        return np.float32([self.charge]) if self.observation_space.shape else self.charge


class RecordingLearner:
    """A learner that takes the first allowed action and keeps its batches."""

    schema = Schema(["x"], ["a", "b"])

    def __init__(self, size: BatchSize):
        self.size, self.batches, self.is_accepting_demonstration = size, [], True

    def get_batch_size(self):
        return self.size

    def explore(self, states, masks):
        return masks.argmax(axis=1)

    def update(self, batch):
        self.batches.append(batch)

    def accepts_demonstration(self):
        return self.is_accepting_demonstration


GOOD_ADVICE = "IF obs[0] > 0 THEN PREFER 1 ELSE PREFER 0"
WRONG_ADVICE = "IF obs[0] > 0 THEN PREFER 0 ELSE PREFER 1"
RESERVE = "IF charge <= 2 THEN FORBID sell"

gymnasium.register("Signpost-v0", Signpost)
gymnasium.register("Battery-v0", Battery)


class Valves(gymnasium.Env):
    """Each valve pays most at 2 plus its demand. `actions` lists all that it was given."""

    observation_space = spaces.Box(-1, 1, (2,))
    schema = Schema(["demand(Tank)"], ["valve(Tank)"], {"Tank": 2})

    def __init__(self, action_space=None):
        self.action_space = action_space or spaces.Box(0, 4, (2,))
        self.states, self.actions = [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action.dtype == self.action_space.dtype
        self.states.append(self.state)
        self.actions.append(action)
        self.time, reward = self.time + 1, -np.square(action.ravel() - 2.0 - self.state).sum()
        return self._observe(), float(reward), False, self.time == 20, {}

    def _observe(self):
        self.state = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.state
