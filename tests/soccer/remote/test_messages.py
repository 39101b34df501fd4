"""The client against messages recorded from rcssserver 19.0.0."""

import contextlib
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coachable.errors import CoachableError
from coachable.soccer.remote import messages
from coachable.soccer.remote.connection import Address, ServerError
from coachable.soccer.remote.messages import PlayerId
from tests.soccer.remote.recording import ReplaySocket, load_recording, run_scripted_episode

PLAYER_IDS = [PlayerId("l", 1), PlayerId("l", 2), PlayerId("r", 1)]


def load_full_states():
    return [text for _, text in load_recording()[1] if text.startswith("(fullstate")]


def parse_position(full_state, player):
    match = re.search(rf"\(\(p {player}[^)]*\) (\S+) (\S+)", full_state)
    return float(match[1]), float(match[2])


def test_recorded_episode_replays():
    queues = load_recording()
    schema, steps = run_scripted_episode(
        "recorded:6000", lambda index, _: ReplaySocket(queues[index])
    )
    assert not any(queues.values())
    assert steps[-1][-1]["outcome"] == "caught"
    cycles = [info["cycles"] for *_, info in steps]
    states = load_full_states()[-sum(cycles) :]

    # The features after the first move are computed from the server's state in that cycle.
    state = states[cycles[0] - 1]
    shooter, goalie = parse_position(state, "l 1"), parse_position(state, "r 1")
    distance = steps[0][0][schema.features.index("distBetween(a0, goalie)")]
    assert distance == pytest.approx(math.dist(shooter, goalie), abs=1e-4)


@given(st.data())
def test_corrupt_full_state_is_rejected_or_parses_to_finite_values(data):
    text = load_full_states()[-1]
    start = data.draw(st.integers(text.index("((b)"), len(text)))
    stop = data.draw(st.integers(start, start + 12))
    replacement = data.draw(st.sampled_from(["", " ", "nan", "inf", "e999", "(", ")", "-", "٣"]))
    with contextlib.suppress(ServerError):
        ball, players = messages.parse_full_state(
            [text[:start] + replacement + text[stop:]], PLAYER_IDS
        )
        assert len(players) == len(PLAYER_IDS)
        assert all(abs(vector) < 1e6 for body in [ball, *players] for vector in body)


@pytest.mark.parametrize("collisions", ["none", "(ball)", "(ball) (player)", "(post)"])
def test_collisions_are_parsed(collisions):
    body = next(text for _, text in load_recording()[1] if text.startswith("(sense_body"))
    message = body.replace("(collision none)", f"(collision {collisions})")
    assert messages.parse_collisions([message]) == collisions


@pytest.mark.parametrize("text", ["", "localhost", "6000", ":6000", "a:0", "a:65535", "a:b", 6000])
def test_address_requires_host_and_port(text):
    with pytest.raises(CoachableError, match="HOST:PORT"):
        Address.parse(text)
