import copy
import signal
import sys

import gymnasium
import numpy as np
import pytest

from coachable import Agent, CoachableError, parse_advice
from coachable.runs.interrupts import CleanInterrupt
from tests.toys import GOOD_ADVICE, WRONG_ADVICE, Countdown, Signpost

for_each_learner = pytest.mark.parametrize("learner", ["default", "svr-2005", "svr-2008"])
SIGNS = np.array([[-0.8, 0.1], [0.8, 0.1]], np.float32)


def follow_sign(observation):
    return int(observation[0] > 0)


@for_each_learner
def test_learns_without_advice(learner):
    agent = Agent(Signpost, learner=learner, seed=0)
    agent.learn(episodes=300)
    assert agent.predict(SIGNS)[0].tolist() == [0, 1]


@for_each_learner
@pytest.mark.parametrize("advice", [parse_advice(GOOD_ADVICE), follow_sign])
def test_advice_applies_from_the_first_episode(learner, advice):
    history = Agent(Signpost, advice, learner=learner, seed=0).learn(episodes=10)
    assert history.returns.mean() > 4


@for_each_learner
def test_advice_can_be_added_inside_a_batch(learner):
    agent = Agent(Signpost, learner=learner, seed=0)
    agent.learn(episodes=2)
    agent.advise(parse_advice(GOOD_ADVICE))
    assert agent.learn(episodes=3).returns.mean() > 4


@for_each_learner
def test_same_seed_gives_same_run(learner):
    first, repeated, other = (
        Agent("Signpost-v0", learner=learner, seed=seed).learn(episodes=120).returns.tolist()
        for seed in (1, 1, 2)
    )
    assert first == repeated != other


@for_each_learner
def test_loaded_agent_continues_identically(learner, tmp_path):
    agent = Agent("Signpost-v0", parse_advice(WRONG_ADVICE), learner=learner, seed=0)
    agent.learn(episodes=110)
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path)
    for instance in (agent, loaded):
        instance.learn(episodes=100)
    assert loaded.episode_log == agent.episode_log
    assert (loaded.values(SIGNS) == agent.values(SIGNS)).all()


@for_each_learner
def test_actions_respect_discrete_start(learner, tmp_path):
    advice = parse_advice("IF obs[0] > 0 THEN PREFER 0 ELSE PREFER -1")
    agent = Agent(Signpost(first_action=-1), advice, learner=learner, seed=0)
    agent.learn(episodes=100)
    agent.save(tmp_path)
    assert Agent.load(tmp_path).predict(SIGNS)[0].tolist() == [-1, 0]


@for_each_learner
def test_masked_actions_are_never_taken(learner):
    agent = Agent(Countdown, parse_advice("ALWAYS PREFER 0"), learner=learner, seed=0)
    agent.learn(episodes=110)
    assert agent.predict(4, action_mask=[0, 1])[0] == 1
    assert agent.predict([4, 3], action_mask=[[0, 1], [1, 0]])[0].tolist() == [1, 0]


@pytest.mark.parametrize("make_task", [lambda env: env, lambda env: lambda: env])
def test_shared_env_is_used_by_one_slot(make_task):
    env = Signpost()
    history = Agent(make_task(env), learner="svr-2008", seed=0).learn(episodes=30)
    assert history.steps.tolist() == [5] * 30
    assert env.steps_taken == 150


def test_external_use_of_shared_env_abandons_the_episode():
    env = Signpost()
    agent = Agent(env, seed=0)
    agent.learn(steps=3)
    env.step(0), env.step(0)
    agent.learn(steps=5)
    assert agent.episode_log.steps == [3, 5]


def test_copy_of_shared_env_is_independent():
    env = Signpost()
    agent = Agent(env, seed=0)
    agent.learn(steps=3)
    copy.deepcopy(env).step(0)
    agent.learn(steps=2)
    assert (agent.episode_log.steps, env.steps_taken) == ([5], 5)
    assert not vars(env).keys() & {"reset", "step"}


@pytest.mark.parametrize("task", [Signpost, Signpost()])
def test_active_episode_continues_in_the_next_call(task):
    agent = Agent(task, seed=0)
    assert len(agent.learn(steps=7)) == 1
    assert agent.learn(steps=3).steps.tolist() == [5]
    assert len(agent.history) == 2


def test_advice_can_be_added_and_withdrawn():
    agent = Agent(Signpost, follow_sign, seed=0)
    agent.learn(steps=10)
    agent.advise(parse_advice("ALWAYS PREFER 1"))
    agent.learn(steps=20)
    agent.withdraw(parse_advice("always  prefer 1"))
    agent.learn(steps=5)
    fired = [rule.counts[:, 0].sum() for rule in agent.rule_usage.rules.values()]
    assert fired == [35, 20]
    with pytest.raises(CoachableError, match="does not have"):
        agent.withdraw(parse_advice("ALWAYS PREFER 1"))


def test_load_requires_functions_and_envs_again(tmp_path):
    agent = Agent(Signpost(), [parse_advice("ALWAYS PREFER 1"), follow_sign], seed=0)
    agent.learn(episodes=5)
    agent.save(tmp_path)
    with pytest.raises(CoachableError, match="follow_sign"):
        Agent.load(tmp_path)
    without_task = Agent.load(tmp_path, advice=follow_sign)
    assert (without_task.values(SIGNS) == agent.values(SIGNS)).all()
    with pytest.raises(CoachableError, match="task="):
        without_task.learn(episodes=1)
    assert len(Agent.load(tmp_path, Signpost, follow_sign).learn(episodes=2)) == 2
    with pytest.raises(CoachableError, match="other features or actions"):
        Agent.load(tmp_path, "CartPole-v1", follow_sign)


def test_load_never_imports_a_module(tmp_path, monkeypatch):
    (tmp_path / "users_module.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    Agent("users_module:Signpost-v0", seed=0).save(tmp_path / "run")
    del sys.modules["users_module"]
    with pytest.raises(CoachableError, match="--task"):
        Agent.load(tmp_path / "run").learn(episodes=1)
    assert "users_module" not in sys.modules


def test_save_overwrites_only_its_own_run_by_default(tmp_path):
    agent = Agent(Signpost, seed=0)
    agent.save(tmp_path)
    agent.save(tmp_path)
    with pytest.raises(CoachableError, match="already holds a run"):
        Agent(Signpost, seed=1).save(tmp_path)
    Agent(Signpost, seed=2).save(tmp_path, overwrite=True)
    assert Agent.load(tmp_path).seed == 2


def test_save_does_not_overwrite_a_newer_run(tmp_path):
    Agent("Signpost-v0", seed=0).save(tmp_path)
    stale, newer = Agent.load(tmp_path), Agent.load(tmp_path)
    newer.learn(episodes=2)
    newer.save(tmp_path)
    with pytest.raises(CoachableError, match="already holds a run"):
        stale.save(tmp_path)


def test_tuple_batch_can_be_rows_or_columns():
    agent = Agent("Blackjack-v1", parse_advice("IF playerSum > 16 THEN PREFER 0 ELSE PREFER 1"))
    observations = [(20, 5, 0), (8, 10, 0), (21, 3, 1)]
    for batch in (observations, np.array(observations), tuple(np.array(observations).T)):
        assert agent.predict(batch)[0].tolist() == [0, 1, 0]
    assert agent.predict([8, 10, 0])[0] == 1


def test_load_accepts_renamed_features_and_rejects_other_spaces(tmp_path):
    (tmp_path / "names.toml").write_text('features = ["a", "b", "c", "d"]')
    Agent("CartPole-v1", schema=tmp_path / "names.toml").save(tmp_path / "pole")
    assert Agent.load(tmp_path / "pole", "CartPole-v1").schema.features[0] == "a"
    Agent("FrozenLake-v1").save(tmp_path / "lake")
    with pytest.raises(CoachableError, match="other features or actions"):
        Agent.load(tmp_path / "lake", "FrozenLake8x8-v1")


def test_sigint_is_deferred_to_the_end_of_the_episode(request):
    # A shell starts a background job with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    class InterruptingWrapper(gymnasium.Wrapper):
        def step(self, action):
            if self.unwrapped.steps_taken == 12:
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    agent = Agent(InterruptingWrapper(Signpost()), seed=0)
    with pytest.raises(CleanInterrupt):
        agent.learn(episodes=100)
    assert agent.episode_log.steps == [5, 5, 5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Agent("CartPol-v1"), "did you mean 'CartPole-v1'"),
        (lambda: Agent("Pendulum-v1", learner="svr-2008"), "DiscretizeAction"),
        (lambda: Agent(Signpost, learner="svr2008"), "did you mean 'svr-2008'"),
        (lambda: Agent(Signpost, learner="svr-2008", settings={"solvr": 1}), "mean 'solver'"),
        (lambda: Agent(Signpost, GOOD_ADVICE), "parse_advice"),
        (lambda: Agent(Signpost, "missing.advice"), "cannot read missing.advice"),
        (lambda: Agent(Signpost, lambda observation: 7).learn(steps=1), "returned 7"),
        (lambda: Agent(Signpost).learn(), "requires episodes or steps"),
        (lambda: Agent(Signpost).learn(steps=-1), "non-negative integer"),
        (lambda: Agent(Signpost).predict([1, 2, 3]), "does not fit"),
        (lambda: Agent(Signpost).predict([1, np.nan]), r"obs\[1\], got nan"),
        (lambda: Agent(Countdown).predict(99), "outside its space"),
        (lambda: Agent(Signpost, start_from=Agent(Signpost)), "transfer"),
    ],
)
def test_invalid_arguments_raise_clear_errors(call, message):
    with pytest.raises(CoachableError, match=message):
        call()


@pytest.mark.parametrize("result", [True, np.True_])
def test_callback_stops_training_with_python_or_numpy_true(result):
    history = Agent("CartPole-v1", seed=0).learn(episodes=5, callback=lambda _: result)
    assert len(history.returns) <= 1
