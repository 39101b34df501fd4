import pytest

from coachable.soccer.remote import connection, handshake
from tests.cli.conftest import coachable  # noqa: F401 (a fixture)
from tests.soccer.remote.mock_server import MockServer


@pytest.fixture
def server():
    mock_server = MockServer()
    yield mock_server
    mock_server.stop()


@pytest.fixture
def _short_timeouts(monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 1.0)
    monkeypatch.setattr(handshake, "TRAINER_TIMEOUT_SECONDS", 0.3)
