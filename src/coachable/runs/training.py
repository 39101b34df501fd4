"""Training into a run directory, with checkpoints from which it can resume."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from coachable.runs.agent import Agent
from coachable.runs.directory import RunDirectory
from coachable.runs.interrupts import CleanInterrupt
from coachable.storage.archive import Snapshot
from coachable.storage.validation import catch_corruption, validate_keys

_MIN_CHECKPOINT_INTERVAL_SECONDS = 2.0
_MAX_CHECKPOINT_TIME_FRACTION = 0.03
# A checkpoint inside an episode does not resume exactly, so only a very long episode gets any.
_MID_EPISODE_DELAY_SECONDS = 20.0


class Budget(NamedTuple):
    """The totals at which a run is complete: whichever it reaches first."""

    episodes: int | None = None
    steps: int | None = None

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Budget:
        """Return a checkpoint's budget. A run that was saved from Python has none."""
        with catch_corruption():
            stored = snapshot.get("budget", cls()._asdict())
            validate_keys(stored, cls()._asdict(), "budget")
            return TypeAdapter(cls).validate_python(stored)

    def get_remaining(self, agent: Agent) -> Budget:
        return Budget(*(total and max(0, total - used) for total, used in self._zip_usage(agent)))

    def get_fraction_used(self, agent: Agent) -> float:
        return max(used / total for total, used in self._zip_usage(agent) if total)

    def _zip_usage(self, agent: Agent) -> Iterator[tuple[int | None, int]]:
        log = agent.episode_log
        return zip(self, (log.finished_count, log.total_steps), strict=True)


def train_with_checkpoints(
    agent: Agent,
    budget: Budget,
    directory: RunDirectory,
    on_progress: Callable[[], None],
    tensorboard: Path | None = None,
) -> None:
    """Train until the budget is spent. The caller holds the directory's lock.

    Ctrl-C and an exception in the environment leave the agent consistent, so it is saved then too.
    """
    next_checkpoint_time = 0.0

    def write_checkpoint() -> None:
        nonlocal next_checkpoint_time
        start_time = time.monotonic()
        directory.write(agent.snapshot() | {"budget": budget._asdict()})
        interval = (time.monotonic() - start_time) / _MAX_CHECKPOINT_TIME_FRACTION
        next_checkpoint_time = start_time + max(_MIN_CHECKPOINT_INTERVAL_SECONDS, interval)

    def write_final_checkpoint() -> None:
        write_checkpoint()
        directory.draw_curve(agent.history, agent.task.label)

    def report_progress(_: Agent) -> None:
        on_progress()
        delay = 0.0 if agent.is_between_episodes else _MID_EPISODE_DELAY_SECONDS
        if time.monotonic() > next_checkpoint_time + delay:
            write_checkpoint()

    # An unwritable directory must fail before the training, not after it.
    write_checkpoint()
    try:
        agent.learn(*budget.get_remaining(agent), callback=report_progress, tensorboard=tensorboard)
    except CleanInterrupt, Exception:
        if agent.is_consistent:
            write_final_checkpoint()
        raise
    write_final_checkpoint()
