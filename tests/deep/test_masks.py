"""`MaskedEnv` raises on a forbidden action, so training or evaluating in it is an assertion."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from coachable import CoachableError
from coachable.deep import DQN, PPO
from coachable.deep.target_masks import mask_targets
from tests.deep.envs import MASK_FORMS, MaskedEnv, build_model, reload_model

parametrize_algorithm = pytest.mark.parametrize("algorithm", [PPO, DQN])
parametrize_advice = pytest.mark.parametrize("advice", [None, "ALWAYS PREFER 2"])


def make_envs(form, count=2):
    return make_vec_env(lambda: MaskedEnv(form), count, seed=0)


@parametrize_algorithm
@parametrize_advice
@pytest.mark.parametrize("form", MASK_FORMS)
def test_training_takes_no_masked_action(algorithm, advice, form):
    model = build_model(algorithm, VecNormalize(make_envs(form)), advice).learn(64)
    assert np.isfinite(model.policy.parameters_to_vector()).all()


@parametrize_algorithm
def test_training_continues_with_the_current_mask_after_a_stop(algorithm):
    class StopCallback(BaseCallback):
        def _on_step(self):
            return False

    model = build_model(algorithm, make_envs("info", 4))
    for _ in range(8):
        model.learn(64, StopCallback(), reset_num_timesteps=False)
    assert model.num_timesteps == 32


def test_ppo_loss_uses_the_masks():
    model = build_model(PPO, make_envs("info"), learning_rate=0.0).learn(32)
    assert model.logger.name_to_value["train/approx_kl"] == pytest.approx(0, abs=1e-6)
    assert model.logger.name_to_value["train/entropy_loss"] == pytest.approx(-np.log(2), abs=0.01)


def test_ppo_masks_multidiscrete_actions():
    env = TransformAction(MaskedEnv("method"), lambda action: action[0], spaces.MultiDiscrete([3]))
    assert build_model(PPO, env).learn(32).num_timesteps == 32


@pytest.mark.parametrize(("form", "n_steps"), [*((form, 1) for form in MASK_FORMS), ("info", 2)])
def test_dqn_targets_use_the_mask_of_the_next_observation(form, n_steps):
    envs = make_envs(form)
    model = build_model(DQN, envs, n_steps=n_steps, learning_starts=100, gamma=0.0).learn(48)
    buffer = model.replay_buffer
    buffer.rewards[:24] = np.arange(48).reshape(24, 2)  # With gamma 0, it identifies the step.
    with mask_targets(buffer, model.q_net_target), torch.no_grad():
        batch = buffer.sample(200)
        is_allowed = model.q_net_target(batch.next_observations).isfinite().numpy()
    rows, env_indices = np.divmod(batch.rewards.numpy()[:, 0].astype(int), 2)
    last_rows = np.minimum(rows + n_steps - 1, rows // 3 * 3 + 2)
    expected = np.array(envs.get_attr("next_masks"))[env_indices, last_rows]
    np.testing.assert_array_equal(is_allowed, expected)


def test_dqn_does_not_bootstrap_from_a_forbidden_action():
    class FixedMaskEnv(MaskedEnv):
        def _observe(self):
            self.mask[2] = 0
            return np.zeros(1, np.float32), {}

    model = build_model(DQN, FixedMaskEnv("method"))
    model.q_net_target.q_net[-1].bias.data[2] = 1000
    assert model.learn(32).logger.name_to_value["train/loss"] < 2


@parametrize_algorithm
@parametrize_advice
@pytest.mark.parametrize("keyword", ["action_mask", "action_masks"])
def test_predict_honours_a_mask_keyword(algorithm, advice, keyword):
    model, observations = build_model(algorithm, MaskedEnv("info"), advice), np.zeros((3, 1))
    model.exploration_rate = 1.0
    for deterministic in (False, True):
        options = {"deterministic": deterministic}
        assert model.predict(observations, **options, **{keyword: np.eye(3)})[0].tolist() == [
            0,
            1,
            2,
        ]
        assert model.predict(observations, **options, **{keyword: [0, 1, 0]})[0].tolist() == [1] * 3
        assert model.predict(observations[0], **options, **{keyword: [1, 0, 0]})[0].tolist() == 0
    with pytest.raises(CoachableError, match="expected 1 or 3 action masks, got 2"):
        model.predict(observations, **{keyword: np.eye(3)[:2]})


@pytest.mark.parametrize(
    ("algorithm", "wrap"),
    [
        (PPO, lambda envs: VecNormalize(envs, clip_obs=0.3)),
        (DQN, lambda envs: VecNormalize(envs, clip_obs=0.3)),
        (PPO, lambda envs: VecFrameStack(VecNormalize(envs), 2)),
        (DQN, lambda envs: VecNormalize(VecFrameStack(envs, 2))),
    ],
)
def test_evaluation_honours_a_normalized_mask_in_the_observation(algorithm, wrap):
    envs, eval_envs = wrap(make_envs("observation")), wrap(make_envs("observation"))
    model = build_model(algorithm, envs).learn(32, EvalCallback(eval_envs, eval_freq=8, verbose=0))
    reloaded = reload_model(reload_model(model))
    assert evaluate_policy(reloaded, eval_envs, 6, return_episode_rewards=True)[1] == [3] * 6


def test_mask_beside_an_image_is_honoured():
    env, image_space = MaskedEnv("observation"), spaces.Box(0, 255, (36, 36, 1), np.uint8)
    space = spaces.Dict(image=image_space, action_mask=env.observation_space["action_mask"])
    env = TransformObservation(
        env, lambda parts: {"image": image_space.low, "action_mask": parts["action_mask"]}, space
    )
    assert build_model(PPO, env).learn(16).num_timesteps == 16


@parametrize_algorithm
def test_maskable_evaluation_passes_masks(algorithm):
    evaluation = pytest.importorskip("sb3_contrib.common.maskable.evaluation")
    model = build_model(algorithm, MaskedEnv("method"))
    assert evaluation.evaluate_policy(model, Monitor(MaskedEnv("method")), 5)[0] > 0
