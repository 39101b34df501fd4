import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from coachable import CoachableError, export, parse_advice
from coachable.deep import DQN, PPO
from tests.exports.reference import run_onnx, sample_masks

SETTINGS = {PPO: {"n_steps": 128, "n_epochs": 1}, DQN: {"learning_starts": 100}}
RULES = "IF obs[2] > 0.02 THEN PREFER 1\nIF obs[3] > 0 THEN PREFER 1\nIF obs[0] > 0.2 THEN FORBID 1"


@pytest.mark.parametrize("is_advice_beaten", [False, True])
@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_exported_model_keeps_its_advice_and_normalization(algorithm, is_advice_beaten, tmp_path):
    env = VecNormalize(make_vec_env("CartPole-v1", seed=0), clip_obs=1000)
    model = algorithm("MlpPolicy", env, advice=parse_advice(RULES), seed=0, **SETTINGS[algorithm])
    model.learn(500).advice_state.controller.is_advice_beaten = is_advice_beaten
    states, masks = np.random.default_rng(0).normal(0, 0.2, (500, 4)), sample_masks(500, 2)
    export(model, tmp_path / "policy.onnx")
    expected, _ = model.predict(env.normalize_obs(states), deterministic=True, action_masks=masks)
    assert run_onnx(tmp_path / "policy.onnx", states, masks).tolist() == expected.tolist()


@pytest.mark.parametrize(
    "activation", [torch.nn.ELU, torch.nn.LeakyReLU, torch.nn.GELU, torch.nn.SiLU]
)
def test_model_without_advice_on_discrete_observations(activation, tmp_path):
    model = PPO(
        "MlpPolicy",
        gymnasium.make("FrozenLake-v1"),
        seed=0,
        policy_kwargs={"activation_fn": activation},
    )
    export(model, tmp_path / "policy.onnx")
    actions = run_onnx(tmp_path / "policy.onnx", np.arange(16)[:, None], np.ones((16, 4), bool))
    assert actions.tolist() == model.predict(np.arange(16), deterministic=True)[0].tolist()


def test_unknown_module_is_refused(tmp_path):
    model = PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"activation_fn": torch.nn.Mish})
    with pytest.raises(CoachableError, match="has a Mish"):
        export(model, tmp_path / "policy.onnx")
