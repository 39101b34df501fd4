"""Helpers that the mock-server and real-server tests share."""

import time

import numpy as np


def run_random_episode(env, seed, before_step=lambda step_number: None):
    """Return the rows (observation, reward) of an episode of random actions, and its outcome."""
    rng = np.random.default_rng(seed)
    rows, info = [[*env.reset(seed=seed)[0], 0]], {}
    while "outcome" not in info:
        before_step(len(rows))
        observation, reward, _, _, info = env.step(rng.integers(env.action_space.n))
        rows.append([*observation, reward])
    return np.array(rows), info["outcome"]


def wait_until(predicate):
    """Return whether `predicate` becomes true within 10 s."""
    deadline = time.monotonic() + 10
    while not predicate() and time.monotonic() < deadline:
        time.sleep(0.02)
    return predicate()
