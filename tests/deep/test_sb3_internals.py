"""The private Stable-Baselines3 names in use exist, and only `sb3_internals` uses them."""

import inspect
import re
from pathlib import Path

import pytest
import stable_baselines3
from stable_baselines3.common.buffers import RolloutBuffer

from coachable.deep import sb3_internals

PRIVATE_NAME = re.compile(r"\b_[a-z]\w*")
ATTRIBUTES = ["_n_updates", "_last_obs", "_last_original_obs", "_n_calls"]
METHOD_PARAMETERS = {
    "_setup_model": "",
    "_excluded_save_params": "",
    "_on_step": "",
    "_wrap_env": "env verbose monitor_wrapper",
    "_setup_learn": "total_timesteps callback reset_num_timesteps tb_log_name progress_bar",
    "_sample_action": "learning_starts action_noise n_envs",
    "_store_transition": "replay_buffer buffer_action new_obs reward dones infos",
}


@pytest.fixture(scope="module")
def models():
    return [
        cls("MlpPolicy", "CartPole-v1") for cls in (stable_baselines3.DQN, stable_baselines3.PPO)
    ]


def get_parameter_names(function):
    return list(inspect.signature(function).parameters)


def test_private_attributes_exist(models):
    assert set(ATTRIBUTES) <= vars(models[0]).keys()


@pytest.mark.parametrize("name", METHOD_PARAMETERS)
def test_private_methods_keep_their_signatures(models, name):
    assert get_parameter_names(getattr(models[0], name)) == METHOD_PARAMETERS[name].split()


def test_constructors_and_load_use_the_setup_keyword(models):
    for model in models:
        assert sb3_internals.SETUP_KEYWORD in get_parameter_names(type(model))
        assert f"{sb3_internals.SETUP_KEYWORD}=False" in inspect.getsource(model.load)


def test_every_minibatch_is_observed(models):
    buffer, sizes = RolloutBuffer(6, models[1].observation_space, models[1].action_space), []
    buffer.full = True
    with sb3_internals.observe_minibatches(buffer, lambda rows: sizes.append(len(rows))):
        list(buffer.get(4))
    list(buffer.get(4))
    assert sizes == [4, 2]


def test_only_sb3_internals_uses_private_names_and_all_are_tested(models):
    private_names = {name for item in (*models, RolloutBuffer) for name in dir(item)}
    private_names.add(sb3_internals.SETUP_KEYWORD)
    internals_path = Path(sb3_internals.__file__)
    used_names = {
        path: names
        for path in internals_path.parent.rglob("*.py")
        if (names := private_names.intersection(PRIVATE_NAME.findall(path.read_text())))
    }
    expected = {*ATTRIBUTES, *METHOD_PARAMETERS, sb3_internals.SETUP_KEYWORD, "_get_samples"}
    assert used_names == {internals_path: expected}
