import numpy as np
import pytest
from gymnasium import spaces

from coachable import CoachableError, export, parse_advice
from coachable.deep import PPO, SAC
from tests.exports.reference import run_onnx
from tests.runs.test_vector_actions import LIMIT, MISTUNED, STATES, Ramp
from tests.toys import Valves

SETTINGS = {
    PPO: {"n_steps": 64, "batch_size": 64, "n_epochs": 2},
    SAC: {"policy_kwargs": {"net_arch": [16]}, "batch_size": 16, "train_freq": 16},
}


@pytest.mark.parametrize("algorithm", SETTINGS)
def test_advice_is_followed_then_blended_within_constraints(algorithm, tmp_path):
    advice = parse_advice(f"{LIMIT}\n{MISTUNED}")
    model = algorithm("MlpPolicy", env := Valves(), advice=advice, seed=0, **SETTINGS[algorithm])
    model.learn(448)
    states, actions = np.array(env.states), np.array(env.actions)
    is_advised = np.isclose(actions[:, 1], 1.5 + 0.2 * states[:, 1])
    assert is_advised[:100].all()
    assert not is_advised[100:200].any()
    assert actions[states[:, 0] > 0, 0].max() <= 0.7
    if algorithm is SAC:
        np.testing.assert_allclose(
            2 + 2 * model.replay_buffer.actions[:448, 0, 1], actions[:, 1], atol=1e-5
        )
    model.advice_state.controller.is_advice_beaten = True
    model.save(tmp_path / "model")
    export(loaded := algorithm.load(tmp_path / "model"), tmp_path / "policy.onnx")
    expected = model.predict(STATES, deterministic=True)[0]
    assert not np.allclose(expected[:, 1], 1.5 + 0.2 * STATES[:, 1])
    assert expected[STATES[:, 0] > 0, 0].max() <= 0.7
    np.testing.assert_array_equal(loaded.predict(STATES, deterministic=True)[0], expected)
    np.testing.assert_allclose(run_onnx(tmp_path / "policy.onnx", STATES), expected, atol=1e-5)


def test_object_is_reset_for_each_episode():
    PPO("MlpPolicy", env := Valves(), advice=Ramp(), seed=0, **SETTINGS[PPO]).learn(64)
    assert [action[0] for action in env.actions[:40]] == [step / 8 for step in range(1, 21)] * 2


def test_advice_on_categories_names_the_default_learner():
    with pytest.raises(CoachableError, match=r"coachable\.Agent"):
        PPO("MlpPolicy", Valves(spaces.MultiDiscrete([5, 5])), advice=parse_advice(MISTUNED))
