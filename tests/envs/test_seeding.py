# ruff: noqa: NPY002
import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from coachable import Agent, transfer
from coachable.runs.evaluation import evaluate_policy


class GlobalRngEnv(gymnasium.Env):
    """Draws from every kind of generator, and ignores the seed of `reset`."""

    def __init__(self):
        self.observation_space = spaces.Dict(position=spaces.Box(0, 1, (1,)))
        self.action_space = spaces.Discrete(2)
        self.noise_space = spaces.Box(0, 1, ())
        self.offset = np.random.normal() + self.noise_space.sample()

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        observation = self.observation_space.sample()
        noise = random.random() + np.random.normal() + self.action_space.sample()
        noise += self.noise_space.sample() + self.np_random.random()
        reward = action + self.offset + noise + observation["position"]
        return observation, reward, self.time == 5, False, {}


gymnasium.register("GlobalRng-v0", GlobalRngEnv, disable_env_checker=True)


def draw_host_numbers():
    return random.random(), np.random.normal()


def test_run_depends_on_its_seed_alone():
    first, repeated, other = (
        Agent(GlobalRngEnv, seed=seed).learn(episodes=20).returns.tolist() for seed in (1, 1, 2)
    )
    assert first == repeated != other
    assert len(set(first)) == 20


def test_run_does_not_depend_on_host_draws_in_callbacks_or_between_calls():
    expected = Agent(GlobalRngEnv, seed=1).learn(steps=50).returns.tolist()
    agent = Agent(GlobalRngEnv, seed=1)
    for _ in range(25):
        agent.learn(steps=2, callback=lambda _: draw_host_numbers())
        draw_host_numbers()
    assert agent.history.returns.tolist() == expected


def test_loaded_run_continues_exactly(tmp_path):
    agent = Agent("GlobalRng-v0", seed=1)
    agent.learn(episodes=5)
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path)
    assert loaded.learn(episodes=5).returns.tolist() == agent.learn(episodes=5).returns.tolist()


@pytest.mark.parametrize("operation", ["learn", "evaluate", "transfer"])
def test_host_generators_are_not_disturbed(operation):
    def draw_around(run_operation):
        random.seed(5), np.random.seed(5)
        numbers = [draw_host_numbers()]
        run_operation(lambda _: numbers.append(draw_host_numbers()))
        return [*numbers, *(draw_host_numbers() for _ in range(10 - len(numbers)))]

    def run_operation(callback):
        agent = Agent(GlobalRngEnv, seed=0)
        match operation:
            case "learn":
                agent.learn(episodes=3, callback=callback)
            case "evaluate":
                evaluate_policy(agent.task, agent.select_actions, episodes=3)
            case "transfer":
                transfer(lambda _: 1, to=GlobalRngEnv, steps=100, rounds=1)

    assert draw_around(run_operation) == draw_around(lambda callback: None)
