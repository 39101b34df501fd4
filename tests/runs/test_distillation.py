import subprocess
import sys

import numpy as np
import pytest

from coachable import Agent, CoachableError, transfer
from coachable.cli import main
from coachable.rules.guide import Guide
from coachable.runs.evaluation import build_advice_policy, evaluate_policy
from coachable.runs.task import Task

CARTPOLE = Task.create("CartPole-v1")


def balance_pole(observation):
    return int(observation @ [0.1, 0.5, 10, 2] > 0)


def write_log(path, header, select_action, feature_count=4):
    states = np.random.default_rng(0).normal(size=(400, feature_count)).round(3)
    rows = [",".join(map(str, [*state, select_action(state)])) for state in states]
    path.write_text("\n".join([header, *rows]))
    return path


def list_preferred_actions(rules, task, *states):
    """Return, for each state, the actions that some rule prefers."""
    votes = Guide(task.schema, [rules.advice]).votes(np.array(states, np.float64))
    return [np.flatnonzero((state_votes > 0).any(axis=0)).tolist() for state_votes in votes]


def run_cli(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(list(map(str, arguments)))
    return exit_info.value.code


def test_function_is_distilled_to_rules_with_similar_return():
    rules = transfer(balance_pole, to="CartPole-v1", steps=1500)
    guide = Guide(CARTPOLE.schema, [rules.advice])
    assert len(guide.rules) <= 6
    assert rules.agreement > 0.8
    assert (
        evaluate_policy(CARTPOLE, build_advice_policy(guide, 7), 5, 7).history.returns.mean() >= 450
    )
    assert Agent("CartPole-v1", start_from=rules).guide.rules == guide.rules


def test_function_of_another_task_is_translated_by_the_mapping():
    mapping = {"features": {"velocity": "-obs[5]"}, "actions": {"0": "2", "2": "0"}}
    rules = transfer(
        lambda state: 2 * (state[1] > 0),
        to="Acrobot-v1",
        mapping=mapping,
        source_task="MountainCar-v0",
        steps=500,
    )
    assert list_preferred_actions(
        rules, Task.create("Acrobot-v1"), [0] * 5 + [1], [0] * 5 + [-1]
    ) == [[2], [0]]


def test_mapping_defines_the_columns_of_a_log(tmp_path):
    def select_action(state):
        return "brake" if state[0] > 0.5 else "left" if state[1] < 0 else "right"

    log = write_log(tmp_path / "log.csv", "speed,lean,action", select_action, feature_count=2)
    mapping = {
        "features": {"speed": "obs[1]", "lean": "poleAngle"},
        "actions": {"left": "0", "right": "1", "brake": []},
    }
    rules = transfer(log, to="CartPole-v1", mapping=mapping)
    states = [0, 0, -1, 0], [0, 0, 1, 0], [0, 2, -1, 0], [0, 2, 1, 0]
    assert list_preferred_actions(rules, CARTPOLE, *states) == [[0], [1], [], []]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("is_one_cell", [False, True])
def test_numbers_and_indices_match_mapping_keys_by_name(tmp_path, order, is_one_cell):
    states = np.random.default_rng(0).normal(size=(200, 3)).round(3)
    cells = [str(state) if is_one_cell else ",".join(map(str, state)) for state in states]
    rows = [f"{cell},{1 + (state[2] > 0)}" for cell, state in zip(cells, states, strict=True)]
    header = "obs,action" if is_one_cell else "obs[0],obs[1],obs[2],action"
    (log := tmp_path / "log.csv").write_text("\n".join([header, *rows]))
    mapping = {
        "features": dict([("obs[2]", "poleAngle"), ("obs[1]", "obs[0]")][::order]),
        "actions": dict([("1", "0"), ("2", "1")][::order]),
    }
    rules = transfer(log, to="CartPole-v1", mapping=mapping)
    assert list_preferred_actions(rules, CARTPOLE, [0, 0, -1, 0], [0, 0, 1, 0]) == [[0], [1]]


@pytest.mark.parametrize(
    ("header", "actions", "message"),
    [
        ("speed,action", {"left": "0", "right": "1"}, r"unknown action '[01]'.*\(left; right\)"),
        ("speed,action", {"0": "0", "2": "1"}, "unknown action '1'"),
        ("obs[0],action", {"0": "0", "1": "1"}, "no column is named after a feature"),
        ("obs,action", {"0": "0", "1": "1"}, "no column is named after a feature"),
    ],
)
def test_numbers_are_not_indices_into_a_mapping(tmp_path, header, actions, message):
    log = write_log(tmp_path / "log.csv", header, lambda s: int(s[0] > 0), feature_count=1)
    mapping = {"features": {"speed": "obs[1]"}, "actions": actions}
    with pytest.raises(CoachableError, match=message):
        transfer(log, to="CartPole-v1", mapping=mapping)


def test_agreement_uses_held_out_states(tmp_path):
    rng = np.random.default_rng(1)
    log = write_log(tmp_path / "log.csv", "obs0,obs1,obs2,obs3,action", lambda _: rng.integers(2))
    assert transfer(log, to="CartPole-v1").agreement < 0.62


def test_command_distills_a_log(tmp_path, capsys):
    log = write_log(tmp_path / "log.csv", "obs0,obs1,obs2,obs3,action", lambda s: int(s[2] > 0))
    out = tmp_path / "rules.advice"
    assert run_cli("transfer", log, "--to", "CartPole-v1", "--out", out) == 0
    assert "Agreement on held-out states" in capsys.readouterr().out
    assert "poleAngle" in out.read_text()
    assert run_cli("evaluate", "CartPole-v1", "--advice", out, "--episodes", 1) == 0
    assert run_cli("transfer", log, "--to", "CartPole-v1", "--out", log, "--overwrite") == 2


def test_command_rejects_saved_models(tmp_path, capsys):
    (model := tmp_path / "ppo.zip").write_bytes(b"PK")
    assert run_cli("transfer", model, "--to", "CartPole-v1", "--out", tmp_path / "out") == 2
    assert "load it yourself in Python" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (balance_pole, {"method": "value"}, "needs a run"),
        (balance_pole, {"rule": 3}, "did you mean 'rules'"),
        (lambda _: 7, {}, "returned 7"),
        (lambda _: None, {"steps": 100}, "an action in under 8 of 100 steps"),
        ("missing.csv", {}, "cannot read missing.csv"),
    ],
)
def test_invalid_arguments_raise_clear_errors(source, arguments, message):
    with pytest.raises(CoachableError, match=message):
        transfer(source, to="CartPole-v1", **arguments)


def test_deep_learner_without_the_extra_names_the_install_command(tmp_path):
    # None in sys.modules makes a module unimportable.
    script = "import sys, coachable.cli as c; sys.modules['stable_baselines3'] = None; c.main()"
    arguments = ["train", "CartPole-v1", "--learner", "ppo", "--out", tmp_path]
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "[deep]" in result.stderr
