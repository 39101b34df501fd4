import datetime
import json
from pathlib import Path

import pytest

from coachable import CoachableError
from coachable.cli.options import parse_key_values
from tests.toys import Signpost


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": [1, null], "b": true}', {"a": [1, None], "b": True}),
        ("{a = 1}", {"a": 1}),
        ("{1: 'a'}", {1: "a"}),
        ("(3, 2)", (3, 2)),
        ("None", None),
        ("null", None),
        ("FALSE", False),
        ("2020-01-02", datetime.date(2020, 1, 2)),
        ("8x8", "8x8"),
        ('"[draft]"', "[draft]"),
        (r"data\prices.csv", r"data\prices.csv"),
    ],
)
def test_value_is_parsed_as_toml_json_or_python(text, expected):
    assert repr(parse_key_values([f"key={text}"])) == repr({"key": expected})


@pytest.mark.parametrize("text", ["[SF,FG]", "{a:1}", "(1, 2", "(exit())"])
def test_unreadable_container_is_not_taken_as_text(text):
    with pytest.raises(CoachableError, match="key: expected JSON"):
        parse_key_values([f"key={text}"])


def test_unregistered_class_takes_options_and_is_closed(coachable, monkeypatch):
    closed_envs = []
    monkeypatch.setattr(Signpost, "close", lambda env: closed_envs.append(env))
    Path("local_env.py").write_text("from tests.toys import Signpost as Sign")
    assert coachable("train local_env:Sign --option length=7 --episodes 2 --out run").status == 0
    for option, expected_steps in [("", 7), ("--option max_episode_steps=3", 3)]:
        result = coachable(f"evaluate local_env:Sign --run run --json {option}")
        assert json.loads(result.out)["mean_steps"] == expected_steps
    assert len(closed_envs) == 3
