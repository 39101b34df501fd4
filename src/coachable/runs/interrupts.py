"""Deferring Ctrl-C until the agent is in a consistent state."""

import signal
import threading
import time
from typing import Self

_TIMEOUT_SECONDS = 3.0


class CleanInterrupt(KeyboardInterrupt):
    """Ctrl-C, raised between two training steps, when the agent can be saved."""


class DeferredInterrupt:
    """Inside this block the first Ctrl-C is only recorded. A second one interrupts at once."""

    def __init__(self) -> None:
        self._signal_time: float | None = None
        is_main = threading.current_thread() is threading.main_thread()
        self._is_enabled = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def __enter__(self) -> Self:
        if self._is_enabled:
            signal.signal(signal.SIGINT, self._record_signal)
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_enabled:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def raise_if_pending(self, *, is_safe_point: bool = True) -> None:
        """Raise a pending interrupt at a safe point, or once the timeout has passed."""
        if self._signal_time is None:
            return
        if is_safe_point or time.monotonic() - self._signal_time > _TIMEOUT_SECONDS:
            raise CleanInterrupt

    def _record_signal(self, *_: object) -> None:
        self._signal_time = time.monotonic()
        signal.signal(signal.SIGINT, signal.default_int_handler)
