"""Behavior cloning, which keeps a demonstrator as an advice source after its last episode."""

import math

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.nn.network import MINIBATCH_SIZE, Network
from coachable.rules.schema import Schema

_REPLAY_RATIO = 96


class BehaviorCloner(Network):
    """Outputs about 1 for the action that the demonstrator would take, and -1 for the others."""

    def __init__(self, schema: Schema, rng: np.random.Generator) -> None:
        super().__init__(schema, 1, rng)

    def fit(self, states: Floats, masks: Bools, actions: Ints, new_step_count: int) -> None:
        """Train on all stored demonstrations, for a time proportional to `new_step_count`."""
        self.fit_input_scale(states)
        minibatch_count = math.ceil(new_step_count * _REPLAY_RATIO / MINIBATCH_SIZE)
        rows = self._rng.choice(len(states), minibatch_count * MINIBATCH_SIZE)
        targets = np.where(masks[rows], -1, np.nan).astype(np.float32)
        targets[np.arange(len(rows)), actions[rows]] = 1
        self.train(states[rows], targets[:, None], minibatch_count)
