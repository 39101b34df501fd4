import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from coachable import Agent, CoachableError, parse_advice, transfer
from coachable.envs.masks import find_mask_columns
from coachable.envs.spaces import ObservationCodec
from coachable.runs.evaluation import build_named_policy, evaluate_policy
from coachable.runs.task import Task

FORMS = ["info", "info_plural", "method", "observation", "tianshou"]
KEYS = {"observation": ("state", "action_mask"), "tianshou": ("obs", "mask")}


class MaskedEnv(gymnasium.Env):
    """Forbids one random action at each step, and reports it in one of `FORMS`."""

    def __init__(self, form):
        self.form, self.action_space = form, spaces.Discrete(3)
        self.observation_space = spaces.Box(0, 1, (1,), np.float64)
        if form in KEYS:
            subspaces = self.observation_space, spaces.MultiBinary(3)
            self.observation_space = spaces.Dict(dict(zip(KEYS[form], subspaces, strict=True)))
        if form == "method":
            self.action_masks = lambda: self.masks[self.time]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.masks = 0, np.arange(3) != self.np_random.integers(3, size=(10, 1))
        return self._observe()

    def step(self, action):
        assert self.masks[self.time, action], "took a masked action"
        self.time += 1
        observation, info = self._observe()
        return observation, float(action), False, self.time == 10, info

    def _observe(self):
        state, mask = self.np_random.random(1), self.masks[self.time % 10].astype(np.int8)
        if self.form in KEYS:
            return dict(zip(KEYS[self.form], (state, mask), strict=True)), {}
        infos = {"info": {"action_mask": mask}, "info_plural": {"action_masks": list(mask)}}
        return state, infos.get(self.form, {})


@pytest.mark.parametrize("form", FORMS)
def test_training_evaluation_and_transfer_take_no_masked_action(form):
    def make_env():
        return gymnasium.wrappers.RecordEpisodeStatistics(MaskedEnv(form))

    agent = Agent(make_env, parse_advice("ALWAYS PREFER 2"), seed=0)
    assert len(agent.learn(steps=200)) == 20
    for policy in (agent.select_actions, build_named_policy("random", agent.task, 0)):
        assert len(evaluate_policy(agent.task, policy, episodes=10).history) == 10
    assert "PREFER 2" in str(transfer(lambda _: 2, to=make_env, steps=100, rounds=1))


@pytest.mark.parametrize(
    "mask_space", [spaces.MultiBinary((1, 3)), spaces.Tuple([spaces.Discrete(2)] * 3)]
)
def test_mask_in_an_observation_may_have_another_shape(mask_space):
    codec = ObservationCodec.from_space(spaces.Dict(a=spaces.Discrete(4), action_mask=mask_space))
    assert find_mask_columns(codec, mask_size=3) == slice(1, 4)
    assert find_mask_columns(codec, mask_size=2) is None


def test_policy_of_the_environment_takes_no_masked_action():
    env = MaskedEnv("method")
    env.policies = {"last": lambda observation: 2}
    task = Task.create(env)
    evaluation = evaluate_policy(task, build_named_policy("last", task, 0), episodes=20)
    assert evaluation.history.returns.mean() == pytest.approx(15, abs=1.5)


def test_mask_method_is_ignored_outside_a_wrapper_that_changes_the_actions():
    inner = MaskedEnv("method")
    env = gymnasium.wrappers.TransformAction(
        inner, lambda rank: np.flatnonzero(inner.action_masks())[rank], spaces.Discrete(2)
    )
    assert len(Agent(env, seed=0).learn(episodes=2)) == 2


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("form", KEYS)
def test_predict_applies_the_mask_in_a_dict_observation(form, deterministic):
    agent = Agent(MaskedEnv(form), parse_advice("ALWAYS PREFER 2"), seed=0)
    state_key, mask_key = KEYS[form]
    batch = {state_key: np.zeros((50, 1)), mask_key: np.tile([1, 1, 0], (50, 1))}
    assert 2 not in agent.predict(batch, deterministic=deterministic)[0]
    assert set(agent.predict(batch, deterministic=deterministic, action_masks=[0, 1, 1])[0]) == {1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"action_mask": [0, 1, 2]}, "0s and 1s"),
        ({"action_mask": [0, -np.inf, 0]}, "0s and 1s"),
        ({"action_mask": [1, 0]}, r"shape \(3,\), got \(2,\)"),
        ({"action_mask": [1, 0, 0], "action_masks": [0, 1, 1]}, "contradict"),
    ],
)
def test_ambiguous_mask_is_rejected(arguments, message):
    with pytest.raises(CoachableError, match=message):
        Agent(MaskedEnv("info")).predict([0.5], **arguments)
