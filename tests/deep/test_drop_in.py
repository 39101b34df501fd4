from random import Random

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from coachable import CoachableError, parse_advice, transfer
from coachable.deep import DQN, PPO
from coachable.deep.dqn import MAX_BLENDED_UPDATES
from tests.toys import GOOD_ADVICE, WRONG_ADVICE, Signpost

FAST_SETTINGS = {
    PPO: {"n_steps": 32, "batch_size": 32, "n_epochs": 1},
    DQN: {"learning_starts": 50, "train_freq": 16, "buffer_size": 5000},
}
parametrize_algorithm = pytest.mark.parametrize("algorithm", [PPO, DQN])
OBSERVATIONS = np.array([[-0.9, 0], [-0.1, 0.5], [0.1, -0.5], [0.9, 0]], np.float32)


def build_model(algorithm, env, advice, policy="MlpPolicy", **settings):
    advice = parse_advice(advice) if isinstance(advice, str) else advice
    return algorithm(policy, env, advice=advice, seed=0, **FAST_SETTINGS[algorithm] | settings)


class NoisyConstantReward(gymnasium.Env):
    """Never terminates. The reward is about 1 per step."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.np_random.uniform(0.7, 1.3), False, False, {}


def make_offset_env():
    """Offset the observations by 100, so that a rule works only on raw observations."""
    box = spaces.Box(99, 101, (2,), np.float32)
    return TransformObservation(Signpost(), lambda sign: sign + 100, box)


def make_image_env():
    box = spaces.Box(0, 255, (6, 6, 3), np.uint8)
    return TransformObservation(Signpost(), lambda _: box.low, box)


def compute_recent_return(model):
    return np.mean([episode["r"] for episode in model.ep_info_buffer][-30:])


@parametrize_algorithm
def test_without_advice_weights_match_the_base_class(algorithm):
    weights = [
        cls("MlpPolicy", "CartPole-v1", seed=3, **FAST_SETTINGS[algorithm])
        .learn(200)
        .policy.parameters_to_vector()
        for cls in (algorithm, getattr(stable_baselines3, algorithm.__name__))
    ]
    np.testing.assert_array_equal(*weights)


@parametrize_algorithm
def test_advised_training_is_reproducible(algorithm):
    first, second = (
        build_model(algorithm, Signpost(), WRONG_ADVICE).learn(200).policy.parameters_to_vector()
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)


@parametrize_algorithm
def test_correct_rule_is_trusted_and_wrong_rule_is_dropped(algorithm):
    advice = "IF obs[0] > 0 THEN PREFER 1\nIF obs[0] < 0 THEN PREFER 1"
    model = build_model(algorithm, make_vec_env(Signpost, 4), advice).learn(3000)
    good, bad = model.trust().values()
    assert good > 0.9
    assert bad < 0.1
    assert model.predict(OBSERVATIONS, deterministic=True)[0].tolist() == [0, 0, 1, 1]


@parametrize_algorithm
def test_wrong_threshold_is_corrected_with_a_frozen_network(algorithm):
    advice = "IF obs[0] > 0.5 THEN PREFER 1 ELSE PREFER 0"
    model = build_model(algorithm, make_vec_env(Signpost, 4), advice, learning_rate=0.0)
    observations = np.array([[-0.5, 0], [0.4, 0], [0.9, 0]], np.float32)
    assert model.predict(observations, deterministic=True)[0].tolist() == [0, 0, 1]
    logits = model.learn(3000).advice_state.compute_logits(observations.astype(float), None)
    assert logits.argmax(axis=1).tolist() == [0, 1, 1]


def test_ppo_blends_advantages_only_early_in_training():
    def collect_rollout(advice, updates):
        env = VecNormalize(make_vec_env(Signpost, 3), norm_obs=False)
        model = build_model(PPO, env, advice, n_steps=128, gae_lambda=0.0, learning_rate=0.0)
        model.update_count = updates
        model.train = lambda: None
        model.advice_state.controller.round.role = "explorer"
        return model.learn(384).rollout_buffer

    early, late = (collect_rollout(GOOD_ADVICE, updates) for updates in (0, 10**7))
    np.testing.assert_array_equal(early.returns, late.returns)
    np.testing.assert_allclose(late.advantages, late.returns - late.values, atol=1e-5)
    assert not np.allclose(early.advantages, late.advantages, atol=0.01)
    is_correct = early.actions[..., 0] == (early.observations[..., 0] > 0)
    assert early.advantages[is_correct].mean() > 0 > early.advantages[~is_correct].mean()


@pytest.mark.parametrize("normalize", [False, True])
def test_dqn_blends_targets_only_early_in_training(normalize):
    def compute_value(blended_updates):
        env = make_vec_env(lambda: TimeLimit(NoisyConstantReward(), 20))
        env = VecNormalize(env, gamma=0.0) if normalize else env
        # The target network is never updated, so without blending the value stays near one reward.
        model = build_model(
            DQN, env, "ALWAYS PREFER 1", gamma=0.9, train_freq=2, learning_rate=0.01
        )
        model.blended_updates = blended_updates
        model.learn(600)
        return model.compute_q_values(torch.zeros(1, 1)).max() * model._reward_scale

    assert compute_value(0) == pytest.approx(1 / (1 - 0.9), rel=0.2)
    assert compute_value(MAX_BLENDED_UPDATES) < 2


def test_dqn_returns_to_the_advice_when_returns_fall():
    settings = {"learning_rate": 0.0, "target_update_interval": 16, "exploration_fraction": 0.0}
    model = build_model(DQN, Signpost(), GOOD_ADVICE, **settings)
    model.q_net.q_net[-1].bias.data[0] += 1
    model.learn(5000)
    assert model.advice_state.controller.is_advice_in_use
    # The frozen network always prefers action 0, which earns 2.5 without the advice.
    assert np.mean([episode["r"] for episode in model.ep_info_buffer]) > 3


@pytest.mark.parametrize("settings", [{"learning_starts": 10_000}, {"tau": 0.0}])
def test_dqn_advice_weight_does_not_decay_without_target_updates(settings):
    model = build_model(DQN, Signpost(), GOOD_ADVICE, target_update_interval=16, **settings).learn(
        400
    )
    assert model.advice_state.controller.rewards.step_count > 300
    assert model.advice_state.target_update_count == 0


def test_dqn_updates_trust_across_short_learn_calls():
    model = build_model(DQN, Signpost(), WRONG_ADVICE)
    for _ in range(25):
        model.learn(48, reset_num_timesteps=False)
    assert max(model.trust().values()) < 0.5


def test_loaded_dqn_stops_blending_and_resets_the_weight_for_new_advice(tmp_path):
    model = build_model(DQN, Signpost(), GOOD_ADVICE, target_update_interval=16).learn(400)
    model.save(tmp_path / "model")
    same, new = (
        DQN.load(tmp_path / "model", advice=parse_advice(text))
        for text in (GOOD_ADVICE, WRONG_ADVICE)
    )
    assert (
        same.advice_state.target_update_count
        == model.advice_state.target_update_count
        > new.advice_state.target_update_count
        == 0
    )
    assert 0 < model.blended_updates < same.blended_updates == MAX_BLENDED_UPDATES


@parametrize_algorithm
def test_first_round_measures_the_advice_alone(algorithm):
    model = build_model(algorithm, make_vec_env(Signpost, 2), GOOD_ADVICE).learn(300)
    in_use, advice_return, _ = model.advice_state.controller.status
    assert (in_use, advice_return.mean) == ("advice", 5)


@parametrize_algorithm
def test_optimal_advice_does_not_collapse_under_destructive_updates(algorithm):
    advice = (
        "IF obs[2] + 0.5 * obs[3] + 0.02 * obs[0] + 0.1 * obs[1] > 0 THEN PREFER 1 ELSE PREFER 0"
    )
    model = build_model(algorithm, make_vec_env("CartPole-v1"), advice, learning_rate=0.5)
    assert [episode["r"] for episode in model.learn(1600).ep_info_buffer] == [500] * 3


@pytest.mark.parametrize("task", ["FrozenLake-v1", "Taxi-v4"])
def test_dqn_blends_targets_for_discrete_observations(task):
    rng = Random(0)
    env = make_vec_env(task, wrapper_class=lambda env: TransformReward(env, lambda _: rng.random()))
    model = build_model(DQN, env, "ALWAYS PREFER 1").learn(200)
    assert model.blended_updates > 0


def test_ppo_trains_on_policy():
    model = build_model(PPO, make_vec_env(Signpost, 3), GOOD_ADVICE, learning_rate=0.0).learn(192)
    assert compute_recent_return(model) > 4
    assert model.logger.name_to_value["train/approx_kl"] == pytest.approx(0, abs=1e-6)


@parametrize_algorithm
def test_rules_see_raw_observations_in_training_and_after_loading(algorithm, tmp_path):
    env = VecNormalize(make_vec_env(make_offset_env, 2))
    model = build_model(algorithm, env, "IF obs[0] > 100 THEN PREFER 1 ELSE PREFER 0").learn(256)
    assert compute_recent_return(model) > 4
    model.save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model")
    assert loaded.trust() == model.trust()
    for instance in (model, loaded):
        actions, _ = instance.predict(env.normalize_obs(OBSERVATIONS + 100), deterministic=True)
        assert actions.tolist() == [0, 0, 1, 1]


def test_normalization_does_not_move_a_value_across_a_threshold():
    env = VecNormalize(make_vec_env("MountainCar-v0", 2, seed=0))
    model = build_model(PPO, env, "IF velocity == 0 THEN PREFER 0 ELSE PREFER 2").learn(64)
    stationary = env.normalize_obs(np.array([-0.5, 0], np.float32))
    assert model.predict(stationary, deterministic=True)[0] == 0


@parametrize_algorithm
def test_loading_keeps_replaces_or_adds_advice(algorithm, tmp_path):
    path = tmp_path / "model"

    def predict_actions(model):
        return model.predict(OBSERVATIONS, deterministic=True)[0].tolist()

    build_model(algorithm, Signpost(), lambda sign: int(sign[0] > 0)).save(path)
    assert predict_actions(algorithm.load(path)) == [0, 0, 1, 1]
    assert predict_actions(algorithm.load(path, advice=parse_advice(WRONG_ADVICE))) == [1, 1, 0, 0]
    assert algorithm.load(path, advice=None).trust() == {}
    assert compute_recent_return(algorithm.load(path, Signpost()).learn(200)) > 4

    getattr(stable_baselines3, algorithm.__name__).load(path).save(path)
    getattr(stable_baselines3, algorithm.__name__)("MlpPolicy", Signpost()).save(path)
    assert predict_actions(algorithm.load(path, advice=parse_advice(GOOD_ADVICE))) == [0, 0, 1, 1]


@parametrize_algorithm
def test_callbacks_can_evaluate_save_and_change_the_advice(algorithm, tmp_path):
    class AdviceSwitcher(BaseCallback):
        def _on_step(self):
            changes = {10: WRONG_ADVICE, 70: "", 90: GOOD_ADVICE}
            if self.n_calls in changes:
                self.model.set_advice(parse_advice(changes[self.n_calls]))
            return self.n_calls < 200

    eval_callback = EvalCallback(
        make_vec_env(Signpost), eval_freq=45, best_model_save_path=tmp_path
    )
    model = build_model(algorithm, make_vec_env(Signpost, 2), None).learn(
        10_000, [AdviceSwitcher(), eval_callback]
    )
    assert model.num_timesteps == 400
    assert eval_callback.last_mean_reward == 5
    assert algorithm.load(tmp_path / "best_model").trust()


@parametrize_algorithm
def test_dict_keys_name_the_features(algorithm):
    box = spaces.Box(-1, 1, (1,), np.float32)
    env = TransformObservation(
        Signpost(),
        lambda sign: {"sign": sign[:1], "noise": sign[1:]},
        spaces.Dict(sign=box, noise=box),
    )
    advice = "IF sign > 0 THEN PREFER 1 ELSE PREFER 0"
    model = build_model(
        algorithm, VecNormalize(make_vec_env(lambda: env)), advice, "MultiInputPolicy"
    )
    assert compute_recent_return(model.learn(200)) > 4
    assert model.predict({"sign": [1.0], "noise": [-1.0]}, deterministic=True)[0] == 1


def test_advice_times_out_without_reward():
    model = build_model(
        PPO,
        make_vec_env("MountainCar-v0", 8),
        "ALWAYS PREFER push(right)",
        n_steps=100,
        batch_size=800,
    )
    assert list(model.learn(800).trust().values()) == [1]
    assert list(model.learn(6400).trust().values()) == [0]


@pytest.mark.parametrize(
    ("make_env", "advice", "message"),
    [
        (lambda: "CartPole-v1", "IF poleAngel > 0 THEN PREFER 1", "did you mean 'poleAngle'"),
        (make_image_env, GOOD_ADVICE, "FlattenObservation"),
        (lambda: "Pendulum-v1", GOOD_ADVICE, "write SET torque"),
        (lambda: Signpost(first_action=1), "ALWAYS PREFER 1", "count from 0"),
        (
            lambda: VecFrameStack(VecNormalize(make_vec_env(Signpost)), 2),
            GOOD_ADVICE,
            "last wrapper",
        ),
    ],
)
def test_invalid_setup_raises_a_specific_error(make_env, advice, message):
    with pytest.raises(CoachableError, match=message):
        build_model(PPO, make_env(), advice)


def test_model_under_vecnormalize_gives_rules_on_raw_observations():
    env = VecNormalize(make_vec_env(make_offset_env, 2))
    plain = stable_baselines3.PPO(
        "MlpPolicy", env, learning_rate=3e-3, seed=0, **FAST_SETTINGS[PPO]
    )
    rules = transfer(plain.learn(1000), to=make_offset_env, steps=500, rounds=1)
    assert rules.agreement > 0.9
    advised = build_model(PPO, make_offset_env(), rules.advice)
    assert advised.predict(OBSERVATIONS[[0, -1]] + 100, deterministic=True)[0].tolist() == [0, 1]


def test_transfer_to_another_task_collects_states_in_the_source_task():
    model = build_model(
        PPO, gymnasium.make("MountainCar-v0"), "IF velocity > 0 THEN PREFER 2 ELSE PREFER 0"
    )
    mapping = {"features": {"velocity": "obs[5]"}, "actions": {"0": "0", "2": "2"}}
    rules = transfer(model, to="Acrobot-v1", mapping=mapping, steps=300, rounds=1)
    assert "MountainCar-v0" in rules.text
    assert "torque(positive)" in rules.text
    model.env = None
    with pytest.raises(CoachableError, match="source_task="):
        transfer(model, to="Acrobot-v1", mapping=mapping)
