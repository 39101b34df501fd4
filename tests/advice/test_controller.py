"""The controller alone, on policies whose returns the test sets."""

import numpy as np
import pytest

from coachable.advice.controller import AdviceController
from tests.advice.batches import build_batch


class Simulation:
    """Plays episodes whose only reward is at the last step. A checkpoint keeps its mean return."""

    def __init__(self, seed=0, noise=1.0, has_advice=True):
        self.controller = AdviceController(has_checkpoints=True, optimism_steps=1000)
        self.controller.reset_evidence(has_advice=has_advice)
        self.rng, self.noise = np.random.default_rng(seed), noise
        self.checkpoint_means, self.roles, self.episode = {}, [], 0

    def play(self, episode_count, advice, agent):
        for _ in range(episode_count):
            controller = self.controller
            for step in controller.checkpoints.steps:
                self.checkpoint_means.setdefault(step, agent)
            mean = advice + controller.override_rate * (agent - advice)
            if controller.role == "advice":
                mean = advice
            elif controller.role != "explorer":
                mean = self.checkpoint_means[getattr(controller.checkpoints, controller.role).step]
            self.roles.append(controller.role)
            self.add_steps([0] * 49 + [self.rng.normal(mean, self.noise)], is_done=True)

    def add_steps(self, rewards, states=None, is_done=False):
        count = len(rewards)
        states = self.rng.random((count, 1)) if states is None else np.array(states, float)[:, None]
        terminated = (np.arange(count) == count - 1) & is_done
        episodes = np.full(count, self.episode)
        self.controller.update(
            build_batch(
                np.array(rewards, float), episodes=episodes, states=states, terminated=terminated
            )
        )
        self.episode += is_done

    @property
    def deployed_mean(self):
        return self.checkpoint_means[self.controller.checkpoints.incumbent.step]


@pytest.mark.parametrize("seed", range(10))
def test_worse_agent_is_never_deployed_and_seldom_overrides(seed):
    simulation = Simulation(seed)
    for _ in range(300):
        simulation.play(1, advice=20, agent=10)
        assert simulation.controller.status.in_use == "advice"
    assert simulation.controller.override_rate < 0.2


@pytest.mark.parametrize("seed", range(10))
def test_better_agent_is_deployed_after_its_own_trial(seed):
    simulation = Simulation(seed)
    simulation.play(40, advice=10, agent=15)
    in_use, advice_return, agent_return = simulation.controller.status
    assert (in_use, simulation.controller.override_rate) == ("agent", 1)
    assert advice_return.mean == pytest.approx(10, abs=2)
    assert agent_return.mean == pytest.approx(15, abs=2)
    assert simulation.roles.count("advice") <= 4


@pytest.mark.parametrize("seed", range(10))
def test_later_worse_checkpoint_is_not_deployed(seed):
    simulation = Simulation(seed, has_advice=False)
    simulation.play(100, advice=20, agent=20)
    simulation.play(400, advice=14, agent=14)
    assert 14 in simulation.checkpoint_means.values()
    assert simulation.deployed_mean == 20


def test_incumbent_is_replaced_once_the_task_makes_it_worse():
    simulation = Simulation(has_advice=False)
    simulation.play(100, advice=20, agent=20)
    simulation.checkpoint_means = dict.fromkeys(simulation.checkpoint_means, 0)
    simulation.play(400, advice=10, agent=10)
    assert simulation.deployed_mean == 10


def test_new_advice_does_not_displace_a_measured_agent():
    simulation = Simulation(has_advice=False)
    simulation.play(60, advice=20, agent=20)
    simulation.controller.reset_evidence(has_advice=True)
    for _ in range(20):
        simulation.play(1, advice=10, agent=20)
        assert simulation.controller.status.in_use == "agent"


@pytest.mark.parametrize("reward_noise", [0, 1e-4])
@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([0, 1] * 32, "explorer"),
        (np.sin(np.arange(64)) / np.arange(1, 65), "explorer"),
        (np.sin(np.arange(64)) * np.arange(1, 65), "advice"),
    ],
    ids=["loop", "damped", "growing"],
)
def test_advice_without_progress_hands_the_episode_to_the_explorer(states, expected, reward_noise):
    simulation = Simulation()
    simulation.add_steps(simulation.rng.normal(-1, reward_noise, 64), states)
    assert simulation.controller.role == expected


def test_cycle_with_positive_rewards_is_no_failure():
    simulation = Simulation()
    simulation.add_steps([0, 1] * 32, [0, 1] * 32)
    assert simulation.controller.role == "advice"


def test_endless_episode_is_measured_in_segments():
    simulation = Simulation()
    for _ in range(10):
        simulation.add_steps(np.arange(100) % 2)
    assert simulation.controller.status.advice_return.mean == 500
    assert simulation.controller.role != "advice"


def test_agent_is_deployed_when_no_return_varies():
    simulation = Simulation(noise=0)
    simulation.controller.logit = 10
    simulation.play(60, advice=1, agent=2)
    assert simulation.controller.status.in_use == "agent"


def test_agent_stays_in_use_through_consecutive_changes_of_advice():
    simulation = Simulation(has_advice=False)
    simulation.play(60, advice=20, agent=20)
    for _ in range(2):
        simulation.controller.reset_evidence(has_advice=True)
    assert simulation.controller.status.in_use == "agent"


def test_steps_from_before_new_advice_are_not_credited_to_it():
    simulation = Simulation(noise=0, has_advice=False)
    simulation.play(3, advice=20, agent=20)
    simulation.controller.reset_evidence(has_advice=True)
    simulation.add_steps([20], is_done=True)
    simulation.play(1, advice=5, agent=20)
    assert simulation.controller.status.advice_return.mean == 5


def test_segment_return_does_not_depend_on_the_batch_size():
    simulation = Simulation()
    simulation.add_steps(np.arange(2048) % 2)
    assert simulation.controller.status.advice_return.mean == 500


def test_round_waits_for_the_longest_episode_of_a_vector_environment():
    controller, states = Simulation().controller, np.arange(200.0)[:, None]
    for last_row, expected_role in ((99, "advice"), (199, "explorer")):
        terminated = np.arange(200) == last_row
        batch = build_batch(
            np.ones(200), episodes=np.arange(200) // 100, states=states, terminated=terminated
        )
        controller.update(batch, env_count=2)
        assert controller.role == expected_role
    assert controller.status.advice_return.mean == 150
