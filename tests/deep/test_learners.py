import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from coachable import Agent, CoachableError, parse_advice, transfer
from coachable.cli import main
from coachable.knowledge.base import BoundKnowledge, Knowledge
from coachable.learning.protocols import Demonstration
from coachable.runs.explanation import explain
from tests.toys import GOOD_ADVICE, WRONG_ADVICE, Countdown

FAST_SETTINGS = {
    "ppo": {"n_steps": 64, "batch_size": 64, "n_epochs": 4, "learning_rate": 0.003},
    "dqn": {"learning_starts": 64, "exploration_steps": 300, "net_arch": [32], "gamma": 0.5},
}
parametrize_learner = pytest.mark.parametrize("learner", FAST_SETTINGS)
OBSERVATIONS = np.array([[-0.9, 0], [-0.4, 0.5], [0.4, -0.5], [0.9, 0]], np.float32)


def build_agent(learner, task="Signpost-v0", advice=None, start_from=None, **settings):
    advice = advice and parse_advice(advice)
    return Agent(
        task, advice, start_from, learner, seed=0, settings=FAST_SETTINGS[learner] | settings
    )


class OptimalDemonstration(Knowledge):
    """Sixty episodes of the optimal policy for Signpost."""

    text, episodes = "", 60

    def bind(self, schema):
        return BoundKnowledge(demonstrator=self)

    def demonstrate(self, states, masks, nodes, rng):
        return Demonstration((states[:, 0] > 0).astype(int), np.full(masks.shape, np.nan), nodes)


class ConstantReward(gymnasium.Env):
    """The reward is 1000 per step until truncation. The second action is always masked."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {"action_mask": [1, 0]}

    def step(self, action):
        self.time += 1
        return 0, 1000.0, False, self.time == 3, {"action_mask": [1, 0]}


@parametrize_learner
def test_learns_without_advice(learner):
    assert build_agent(learner).learn(steps=1200).returns[-40:].mean() > 4.3


@parametrize_learner
def test_correct_advice_helps_immediately_and_wrong_advice_is_dropped(learner):
    assert build_agent(learner, advice=GOOD_ADVICE).learn(20).returns.mean() > 4.2
    agent = build_agent(learner, advice=WRONG_ADVICE)
    assert agent.learn(steps=1100).returns[-40:].mean() > 4.2
    assert [rule.verdict for rule in explain(agent, induce=False).rules] == ["dropped"] * 2


@parametrize_learner
def test_masked_actions_are_never_taken(learner):
    agent = build_agent(learner, Countdown, "ALWAYS PREFER 0")
    agent.learn(steps=200)
    assert np.isfinite(agent.values(3)).all()


def test_dqn_values_bootstrap_through_truncation_in_reward_units():
    agent = build_agent(
        "dqn", ConstantReward, n_steps=2, learning_rate=0.01, target_update_interval=32
    )
    agent.learner.model.q_net.q_net[-1].bias.data[1] = 50
    agent.learn(steps=800)
    assert agent.values(0)[0] == pytest.approx(1000 / (1 - 0.5), rel=0.05)


@parametrize_learner
def test_saved_run_resumes_exactly(learner, tmp_path):
    agent = build_agent(learner, advice=WRONG_ADVICE)
    agent.learn(45)
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path)
    assert agent.learn(45).returns.tolist() == loaded.learn(45).returns.tolist()
    np.testing.assert_array_equal(agent.values(OBSERVATIONS), loaded.values(OBSERVATIONS))


@parametrize_learner
def test_global_generator_states_are_unchanged(learner):
    def get_generator_states():
        return str(np.random.get_bit_generator().state), torch.get_rng_state().tolist()

    before = get_generator_states()
    build_agent(learner).learn(steps=130)
    assert get_generator_states() == before


@parametrize_learner
def test_demonstration_is_cloned(learner):
    returns = (
        build_agent(learner, start_from=OptimalDemonstration(), learning_rate=1e-9)
        .learn(100)
        .returns
    )
    assert returns[:60].min() == 5
    assert returns[65:].mean() > 4


def test_dqn_blends_targets_but_keeps_the_advice_weight_during_a_demonstration():
    agent = build_agent("dqn", start_from=OptimalDemonstration())
    agent.learn(OptimalDemonstration.episodes)
    model = agent.learner.model
    assert 0 < model.blended_updates <= model.update_count
    assert model.advice_state.target_update_count == 0
    agent.learn(steps=200)
    assert model.advice_state.target_update_count > 0


@parametrize_learner
def test_trained_agent_is_a_transfer_source(learner):
    source = build_agent(learner, advice=GOOD_ADVICE)
    source.learn(steps=400)
    mapping = {"features": {"obs[0]": "obs[0]"}, "actions": {"0": "0", "1": "1"}}
    model, values = (
        transfer(source, "Signpost-v0", method, mapping) for method in ("model", "value")
    )
    assert build_agent("ppo", start_from=model).learn(20).returns.mean() > 4
    assert build_agent("dqn", start_from=values).learn(20).returns.mean() > 4
    with pytest.raises(CoachableError, match="ppo has no action values"):
        build_agent("ppo", start_from=values)


@pytest.mark.parametrize("key", ["network", "optimizer"])
def test_arrays_of_the_wrong_shape_are_rejected(key):
    agent = build_agent("ppo")
    agent.learn(steps=64)
    snapshot = agent.snapshot()
    stored = snapshot["loop"]["learner"][key]
    arrays = stored if key == "network" else stored[0]
    arrays[list(arrays)[-1]] = np.zeros(7, np.float32)
    with pytest.raises(CoachableError, match="corrupt"):
        Agent.restore(snapshot)


@parametrize_learner
def test_train_resume_and_evaluate_commands_succeed(learner, tmp_path):
    run_directory = str(tmp_path / "run")
    for command in (
        f"train CartPole-v1 --learner {learner} --steps 300 --out {run_directory}",
        f"train CartPole-v1 --resume --steps 600 --out {run_directory}",
        f"evaluate CartPole-v1 --run {run_directory} --episodes 2",
    ):
        with pytest.raises(SystemExit) as exit_info:
            main(command.split())
        assert exit_info.value.code == 0
    rows = (tmp_path / "run" / "episodes.csv").read_text().splitlines()[1:]
    assert sum(int(row.split(",")[1]) for row in rows) == 600
