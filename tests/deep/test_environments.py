"""The drop-in classes and their environments: names, workers and time limits."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation, TransformReward
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from coachable import CoachableError, Schema, transfer
from coachable.deep import DQN, PPO
from coachable.envs.vector import call_in_env
from tests.deep.envs import MaskedEnv, build_model, reload_model
from tests.toys import Signpost

parametrize_algorithm = pytest.mark.parametrize("algorithm", [PPO, DQN])


def make_named_env(features=("sign", "noise"), actions=("left", "right")):
    env = TransformObservation(Signpost(), lambda observation: observation, None)
    env.schema = Schema(features, actions)
    return env


@parametrize_algorithm
def test_schema_of_an_observation_wrapper_is_kept(algorithm):
    env = TransformReward(make_named_env(), lambda reward: reward)
    model = build_model(algorithm, env, "IF sign > 0 THEN PREFER right ELSE PREFER left")
    assert model.predict(np.array([[-1, 0], [1, 0]]), deterministic=True)[0].tolist() == [0, 1]


def test_schema_below_an_observation_wrapper_is_dropped():
    env = TransformObservation(make_named_env(), lambda observation: observation[::-1], None)
    with pytest.raises(CoachableError, match="sign"):
        build_model(PPO, env, "IF sign > 0 THEN PREFER 1")


@pytest.mark.parametrize("advice", [None, "ALWAYS PREFER left"])
@pytest.mark.parametrize("names", [{"features": ("noise", "sign")}, {"actions": ("right", "left")}])
def test_environment_with_moved_names_is_rejected(advice, names):
    model = reload_model(build_model(PPO, make_named_env(), advice))
    with pytest.raises(CoachableError, match=r"\[0\] is '(noise|right)'"):
        reload_model(model, make_named_env(**names))
    with pytest.raises(CoachableError, match="in training"):
        model.set_env(make_named_env(**names))
    assert model.env is None
    assert reload_model(model, make_named_env()).env_names["features"] == ["sign", "noise"]


@parametrize_algorithm
def test_model_is_saved_again_without_its_vecnormalize_environment(algorithm):
    envs = VecNormalize(make_vec_env(Signpost, seed=0))
    model = build_model(algorithm, envs, "IF obs[0] > 0.5 THEN PREFER 1 ELSE PREFER 0").learn(16)
    observations = np.random.default_rng(0).normal(size=(50, 2))
    expected, actual = (
        instance.predict(observations, deterministic=True)[0]
        for instance in (model, reload_model(reload_model(model)))
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_worker_survives_unpicklable_attributes_and_errors():
    def make_env():
        spec = gymnasium.envs.registration.EnvSpec("Masked-v0", lambda: MaskedEnv("method"))
        env = TransformReward(gymnasium.make(spec), lambda reward: reward / 10)
        env.schema = Schema(["time"], ["low", "middle", "high"])
        return env

    envs = SubprocVecEnv([make_env], start_method="fork")
    try:
        with pytest.raises(CoachableError, match="ZeroDivisionError"):
            call_in_env(envs, lambda _: 1 / 0)
        model = build_model(DQN, envs, "ALWAYS PREFER high").learn(24)
        assert transfer(model, to=make_env, steps=100, rounds=1).agreement > 0.5
        assert model.learn(8).num_timesteps == 8
    finally:
        envs.close()


@parametrize_algorithm
@pytest.mark.parametrize("wrap", [lambda envs: envs, VecNormalize])
def test_truncated_step_ends_in_the_terminal_observation(algorithm, wrap):
    envs = wrap(make_vec_env(lambda: MaskedEnv("info")))
    model, batches = build_model(algorithm, envs, "ALWAYS PREFER 2"), []
    model.advice_state.update = lambda steps, *_: batches.append(steps)
    model.learn(64)
    steps = batches[0]
    assert steps.truncated.any()
    np.testing.assert_allclose(steps.next_states, steps.states + 1, atol=1e-5)


def test_lambda_keeps_its_trust_when_another_is_removed():
    wrong, correct = lambda sign: int(sign[0] < 0), lambda sign: int(sign[0] > 0)
    model = build_model(PPO, make_vec_env(Signpost, 8), [wrong, correct], batch_size=128).learn(640)
    wrong_trust, correct_trust = model.trust().values()
    assert wrong_trust < correct_trust
    loaded, replaced = reload_model(model), reload_model(model, advice=[correct])
    model.set_advice([correct])
    loaded.set_advice([correct])
    for instance in (model, loaded, replaced):
        assert instance.trust() == {"function <lambda> #2": pytest.approx(correct_trust)}
