import ast
import runpy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings

from coachable import Agent, CoachableError, Schema, export, parse_advice
from coachable.rules.syntax import Advice
from tests.exports.reference import run_onnx, sample_masks
from tests.rules import strategies
from tests.rules.strategies import SCHEMA, STATES
from tests.toys import GOOD_ADVICE, Signpost

MASKS = sample_masks(len(STATES), 4)


def make_env(schema=SCHEMA, space=None):
    env = gymnasium.Env()
    env.observation_space = space or spaces.Box(-2, 2, (len(schema.features),))
    env.action_space, env.schema = spaces.Discrete(len(schema.actions)), schema
    return env


def export_function(advice, env, directory):
    export(advice, directory / "policy.py", env)
    return runpy.run_path(str(directory / "policy.py"))["predict"]


def assert_exports_match_an_untrained_agent(advice, directory, states=STATES):
    expected = Agent(make_env(), advice).predict(states, action_mask=MASKS)[0].tolist()
    assert (
        list(map(export_function(advice, make_env(), directory), states, MASKS, strict=True))
        == expected
    )
    export(advice, directory / "policy.onnx", make_env())
    assert run_onnx(directory / "policy.onnx", states, MASKS).tolist() == expected


@settings(max_examples=25)
@given(strategies.STATEMENTS, strategies.STATEMENTS)
def test_random_rules_choose_as_predict_does(tmp_path_factory, first, second):
    assert_exports_match_an_untrained_agent(Advice((first, second)), tmp_path_factory.mktemp("out"))


@pytest.mark.parametrize(
    "text",
    [
        "ALWAYS PREFER pass(Mate) MINIMIZING far(Mate) / x\n"
        "IF y > 0 THEN FORBID pass(m1) AND PREFER run",
        "ALWAYS SET action = x % y + round(x / 4 + 1) - floor(y / 2) + x % 1.5",
        "ALWAYS SET action = atan2(x, y) + log(x) * 0 + 1.1",
        "ALWAYS SET action = atan2(x, y) / 2 + 1.4",
        "ALWAYS SET action = x ^ (y / 2) + sqrt(x + 1) - exp(400 * far(m1)) + sin(1 / y) + cos(x)",
        "ALWAYS SET action = if(x IN (0, 2), mean(near(Foe) FOR Foe WHERE near(Foe) > y), abs(y))",
        "IF x > 0 THEN PREFER run BY 2\nIF y > 0 THEN PREFER hold BY 1 ELSE Q(run) <= 0",
        "ALWAYS FORBID action > max(near(Foe) FOR Foe) + 2\nALWAYS PREFER pass(m2)",
    ],
)
def test_every_operation_is_exported(text, tmp_path):
    assert_exports_match_an_untrained_agent(parse_advice(text), tmp_path)


@pytest.mark.parametrize("operator", strategies.COMPARATORS)
def test_float32_equals_the_threshold_that_it_prints_as(operator, tmp_path):
    advice = parse_advice(
        f"IF x {operator} 0.1 THEN PREFER run\nIF y {operator} 0.7 THEN AVOID hold"
    )
    assert_exports_match_an_untrained_agent(
        advice, tmp_path, np.float32(STATES * [0.1, 0.7, *[0] * 10])
    )


def test_names_stay_text_in_the_source(tmp_path):
    names = ['"""\nraise SystemExit #', "math", "if", "2", "ﬁ", "fi", "features"]
    schema = Schema(names, ["{rules}\rraise SystemExit", "b"])
    total = " + ".join(f"obs[{index}]" for index in range(len(names)))
    predict = export_function(
        parse_advice(f"IF {total} == 28 THEN PREFER 1 ELSE PREFER 0"), make_env(schema), tmp_path
    )
    assert (predict(list(range(1, 8))), predict([0] * 7)) == (1, 0)
    tree = ast.parse((tmp_path / "policy.py").read_text("utf-8"))
    assert [node.names[0].name for node in ast.walk(tree) if isinstance(node, ast.Import)] == [
        "math"
    ]


def test_dict_observation_with_a_mask_and_no_action_left(tmp_path):
    space = spaces.Dict(action_mask=spaces.MultiBinary(2), level=spaces.Discrete(3))
    env, advice = (
        make_env(Schema(["m0", "m1", "level"], ["a", "b"]), space),
        parse_advice("IF level == 2 THEN FORBID b"),
    )
    predict = export_function(advice, env, tmp_path)
    assert predict({"level": 1, "action_mask": [0, 1]}) == 1
    with pytest.raises(ValueError, match="no action"):
        predict({"level": 2, "action_mask": [0, 1]})
    export(advice, tmp_path / "policy.onnx", env)
    assert run_onnx(
        tmp_path / "policy.onnx", [[0, 1, 1], [0, 1, 2]], np.ones((2, 2), bool)
    ).tolist() == [1, -1]


def test_action_numbers_start_where_the_space_does(tmp_path):
    advice = parse_advice("IF obs[0] > 0 THEN PREFER 6 ELSE PREFER 5")
    assert export_function(advice, Signpost(first_action=5), tmp_path)([1, 0]) == 6


def test_edited_file_is_kept(tmp_path):
    (path := tmp_path / "policy.py").write_text("mine")
    with pytest.raises(CoachableError, match="overwrite"):
        export(parse_advice(GOOD_ADVICE), path, Signpost)
    assert path.read_text() == "mine"
