"""The `--server` option, against a mock server."""

import json
from pathlib import Path

import pytest

from coachable import Agent
from coachable.errors import CoachableError
from coachable.runs.directory import RunDirectory
from tests.soccer.remote.helpers import wait_until

TRAIN_COMMAND = "train breakaway-2v1 --learner svr-2008 --out run"


def read_episode_count():
    return json.loads(Path("run/run.json").read_text())["episodes"]


def test_run_resumes_on_server_and_back_in_simulator(coachable, server):
    server_option = f"--server {server.address}"
    assert coachable(f"{TRAIN_COMMAND} --episodes 3").status == 0
    assert coachable(f"{TRAIN_COMMAND} --episodes 6 --resume {server_option}").status == 0
    assert wait_until(lambda: not server.player_ids)
    with RunDirectory(Path("run")).open_snapshot() as snapshot:
        assert server.address not in str(snapshot)

    start_cycle = server.cycle
    result = coachable(f"evaluate breakaway-2v1 --run run --episodes 2 --json {server_option}")
    assert server.cycle - start_cycle >= 2 * json.loads(result.out)["mean_cycles"]

    handshake_count = server.handshake_count
    assert coachable(f"{TRAIN_COMMAND} --episodes 9 --resume").status == 0
    assert (read_episode_count(), server.handshake_count) == (9, handshake_count)


def test_server_address_is_not_stored_and_a_stored_one_is_rejected(server):
    agent = Agent("breakaway-2v1", learner="svr-2008", task_options={"server": server.address})
    agent.learn(episodes=2)
    snapshot = agent.snapshot()
    assert server.cycle > 0
    assert snapshot["task"]["options"] == {}

    handshake_count = server.handshake_count
    snapshot["task"]["options"] = {"server": server.address}
    for task in (None, "breakaway-2v1"):
        with pytest.raises(CoachableError, match=r"corrupt.*task\.options\.server is unknown"):
            Agent.restore(snapshot, task)
    assert server.handshake_count == handshake_count
    agent.task.make_env().close()


@pytest.mark.usefixtures("_short_timeouts")
@pytest.mark.parametrize(
    ("inject_fault", "message"),
    [
        (lambda server: server.crash(), "connection lost|timed out"),
        (lambda server: setattr(server, "is_unresponsive", True), "timed out"),
        (lambda server: setattr(server, "transform_message", lambda text: text[:9]), "malformed"),
    ],
    ids=["crash", "timeout", "malformed message"],
)
def test_server_failure_saves_a_resumable_run(coachable, server, inject_fault, message):
    server.on_cycle = lambda: server.cycle == 250 and inject_fault(server)
    result = coachable(f"{TRAIN_COMMAND} --episodes 40 --server {server.address}")
    assert result.status == 2
    assert any(part in result.err for part in message.split("|"))
    assert "--resume" in result.err
    assert 0 < read_episode_count() < 40
    assert coachable(f"{TRAIN_COMMAND} --resume").status == 0
    assert read_episode_count() == 40


@pytest.mark.usefixtures("_short_timeouts")
def test_unreachable_server_does_not_overwrite_run(coachable, server):
    server.is_unresponsive = True
    coachable(f"{TRAIN_COMMAND} --episodes 3")
    result = coachable(f"{TRAIN_COMMAND} --overwrite --server {server.address}")
    assert (result.status, read_episode_count()) == (2, 3)
    assert "is it running?" in result.err


def test_server_option_is_rejected_for_other_tasks(coachable, server):
    result = coachable(f"evaluate CartPole-v1 --policy random --server {server.address}")
    assert (result.status, server.handshake_count) == (2, 0)
    assert "only soccer games" in result.err
