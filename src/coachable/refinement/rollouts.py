"""Measured returns of rules, and the states that they reach, within a budget."""

import math
import time
from typing import NamedTuple

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.rules.guide import Guide
from coachable.rules.syntax import Advice
from coachable.runs.evaluation import Policy, PolicyRollout, build_advice_policy
from coachable.runs.task import Task

_MAX_EPISODE_STEPS = 2_000


class Episodes(NamedTuple):
    returns: Floats
    states: Floats
    masks: Bools


class Simulator:
    """The same seed gives the same initial states and random numbers, whatever the policy.

    Attributes:
        step_count: All steps taken so far.
    """

    def __init__(self, task: Task, seed: int, max_steps: int, max_seconds: float) -> None:
        self.task, self._rng = task, np.random.default_rng(seed)
        self.step_count = self._episode_count = 0
        self._max_steps, self._max_seconds = max_steps, max_seconds
        self._start_time, self._rollout_seconds = time.process_time(), 0.0

    @property
    def budget(self) -> float:
        """The steps allowed in all. Only where steps are slow does the time limit lower it."""
        spare_seconds = self._max_seconds - (time.process_time() - self._start_time)
        spare_steps = (
            spare_seconds * self.step_count / self._rollout_seconds if self.step_count else math.inf
        )
        return min(self._max_steps, self.step_count + spare_steps)

    def count_episodes(self, step_count: float, minimum: int = 1) -> int:
        """Return how many episodes of the usual length fit in `step_count` steps."""
        return max(int(step_count * self._episode_count / max(self.step_count, 1)), minimum)

    def draw_seed(self) -> int:
        return int(self._rng.integers(2**62))

    def build_policy(self, advice: Advice, seed: int) -> Policy:
        return build_advice_policy(Guide(self.task.schema, [advice]), seed)

    def measure(self, advice: Advice, seed: int, episode_count: int) -> Floats:
        return self.run(self.build_policy(advice, seed), seed, episode_count).returns

    def run(self, policy: Policy, seed: int, episode_count: int, min_steps: int = 0) -> Episodes:
        """States are kept only if `min_steps` asks for some."""
        states, masks, start_time = [], [], time.process_time()
        with PolicyRollout.open(self.task, policy, seed) as rollout:
            log = rollout.episode_log
            while log.finished_count < episode_count or log.total_steps < min_steps:
                for step in rollout.run_episode(_MAX_EPISODE_STEPS):
                    if min_steps:
                        states.append(step.state)
                        masks.append(step.mask)
        self.step_count += rollout.step_count
        self._episode_count += log.finished_count
        self._rollout_seconds += time.process_time() - start_time
        return Episodes(log.get_history().returns, np.array(states), np.array(masks))
