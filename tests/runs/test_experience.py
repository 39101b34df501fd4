from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from coachable import Agent, CoachableError, Schema, parse_advice
from coachable.envs.transitions import TransitionBatch
from coachable.knowledge.logs.experience import read_experience
from coachable.knowledge.logs.writer import LogWriter
from coachable.runs.evaluation import build_named_policy, evaluate_policy
from coachable.runs.task import Task
from tests.toys import GOOD_ADVICE, Countdown, Signpost, Valves

SCHEMA = Schema(["x"], ["stay", "go"])
HEADER = "episode,x,action,reward,terminated,truncated"
ROWS = ["0,1,0,0.5,0,0", "0,2,1,1.5,1,0", "1,3,1,2.5,0,0", "1,4,0,3.5,0,1"]
EQUIVALENT_LOGS = {
    "recorded": [HEADER, *ROWS],
    "interleaved": [HEADER, ROWS[0], ROWS[2], ROWS[1], ROWS[3]],
    "spreadsheet": [
        "\ufeffEpisode ID;X;Action;Reward;Terminal;Timeout\r",
        "a;1;stay;0,5;FALSE;FALSE\r",
        "a;2;go;1,5;TRUE;FALSE\r",
        "b;3;go;2,5;FALSE;FALSE\r",
        "b;4;stay;3,5;FALSE;TRUE\r",
    ],
    "no episodes": [line.partition(",")[2] for line in [HEADER, *ROWS]],
    "unfinished": [line.rpartition(",")[0] for line in [HEADER, *ROWS]],
}


@pytest.fixture(autouse=True)
def _temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_lines(lines, time_limit=None):
    Path("log.csv").write_text("\n".join(lines), encoding="utf-8")
    return read_experience(Path("log.csv"), SCHEMA, time_limit)


def record_log(task, policy, episodes):
    writer, steps = LogWriter(task.schema), []
    evaluate_policy(task, policy, episodes, on_step=lambda x: (writer.add(x), steps.append(x)))
    Path("log.csv").write_bytes(writer.serialize())
    return TransitionBatch.from_transitions(steps)


@pytest.mark.parametrize("form", EQUIVALENT_LOGS)
def test_termination_and_truncation_stay_distinct(form):
    batch = read_lines(EQUIVALENT_LOGS[form])
    assert batch.rewards.tolist() == [0.5, 1.5, 2.5]
    assert batch.terminated.tolist() == [False, True, False]
    assert batch.truncated.tolist() == [False, False, True]
    assert batch.next_states[~batch.terminated].tolist() == [[2], [4]]


def test_done_at_the_time_limit_is_a_truncation():
    batch = read_lines(["x,action,reward,done", "1,0,0,1", "2,0,0,0", "3,0,0,1"], time_limit=2)
    assert (batch.terminated.tolist(), batch.truncated.tolist()) == ([True, False], [False, True])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["x,action,done", "1,0,1"], "no column is named 'reward'"),
        (["x,action,reward", "1,0,1"], "'terminated' or 'done'"),
        (["x,action,reward,done", "1,0,,1"], "row 2, column 'reward': an empty cell"),
        (["x,action,reward,done", "1,0,1,2"], "neither 0 nor 1"),
        (["x,action,reward,done", "1,0,1,0"], "no row has a next state"),
        (["x,action,reward,rewards,done", "1,0,1,1,1"], "duplicate columns for 'reward'"),
    ],
)
def test_invalid_log_names_the_cause(lines, message):
    with pytest.raises(CoachableError, match=message):
        read_lines(lines)


@pytest.mark.parametrize(
    "make_env",
    [lambda: Signpost(first_action=3), Countdown, lambda: Valves(spaces.Box(0, 4, (2,)))],
    ids=["offset", "masks", "continuous"],
)
def test_recorded_steps_are_read_back_exactly(make_env):
    task = Task.create(make_env)
    expected = record_log(task, build_named_policy("random", task, 0), 4)
    expected = expected[expected.continues | expected.terminated]
    batch = read_experience(Path("log.csv"), task.schema, None)
    for name in ("states", "masks", "actions", "rewards", "terminated"):
        np.testing.assert_array_equal(getattr(batch, name), getattr(expected, name), name)


def test_feature_names_are_neither_formulas_nor_outcome_titles():
    task = Task.create(Signpost, Schema(["=1+1", "reward"], ["a", "b"]))
    expected = record_log(task, build_named_policy("random", task, 0), 1)
    assert Path("log.csv").read_text().startswith("episode,obs[0],obs[1],action,reward,")
    batch = read_experience(Path("log.csv"), task.schema, None)
    np.testing.assert_array_equal(batch.states, expected.states)


def test_agent_starts_with_the_logged_policy_and_resumes_with_it():
    logger = Agent(Signpost, parse_advice(GOOD_ADVICE))
    record_log(logger.task, logger.policy, 60)
    agent = Agent(Signpost, experience="log.csv", seed=0)
    assert len(agent.history) == 0
    assert agent.evaluate(20).mean_return > 4.8
    agent.save("run")
    expected = agent.learn(10).returns
    np.testing.assert_array_equal(Agent.load("run", Signpost).learn(10).returns, expected)
    assert len(Agent(Signpost, parse_advice(GOOD_ADVICE), experience="log.csv").advice) == 1


@pytest.mark.parametrize("make_env", [Signpost, lambda: Valves(spaces.Box(0, 4, (2,)))])
def test_rewards_in_a_random_log_teach_a_good_policy(make_env):
    task = Task.create(make_env)
    random = record_log(task, build_named_policy("random", task, 0), 100)
    agent = Agent(make_env, experience="log.csv", seed=0)
    agent.withdraw()
    returns = np.bincount(random.episodes, random.rewards)
    assert agent.evaluate(20).mean_return > returns.mean() + 1.5 * returns.std()


def test_other_learners_refuse_experience():
    with pytest.raises(CoachableError, match="needs the default learner"):
        Agent(gymnasium.make("CartPole-v1"), learner="svr-2008", experience="log.csv")
