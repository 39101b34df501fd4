"""The client against a real rcssserver."""

import os
import shutil
import socket
import subprocess
import time

import numpy as np
import pytest

from coachable import soccer
from coachable.errors import CoachableError
from coachable.soccer.engine.loop import step_physics
from coachable.soccer.remote.connection import Address, UdpConnection
from coachable.soccer.remote.handshake import REQUIRED_SETTINGS
from coachable.soccer.remote.physics import RemotePhysics
from tests.soccer.remote.helpers import run_random_episode, wait_until
from tests.soccer.remote.mock_server import CYCLE_TIMEOUT_SECONDS, HOST, bind_socket

PORT = 16000
ADDRESS = f"{HOST}:{PORT}"
NO_NOISE = {"ball_rand": 0, "player_rand": 0, "kick_rand": 0}

pytestmark = [
    pytest.mark.skipif(not shutil.which("rcssserver"), reason="rcssserver is not on the PATH"),
    pytest.mark.skipif(
        [name for _, name in socket.if_nameindex()] != ["lo"],
        reason="rcssserver listens on every interface, and there is more than loopback here",
    ),
]


def is_port_bound(port):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((HOST, port))
        probe.settimeout(0.1)
        probe.send(b"(hello)\0")
        try:
            probe.recv(100)
        except ConnectionRefusedError:
            return False
        except TimeoutError:
            pass
        return True


@pytest.fixture
def start_server(tmp_path):
    """Yield a function that starts a server with overrides of the required settings."""
    processes = []

    def start_server(**overrides):
        ports = {"port": PORT, "coach_port": PORT + 1, "olcoach_port": PORT + 2}
        for port in ports.values():
            bind_socket(port).close()
        extra_options = {"game_logging": 0, "text_logging": 0, "synch_micro_sleep": 200}
        options = REQUIRED_SETTINGS | ports | extra_options | overrides
        command = ["rcssserver", *(f"server::{name}={value}" for name, value in options.items())]
        environment = os.environ | {"RCSS_CONF_DIR": str(tmp_path)}
        processes.append(subprocess.Popen(command, cwd=tmp_path, env=environment))
        assert wait_until(lambda: is_port_bound(PORT + 2))
        return processes[-1]

    yield start_server
    for process in processes:
        process.kill()
        process.wait()


def test_server_cycles_match_simulator_without_noise(start_server, monkeypatch):
    """Run several tasks on one server, so that players reconnect with earlier ids."""
    start_server(**NO_NOISE)
    simulate_cycle, agreements, contacts = RemotePhysics.simulate_cycle, [], []

    def simulate_and_compare(physics):
        local = np.array([physics._match])[0]
        local.noise_scale = 0
        step_physics(local)
        simulate_cycle(physics)
        remote = physics._match
        contacts.append(remote.ball.contact.has_collided)
        assert local.catcher == remote.catcher
        assert (local.players["catch_ban"] == remote.players["catch_ban"]).all()
        differences = [local.ball.pos - remote.ball.pos, local.ball.vel - remote.ball.vel]
        for key in ("pos", "vel", "heading"):
            differences.extend(local.players[key] - remote.players[key])
        collisions = [match.players["contact"]["has_collided"] for match in (local, remote)]
        # Initial positions may overlap, and only a referee stops a caught ball.
        if remote.cycle > 0 and remote.catcher < 0:
            agreements.append(np.abs(differences).max() < 0.01 and np.array_equal(*collisions))

    monkeypatch.setattr(RemotePhysics, "simulate_cycle", simulate_and_compare)
    outcomes = set()
    for task, episode_count in [("keepaway-9v8", 1), ("keepaway-3v2", 8), ("breakaway-3v2", 12)]:
        with soccer.make(task, server=ADDRESS) as env:
            outcomes |= {run_random_episode(env, seed)[1] for seed in range(episode_count)}
    assert {"caught", "taken"} <= outcomes
    assert any(contacts)
    # Rounding to six digits occasionally moves a kick or a collision across its threshold.
    assert np.mean(agreements) > 0.99


def test_client_pause_does_not_change_the_trajectory(start_server):
    def pause_client(step_number):
        if step_number == 1:
            time.sleep(CYCLE_TIMEOUT_SECONDS)
        elif step_number == 2:
            with env._batch._remote_physics._lock:
                time.sleep(2 * CYCLE_TIMEOUT_SECONDS)

    start_server(**NO_NOISE)
    with soccer.make("keepaway-3v2", server=ADDRESS) as env:
        expected, paused = run_random_episode(env, 1), run_random_episode(env, 1, pause_client)
    np.testing.assert_allclose(paused[0][:4], expected[0][:4], atol=0.05)


@pytest.mark.parametrize("override", [{"synch_mode": 0}, {"coach": 0}, {"fullstate_l": 0}])
def test_wrong_server_setting_is_reported(start_server, override):
    start_server(**override)
    with pytest.raises(CoachableError, match=f"restart it with server::{next(iter(override))}=1$"):
        soccer.make("keepaway-3v2", server=ADDRESS).reset()


def test_busy_server_and_killed_server_are_reported(start_server):
    process = start_server()
    with soccer.make("keepaway-3v2", server=ADDRESS) as env:
        env.reset()
        with pytest.raises(CoachableError, match="another trainer"):
            soccer.make("keepaway-3v2", server=ADDRESS).reset()
        process.kill()
        process.wait()
        with pytest.raises(CoachableError, match=r"connection lost|no response"):
            env.step(0)


@pytest.mark.parametrize(
    ("team", "disconnects", "message"),
    [("Attackers", False, "teams are in use"), ("Others", True, "other teams have played")],
)
def test_occupied_teams_are_reported(start_server, team, disconnects, message):
    start_server()
    players = [UdpConnection() for _ in range(11)]
    for player in players:
        player.connect(Address(HOST, PORT), f"(init {team} (version 19))")
    if disconnects:
        for player in players:
            player.close("(bye)")
    with pytest.raises(CoachableError, match=message):
        soccer.make("keepaway-3v2", server=ADDRESS).reset()
    for player in players:
        player.close("(bye)")
