import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from coachable import Agent, parse_advice, transfer
from coachable.deep import DQN, PPO
from coachable.errors import CoachableError
from tests.toys import RESERVE, Battery

CHARGES = np.arange(10, dtype=np.float32)[:, None]
SETTINGS = {PPO: {"n_steps": 64, "n_epochs": 1}, DQN: {"learning_starts": 50, "buffer_size": 999}}


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
def test_learner_never_takes_a_forbidden_action(learner):
    advice = parse_advice(f"{RESERVE}\nALWAYS SET action = 2")
    Agent(env := Battery(), advice, learner=learner, seed=0).learn(steps=1200)
    assert env.violations == 0 < env.sales


@pytest.mark.parametrize("text", [RESERVE, f"{RESERVE}\nALWAYS PREFER sell"])
@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_drop_in_class_never_takes_a_forbidden_action(algorithm, text, tmp_path):
    envs = [Battery(), Battery()]
    normalizer = VecNormalize(DummyVecEnv([lambda env=env: env for env in envs]))
    model = algorithm(
        "MlpPolicy", normalizer, advice=parse_advice(text), seed=0, **SETTINGS[algorithm]
    )
    model.learn(300)
    # A rollout that a callback stops leaves the model's last observation stale.
    for _ in range(60):
        model.learn(10, callback=lambda *_: False, reset_num_timesteps=False)
    assert all(env.violations == 0 < env.sales for env in envs)
    model.save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model")
    assert 2 not in loaded.predict(normalizer.normalize_obs(CHARGES[:3].repeat(30, 0)))[0]
    with pytest.raises(CoachableError, match="no action in the state charge = 0"):
        loaded.predict(normalizer.normalize_obs(CHARGES[0]), action_masks=[0, 0, 1])


def test_clipped_observation_may_hide_a_forbidden_state():
    normalizer = VecNormalize(DummyVecEnv([Battery]), clip_obs=0.5)
    normalizer.obs_rms.mean[:] = 6
    advice = parse_advice("IF 1 < charge < 3 THEN FORBID sell\nALWAYS PREFER sell")
    model = PPO("MlpPolicy", normalizer, advice=advice)
    actions, _ = model.predict(normalizer.normalize_obs(CHARGES[[2, 6]]), deterministic=True)
    assert actions[0] != 2 == actions[1]


@pytest.mark.parametrize("is_tabular", [False, True])
def test_later_constraint_restricts_the_targets_of_stored_steps(is_tabular):
    model = DQN("MlpPolicy", Battery(is_tabular=is_tabular), seed=0, **SETTINGS[DQN]).learn(100)
    model.set_advice(parse_advice(RESERVE))
    buffer = model.replay_buffer
    forbidden = np.unpackbits(buffer.next_forbidden_actions[:100, 0], axis=1)[:, 2]
    assert forbidden.tolist() == (buffer.next_observations[:100].ravel() <= 2).tolist()
    assert forbidden.any()


def test_distilled_rules_keep_the_constraints():
    model = PPO("MlpPolicy", Battery(), advice=parse_advice(f"{RESERVE}\nALWAYS PREFER sell"))
    assert RESERVE in transfer(model, Battery, steps=200, rounds=1).text
