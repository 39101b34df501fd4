import gymnasium
import pytest

from coachable import CoachableError
from coachable.runs.task import Task
from tests.toys import Signpost


@pytest.mark.parametrize("name", ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Blackjack-v1"])
def test_gymnasium_tasks_have_names_by_id_and_as_an_env(name):
    schema = Task.create(name).schema
    assert not schema.features[0].startswith("obs")
    assert schema.get_feature_index("obs[1]") == 1
    assert Task.create(gymnasium.make(name)).schema == schema


def test_observation_wrapper_drops_the_names():
    env = gymnasium.make("CartPole-v1")
    reversed_env = gymnasium.wrappers.TransformObservation(env, lambda obs: obs[::-1], None)
    assert Task.create(reversed_env).schema.features[0] == "obs[0]"


def test_schema_file_sets_names_and_keeps_bounds(tmp_path):
    path = tmp_path / "names.toml"
    text = 'features = ["größe", "noise"]\r\nactions = ["go(west)", "go(east)"]\r\n'
    path.write_bytes(f'\ufeff{text}[types]\r\nWay = ["west", "east"]'.encode())
    schema = Task.create(Signpost(first_action=3), path).schema
    assert schema.features == ("größe", "noise")
    assert schema.types == {"Way": ("west", "east")}
    assert (schema.high.tolist(), schema.get_action_index("4")) == ([1, 1], 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('features = ["one"]', "names 1 features, but the task has 2"),
        ('feature = ["a", "b"]', "unknown key 'feature'; did you mean 'features'"),
        ('features = ["a", "b"', r"names\.toml"),
    ],
)
def test_invalid_schema_file_raises_clear_error(tmp_path, text, message):
    (tmp_path / "names.toml").write_text(text)
    with pytest.raises(CoachableError, match=message):
        Task.create(Signpost, tmp_path / "names.toml")
