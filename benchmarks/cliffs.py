"""Look for cost cliffs inside the limits on features and actions. Linux only.

python -m benchmarks.cliffs [LEARNER] [FILTER]     # FILTER selects series by part of their name

The first case of a series shows its cost, and each later case its ratio to the case before it.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from threadpoolctl import threadpool_limits

from coachable import Agent, CoachableError, parse_advice

STEP_COUNT, EPISODE_LENGTH = 300, 3
RESOURCE_LIMITS = {resource.RLIMIT_AS: 6_000_000_000, resource.RLIMIT_CPU: 30}
MAX_RATIO_PER_WORK = 3.0
MIN_COST = 1.0  # Under 1 ms or 1 MB, no ratio counts as a cliff.
ADVICE = "IF obs[0] > 0.5 THEN PREFER 1"


class Shape(NamedTuple):
    features: int = 1
    categories: int = 0  # Of each feature, or 0 for a Box.
    actions: int = 2
    masked: bool = False

    def __str__(self):
        kind = f"of {self.categories:,}" if self.categories else "Box"
        return f"{self.features:,} {kind}, {self.actions:,} actions{', masked' * self.masked}"


SERIES = {
    "Discrete, 2 actions": [Shape(1, n) for n in (100, 10_000, 10_001, 10**6, 10**9)],
    "Discrete, 1,000 actions": [Shape(1, n, 1000) for n in (100, 10_000, 10_001, 10**6, 10**9)],
    "MultiDiscrete": [Shape(2, n, 1000) for n in (32, 33)],
    "categories": [Shape(8, n) for n in (256, 257, 2048, 2049, 10**9)],
    "categorical features": [Shape(n, 256) for n in (4, 128, 1280, 4096)],
    "Box features": [Shape(n) for n in (1, 128, 4096)],
    "actions": [Shape(4, 0, n) for n in (2, 30, 1000)],
    "table masks": [Shape(1, 10, 1000, masked) for masked in (False, True)],
    "Box masks": [Shape(4, 0, 1000, masked) for masked in (False, True)],
    "both limits": [Shape(128, 0, 30), Shape(4096, 0, 1000)],
}


class Cost(NamedTuple):
    step_milliseconds: float
    peak_megabytes: float
    checkpoint_megabytes: float


class ParityTask(gymnasium.Env):
    """Uniformly random states. An action earns 1 if it has the parity of the first feature."""

    def __init__(self, shape):
        self.shape, self.action_space = shape, spaces.Discrete(shape.actions)
        if not shape.categories:
            self.observation_space = spaces.Box(0, 1, (shape.features,), np.float64)
        elif shape.features == 1:
            self.observation_space = spaces.Discrete(shape.categories)
        else:
            self.observation_space = spaces.MultiDiscrete([shape.categories] * shape.features)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._sample_state()

    def step(self, action):
        self.time += 1
        reward = float(action % 2 == round(self.state[0]) % 2)
        observation, info = self._sample_state()
        return observation, reward, self.time == EPISODE_LENGTH, False, info

    def _sample_state(self):
        shape, rng, info = self.shape, self.np_random, {}
        if shape.categories:
            self.state = rng.integers(shape.categories, size=shape.features)
        else:
            self.state = rng.random(shape.features)
        if shape.masked:
            info["action_mask"] = rng.random(shape.actions) < 0.5
        return self.state.reshape(self.observation_space.shape)[()], info


def measure_cost(learner, shape, is_advised, step_count=STEP_COUNT):
    advice, start = parse_advice(ADVICE) if is_advised else None, time.process_time()
    agent = Agent(lambda: ParityTask(shape), advice, learner=learner, seed=0)
    agent.learn(steps=step_count)
    seconds = time.process_time() - start
    with tempfile.TemporaryDirectory() as directory:
        agent.save(directory)
        size = Path(directory, "model.zip").stat().st_size
    peak_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Cost(1000 * seconds / step_count, peak_kilobytes / 1024, size / 1e6)


def apply_limits():
    for kind, limit in RESOURCE_LIMITS.items():
        resource.setrlimit(kind, (limit, limit))


def measure_in_subprocess(*arguments):
    """Fork, so that each case has its own peak memory, and starts with the kernels loaded."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), apply_limits) as executor:
        return executor.submit(measure_cost, *arguments).result()


def report_series(learner, shapes, is_advised):
    """Print a row for each shape. Return the number of cliffs."""
    previous, cliff_count = None, 0
    for shape in shapes:
        try:
            cost = measure_in_subprocess(learner, shape, is_advised)
        except (BrokenProcessPool, CoachableError, MemoryError) as error:
            print(f"  {shape!s:36}! {type(error).__name__}: {str(error)[:60]}", flush=True)
            cliff_count += 1
            continue
        row = "{:8.2f} ms{:6.0f} MB{:8.2f} MB".format(*cost)
        if previous:
            previous_shape, previous_cost = previous
            work = max(
                shape.features / previous_shape.features, shape.actions / previous_shape.actions
            )
            ratios = np.divide(cost, previous_cost)
            is_cliff = ((ratios > MAX_RATIO_PER_WORK * work) & (np.array(cost) > MIN_COST)).any()
            row += (
                "{:7.1f}×{:6.1f}×{:6.1f}×".format(*ratios)
                + f"{work:7.1f}×{' !' if is_cliff else ''}"
            )
            cliff_count += int(is_cliff)
        print(f"  {shape!s:36}{row}", flush=True)
        previous = shape, cost
    return cliff_count


def main(learner="default", name_filter=""):
    threadpool_limits(1)
    for shape in (Shape(1, 10), Shape(4), Shape(2, 1100)):
        measure_cost(learner, shape, is_advised=True)
    print(f"{'':38}{'per step':>11}{'peak':>9}{'checkpoint':>11}{'their ratios':>22}{'work':>8}")
    cliff_count = 0
    for name, shapes in SERIES.items():
        if name_filter in name:
            for is_advised in (False, True):
                print(f"{name}, {'with' if is_advised else 'no'} advice", flush=True)
                cliff_count += report_series(learner, shapes, is_advised)
    return f"{cliff_count} cliffs" if cliff_count else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
