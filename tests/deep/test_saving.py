import base64
import io
import json
import zipfile
from pathlib import Path

import gymnasium
import pytest

from coachable import CoachableError, parse_advice
from coachable.deep import DQN, PPO
from coachable.storage.migrations import FORMAT_VERSION
from tests.toys import GOOD_ADVICE, Signpost

SAMPLES = Path(__file__).parents[1] / "formats" / "version-1"


def save_to_buffer(model):
    model.save(file := io.BytesIO())
    file.seek(0)
    return file


def read_attributes(file):
    with zipfile.ZipFile(file) as archive:
        return json.loads(archive.read("data"))


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_format_1_model_is_saved_again_without_coachable_classes(algorithm):
    model = algorithm.load(SAMPLES / f"drop-in-{algorithm.__name__.lower()}.zip")
    attributes = read_attributes(file := save_to_buffer(model))
    assert not attributes.keys() & {"_coaching", "weaned_updates", "borrowed_updates"}
    for value in attributes.values():
        if isinstance(value, dict) and ":serialized:" in value:
            assert b"coachable" not in base64.b64decode(value[":serialized:"])
    with zipfile.ZipFile(io.BytesIO(model._advice_archive)) as archive:
        assert json.loads(archive.read("index.json"))["format"] == FORMAT_VERSION
    assert algorithm.load(file).trust() == model.trust() != {}


def test_environment_options_need_not_be_json():
    env = gymnasium.make("Signpost-v0", nan_at=object())
    model = PPO("MlpPolicy", env, advice=parse_advice(GOOD_ADVICE))
    assert PPO.load(save_to_buffer(model)).trust() == model.trust()


def test_format_1_dqn_keeps_its_counters():
    stored = read_attributes(SAMPLES / "drop-in-dqn.zip")
    model = DQN.load(SAMPLES / "drop-in-dqn.zip")
    assert model.last_schedule_update == stored["weaned_updates"] > 0
    assert model.advised_steps == stored["advised_steps"] > 0


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda snapshot: snapshot.pop("advice"),
        lambda snapshot: snapshot.update(unknown=1),
        lambda snapshot: snapshot["counters"].pop("td_error"),
        lambda snapshot: snapshot["advice_state"]["controller"].pop("logit"),
        lambda snapshot: snapshot["advice_state"]["controller"].update(unknown=1),
    ],
)
def test_missing_or_unknown_key_is_an_error(corrupt, monkeypatch):
    model = DQN("MlpPolicy", Signpost(), buffer_size=100, advice=parse_advice(GOOD_ADVICE))
    corrupt(snapshot := model._snapshot_advice_state())
    with monkeypatch.context() as patch:
        patch.setattr(DQN, "_snapshot_advice_state", lambda _: snapshot)
        file = save_to_buffer(model)
    with pytest.raises(CoachableError, match=r"corrupt.*(missing|unknown)"):
        DQN.load(file)
