"""The CPU time and peak memory of one command."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class ProcessCost(NamedTuple):
    seconds: float
    """CPU time, child processes included."""
    megabytes: float
    status: int
    stderr: str


def run_python(*arguments, directory, resource_limits=None, **variables):
    """Run Python with `setrlimit` limits and extra environment `variables`."""

    def apply_limits():
        for kind, limit in (resource_limits or {}).items():
            resource.setrlimit(kind, (limit, limit))

    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    environment = os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"} | variables
    # An installed package has its bytecode.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryFile("w+") as stderr:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=directory,
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            preexec_fn=apply_limits,
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        stderr.seek(0)
        seconds = usage.ru_utime + usage.ru_stime
        return ProcessCost(seconds, usage.ru_maxrss / 1024, process.returncode, stderr.read())


def run_command(line, **options):
    return run_python("-m", "coachable", *line.split(), **options)
