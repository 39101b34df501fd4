"""Tests with real processes: local workers, a Dask cluster on 127.0.0.1, and signals."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor
from pathlib import Path

import pytest

import coachable
from coachable.experiments.executors import ProcessExecutor, create_worker_pool, prestart_workers
from tests.experiments.faulty_env import count_starts, read_run_files, write_experiment
from tests.experiments.inline_executor import use_inline_executor

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("no_report"),
    pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL"),
]

ROOT = Path(__file__).parents[2]
SLOW_CONDITION = """
    [conditions.slow]
    task_options.fault = "sleep"
    policy = "random"
    seeds = 6
    first_seed = 100
"""
UNGUARDED_SCRIPT = """
import functools, gymnasium, coachable
from tests.toys import Signpost
lazy import math

print("script started")
class ScriptEnv(Signpost): pass
gymnasium.register("Script-v0", "__main__:ScriptEnv")
@functools.cache
def get_cached_action(depth): return depth and get_cached_action(depth - 1)
advice = {"lambda": lambda obs: math.floor(0.5), "cached": lambda obs: get_cached_action(2)}
results = coachable.compare("Script-v0", advice, seeds=1, episodes=5, jobs=1, out="out")
print(sorted(name for name, runs in results.runs.items() if runs))
print({failure.cause.partition(":")[0] for failure in results.failures})
"""


def wait_until(predicate, timeout=120):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def run_inline(file):
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_inline_executor(monkeypatch)
        return read_run_files(coachable.experiment(file, out=file.parent / "expected").directory)


@pytest.fixture
def cluster():
    distributed = pytest.importorskip("distributed")
    with (
        pytest.importorskip("dask").config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs="CRITICAL",
        ) as local_cluster,
    ):
        yield local_cluster


def test_cluster_results_match_local_results_after_worker_crash(cluster, tmp_path):
    file, flag_path = write_experiment(tmp_path, "crash_once")
    results = coachable.experiment(file, out=tmp_path / "out", cluster=cluster.scheduler_address)
    assert not flag_path.exists()
    assert not results.failures
    assert read_run_files(results.directory) == run_inline(file)


def test_killed_dask_worker_does_not_discard_other_results(cluster, tmp_path):
    file, _ = write_experiment(tmp_path, "crash", SLOW_CONDITION)
    results = coachable.experiment(file, out=tmp_path / "out", cluster=cluster.scheduler_address)
    assert [failure.condition for failure in results.failures] == ["faulty"]
    assert len(results.runs["slow"]) == 6
    # The crashing job kills two workers before Dask gives up on it. Each may still hold one
    # finished result that the client has not fetched, which Dask computes again.
    assert count_starts(tmp_path, "sleep") <= 6 + 2


def test_lost_cluster_raises_connection_error(cluster, tmp_path):
    file, _ = write_experiment(tmp_path, "sleep", SLOW_CONDITION)
    address = cluster.scheduler_address

    def close_cluster(progress):
        if progress.completed:
            cluster.close()

    with pytest.raises(ConnectionError, match="finished runs are saved"):
        coachable.experiment(file, out=tmp_path / "out", cluster=address, on_progress=close_cluster)


@pytest.mark.parametrize("jobs", [1, 2])
def test_crash_fails_only_its_own_run(tmp_path, jobs):
    file, _ = write_experiment(tmp_path, "crash", SLOW_CONDITION)
    results = coachable.experiment(file, out=tmp_path / "out", jobs=jobs)
    (failure,) = results.failures
    assert failure.condition == "faulty"
    assert "died" in failure.cause
    assert len(results.runs["healthy"]) == 2
    assert count_starts(tmp_path, "sleep") == len(results.runs["slow"]) == 6


def test_crashed_run_is_retried(tmp_path):
    file, _ = write_experiment(tmp_path, "crash_once")
    assert not coachable.experiment(file, out=tmp_path / "out", jobs=1).failures
    assert count_starts(tmp_path, "crash_once") == 2


def test_crash_does_not_affect_queued_calls():
    with ProcessExecutor(1) as executor:
        crashed, queued = executor.submit(os._exit, 70), executor.submit(lambda: 7)
        assert isinstance(crashed.exception(), BrokenExecutor)
        assert queued.result() == 7


def test_prestarted_workers_are_reused_and_then_stopped():
    with prestart_workers(1, None, min_run_count=1):
        pids = {child.pid for child in multiprocessing.active_children()}
        with create_worker_pool(1, None, run_count=1) as pool:
            worker_pid = pool.executor.submit(os.getpid).result()
    assert worker_pid in pids
    assert worker_pid not in {child.pid for child in multiprocessing.active_children()}


def test_script_definitions_reach_workers_without_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    command = [sys.executable, "script.py"]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert output.splitlines() == [
        "script started",
        "['cached', 'cached, merely followed', 'lambda', 'lambda, merely followed', "
        "'plain learning']",
        "set()",
    ]


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_signal_leaves_no_worker_and_rerun_gives_same_results(tmp_path, signal_name):
    psutil = pytest.importorskip("psutil")
    file, flag_path = write_experiment(tmp_path, "block")
    out = tmp_path / "out"
    command = [sys.executable, "-m", "coachable", "experiment", file, "--out", out, "--jobs", "2"]

    def has_exited(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as parent:
        try:
            wait_until(lambda: count_starts(tmp_path, "block") and any(out.glob("runs/*")))
            with pytest.raises(coachable.CoachableError, match="another command is writing"):
                coachable.experiment(file, out=out, jobs=1)
            children = psutil.Process(parent.pid).children(recursive=True)
            assert len(children) >= 2
            parent.send_signal(signal.Signals[signal_name])
            parent.wait(timeout=30)
            wait_until(lambda: all(map(has_exited, children)), timeout=30)
        finally:
            parent.kill()
            flag_path.unlink()
    assert read_run_files(coachable.experiment(file, out=out, jobs=1).directory) == run_inline(file)
