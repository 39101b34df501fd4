"""Recording and replay of the messages between the client and a real server.

To record again: python -m tests.soccer.remote.recording HOST:PORT
"""

import collections
import itertools
import math
import re
import socket
import sys
from pathlib import Path
from unittest import mock

import pytest

from coachable import soccer
from coachable.soccer.remote import connection, physics, session

RECORDING_PATH = Path(__file__).with_name("recording.txt")
"""Each line holds a client index, `>` for sent or `<` for received, and the message."""
IGNORED_PREFIXES = ("(see ", "(player_type ", "(player_param ")
FLOAT_PATTERN = r"-?\d+\.\d+"


def run_scripted_episode(address, create_socket):
    """Run two dribbles and a shot in 2v1 BreakAway. Return the schema and the step results."""
    client_indices = itertools.count()
    socket_module = mock.Mock(wraps=socket, AF_INET=socket.AF_INET, SOCK_DGRAM=socket.SOCK_DGRAM)
    socket_module.socket = lambda *arguments: create_socket(next(client_indices), arguments)
    with (
        mock.patch.object(connection, "socket", socket_module),
        mock.patch.object(physics, "KEEPALIVE_SECONDS", 3600),
        mock.patch.object(session, "SYNC_TIMEOUT_SECONDS", math.inf),
        soccer.make("breakaway-2v1", server=address, sensor_noise=False) as env,
    ):
        env.reset(seed=0)
        action_names = ["move(ahead)", "move(ahead)", "shoot(goalCenter)"]
        return env.schema, [env.step(env.schema.actions.index(name)) for name in action_names]


class RecordingSocket(socket.socket):
    def __init__(self, lines, client_index, arguments):
        super().__init__(*arguments)
        self._lines, self._client_index = lines, client_index

    def send(self, data):
        return super().send(self._record_message(">", data))

    def sendto(self, data, address):
        return super().sendto(self._record_message(">", data), address)

    def recv(self, size):
        return self.recvfrom(size)[0]

    def recvfrom(self, size):
        data, sender = super().recvfrom(size)
        return self._record_message("<", data), sender

    def _record_message(self, direction, data):
        text = data.decode().removesuffix("\0")
        is_duplicate = self._client_index > 0 and "(server_param" in text
        if not text.startswith(IGNORED_PREFIXES) and not is_duplicate:
            self._lines.append(f"{self._client_index} {direction} {text}\n")
        return data


class ReplaySocket:
    """A fake socket that replays one client's messages, and asserts that its requests match."""

    def __init__(self, messages):
        self._messages = messages

    def send(self, data, address=None):
        direction, expected = self._messages.popleft()
        actual = data.decode()
        assert direction == ">"
        assert re.sub(FLOAT_PATTERN, "", actual) == re.sub(FLOAT_PATTERN, "", expected + "\0")
        assert parse_floats(actual) == pytest.approx(parse_floats(expected), abs=1e-3)

    def recv(self, size):
        direction, text = self._messages.popleft()
        assert direction == "<"
        return text.encode() + b"\0"

    def recvfrom(self, size):
        return self.recv(size), None

    sendto = send
    settimeout = connect = close = lambda *_: None


def parse_floats(text):
    return [float(number) for number in re.findall(FLOAT_PATTERN, text)]


def load_recording():
    """Return a queue of (direction, message) for every client index."""
    queues = collections.defaultdict(collections.deque)
    for line in RECORDING_PATH.read_text().splitlines():
        client_index, direction, text = line.split(" ", 2)
        queues[int(client_index)].append((direction, text))
    return queues


if __name__ == "__main__":
    lines = []
    run_scripted_episode(sys.argv[1], lambda index, args: RecordingSocket(lines, index, args))
    RECORDING_PATH.write_text("".join(lines))
