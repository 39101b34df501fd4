import copy
import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from coachable import Agent, Schema, parse_advice
from tests.toys import RESERVE, Battery


class Countdown(gymnasium.Env):
    """Counts down from a random start. Action 1 pays, but is masked at odd counts."""

    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    schema = Schema(["count"], ["wait", "collect"])
    step_count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = int(self.np_random.integers(2, 10))
        return np.float32([self.count]), {}

    def step(self, action):
        assert self.action_masks()[action]
        self.count, self.step_count = self.count - 1, self.step_count + 1
        info = {} if self.count else {"is_success": True}
        return np.float32([self.count]), float(action), not self.count, False, info

    def action_masks(self):
        return [True, self.count % 2 == 0]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("learner", ["default", "svr-2008"])
def test_transitions_stay_within_their_episodes(mode, learner):
    envs = SyncVectorEnv([Countdown] * 3, autoreset_mode=mode, copy=False)
    agent = Agent(envs, parse_advice("IF count > 4 THEN PREFER wait"), learner=learner, seed=0)
    history = agent.learn(steps=1500)
    assert 1500 <= agent.episode_log.total_steps == sum(env.step_count for env in envs.envs) < 1503
    assert set(history.steps) == set(range(2, 10))
    assert history.successes.all()
    if learner == "default":
        buffer = agent.snapshot()["loop"]["learner"]["replay_buffer"]
        np.testing.assert_array_equal(buffer["next_states"], buffer["states"] - 1)
        assert agent.policy_status.in_use == "agent"
        assert agent.predict(np.float32([8]))[0] == 1


def test_evaluation_matches_a_single_environment_and_obeys_constraints():
    envs, advice = SyncVectorEnv([Battery] * 3), parse_advice(f"{RESERVE}\nALWAYS PREFER sell")
    agent = Agent(envs, advice, seed=0)
    agent.learn(steps=200)
    single = Agent.restore(agent.snapshot(), Battery)
    np.testing.assert_array_equal(*(x.evaluate(5).history.returns for x in (agent, single)))
    agent.learn(steps=200)
    assert all(env.sales and not env.violations for env in envs.envs)


def test_outside_use_of_the_environments_abandons_their_episodes():
    envs = SyncVectorEnv([Battery] * 2)
    agent = Agent(envs, seed=0)
    agent.learn(steps=10)
    envs.reset(seed=1)
    assert agent.learn(steps=40).steps.tolist() == [20, 20]
    assert len(agent.episode_log.steps) == 4


def test_same_seed_gives_the_same_run_in_worker_processes_and_in_a_copy():
    factories = [functools.partial(gymnasium.make, "CartPole-v1")] * 2
    agent, workers = Agent(SyncVectorEnv(factories), seed=0), AsyncVectorEnv(factories)
    agents = copy.deepcopy(agent), agent, Agent(workers, seed=0)
    first, second, third = (other.learn(steps=300).returns.tolist() for other in agents)
    workers.close()
    assert first == second == third


def test_native_vector_environment_keeps_its_names():
    envs = gymnasium.make_vec("coachable.soccer:coachable/BreakAway-v0", 4, players=(3, 2))
    agent = Agent(envs, parse_advice("ALWAYS PREFER move(ahead)"), seed=0)
    assert len(agent.learn(episodes=20)) >= 20
