"""A client's UDP connection to the server, and its errors."""

import contextlib
import re
import socket
import time
from typing import NamedTuple, Self

from coachable.errors import CoachableError

TIMEOUT_SECONDS = 5.0
_MAX_DATAGRAM_BYTES = 8192
_MAX_PORT = 65535
_MAX_QUOTE_LENGTH = 80


class ServerError(CoachableError, ConnectionError):
    """The server is unavailable, misconfigured or violates the protocol."""


class CommandRejectedError(ServerError):
    """The server replied `(error REASON)`."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"command rejected with {_quote_message(reason)}")
        self.reason = reason


class MalformedMessageError(ServerError):
    def __init__(self, message: str) -> None:
        super().__init__(f"malformed message: {_quote_message(message)}")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([\w.-]+):(\d{1,5})", str(text).strip())
        if match is None or not 0 < int(match[2]) < _MAX_PORT:
            raise CoachableError(f"server must be HOST:PORT, such as localhost:6000, got {text!r}")
        return cls(match[1], int(match[2]))

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class UdpConnection:
    """Sends and receives protocol messages: null-terminated text in parentheses."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.settimeout(TIMEOUT_SECONDS)

    def connect(self, address: Address, message: str) -> str:
        """Send a handshake and return the reply, whose source port then serves this client."""
        try:
            self._socket.sendto(_encode_message(message), address)
            datagram, sender = self._socket.recvfrom(_MAX_DATAGRAM_BYTES)
        except TimeoutError, ConnectionError:
            raise ServerError(f"no response on port {address.port}; is it running?") from None
        except (OSError, TypeError) as error:
            raise ServerError(f"unreachable: {error}") from None
        reply = _decode_message(datagram)
        self._socket.connect(sender)
        return reply

    def send(self, message: str) -> None:
        try:
            self._socket.send(_encode_message(message))
        except OSError as error:
            raise _build_disconnect_error(error) from None

    def receive_until(self, prefix: str) -> list[str]:
        """Return the next messages, up to and including the first that starts with `prefix`."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        messages = []
        while time.monotonic() <= deadline:
            try:
                datagram = self._socket.recv(_MAX_DATAGRAM_BYTES)
            except TimeoutError:
                break
            except OSError as error:
                raise _build_disconnect_error(error) from None
            messages.append(_decode_message(datagram))
            if messages[-1].startswith(prefix):
                return messages
        raise ServerError(f"timed out after {TIMEOUT_SECONDS:g} s waiting for '{prefix}'")

    def close(self, final_message: str) -> None:
        with contextlib.suppress(ServerError):
            self.send(final_message)
        self._socket.close()


def _build_disconnect_error(error: OSError) -> ServerError:
    return ServerError(f"connection lost ({error.strerror})")


def _quote_message(text: str) -> str:
    return ascii(text[:_MAX_QUOTE_LENGTH]) + "..." * (len(text) > _MAX_QUOTE_LENGTH)


def _encode_message(message: str) -> bytes:
    return message.encode() + b"\0"


def _decode_message(datagram: bytes) -> str:
    message = datagram.decode(errors="replace").rstrip("\0\n")
    if not (message.startswith("(") and message.endswith(")")):
        raise MalformedMessageError(message)
    if message.startswith("(error "):
        raise CommandRejectedError(message.removeprefix("(error ").removesuffix(")"))
    return message
