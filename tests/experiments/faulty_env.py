"""An environment that raises, crashes or blocks on demand."""

import os
import signal
import time
from pathlib import Path

import gymnasium

from coachable.experiments.probes import PROBE_STEPS
from tests.toys import Signpost


class FaultyEnv(Signpost):
    """Calls the method named `fault` at each step while the file `flag_path` exists.

    It starts after the steps that a probe takes, and then appends `fault` to `starts.log` next to
    that file.
    """

    def __init__(self, flag_path, fault):
        super().__init__()
        self.flag_path, self.fault = Path(flag_path), fault
        self.has_started = False

    def step(self, action):
        if self.steps_taken < PROBE_STEPS:
            return super().step(action)
        if not self.has_started:
            self.has_started = True
            with self.flag_path.with_name("starts.log").open("a") as log:
                log.write(f"{self.fault}\n")
        if self.flag_path.exists():
            getattr(self, self.fault)()
        return super().step(action)

    def raise_error(self):
        raise ZeroDivisionError("injected fault")

    def crash(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def crash_once(self):
        self.flag_path.unlink(missing_ok=True)
        self.crash()

    def block(self):
        while self.flag_path.exists():
            time.sleep(0.05)

    def sleep(self):
        time.sleep(0.02)


gymnasium.register("Faulty-v0", FaultyEnv)


def write_experiment(directory, fault, extra_conditions=""):
    """Write a healthy and a faulty condition. Return the file and the flag that enables `fault`."""
    flag_path = directory / "fault.flag"
    flag_path.touch()
    (directory / "experiment.toml").write_text(f"""
        task = "tests.experiments.faulty_env:Faulty-v0"
        task_options = {{ flag_path = '{flag_path}' }}
        episodes = 20
        seeds = 2
        [conditions.healthy]
        task = "tests.toys:Signpost-v0"
        [conditions.faulty]
        task_options.fault = "{fault}"
        policy = "random"
        seeds = 1
        first_seed = 99
        {extra_conditions}
    """)
    return directory / "experiment.toml", flag_path


def count_starts(directory, fault):
    path = directory / "starts.log"
    return path.read_text().split().count(fault) if path.exists() else 0


def read_run_files(directory):
    paths = (path for path in (directory / "runs").rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}
