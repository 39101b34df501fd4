"""The `concurrent.futures` executors that run jobs: local processes or a Dask cluster."""

import contextlib
import functools
import gc
import importlib
import logging
import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, NamedTuple

lazy import distributed
lazy import loky

from coachable.errors import CoachableError
lazy from coachable.jit import preload

_CONNECT_TIMEOUT_SECONDS = 10
_THREADED_LIBRARIES = ("BLIS", "MKL", "NUMBA", "NUMEXPR", "OMP", "OPENBLAS")
_WORKER_ENVIRONMENT = {f"{library}_NUM_THREADS": "1" for library in _THREADED_LIBRARIES}
_WORKER_ENVIRONMENT["VECLIB_MAXIMUM_THREADS"] = "1"
# An environment that iterates over a set of strings must be the same in every worker.
_WORKER_ENVIRONMENT["PYTHONHASHSEED"] = "0"


class WorkerPool(NamedTuple):
    executor: Executor
    worker_count: int
    max_submitted_jobs: float
    crash_error: type[Exception] = BrokenExecutor
    """What a future raises if the process that ran its call has died."""

    @property
    def is_local(self) -> bool:
        return self.crash_error is BrokenExecutor


_active_local_pool: ContextVar[WorkerPool | None] = ContextVar("active_local_pool", default=None)


class ProcessExecutor(ThreadPoolExecutor):
    """Runs calls in worker processes. A crash fails only the call that the process was running.

    A process pool fails all of its futures when one worker dies, so each worker is a pool of its
    own, fed by a thread. They are loky's pools, which serialize lambdas with cloudpickle and,
    unlike the standard library's, do not run the user's script again.
    """

    def __init__(self, worker_count: int) -> None:
        super().__init__(worker_count)
        # Only this process holds the write end, so workers read EOF as soon as it exits.
        self._parent_sentinel, self._write_end = multiprocessing.Pipe(duplex=False)
        self._workers: list[Any] = []
        self._idle_workers: SimpleQueue[Executor] = SimpleQueue()
        for _ in range(worker_count):
            worker = self._create_worker()
            worker.submit(os.getpid)  # loky starts the process on the first call.
            self._idle_workers.put(worker)

    def submit[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(self._call_in_worker, functools.partial(function, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Cancel the queued calls and kill the workers, whether or not they are busy."""
        super().shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.shutdown(wait=wait, kill_workers=True)
        self._write_end.close()
        self._parent_sentinel.close()

    def _create_worker(self) -> Any:
        worker = loky.ProcessPoolExecutor(
            1, initializer=_init_worker, initargs=(self._parent_sentinel,), env=_WORKER_ENVIRONMENT
        )
        self._workers.append(worker)
        return worker

    def _call_in_worker[T](self, call: Callable[[], T]) -> T:
        worker = self._idle_workers.get()
        try:
            return worker.submit(call).result()
        except BrokenExecutor:
            worker = self._create_worker()
            raise
        finally:
            self._idle_workers.put(worker)


def create_worker_pool(
    jobs: int | None, cluster: str | None, run_count: int
) -> contextlib.AbstractContextManager[WorkerPool]:
    """Connect to `cluster`, or start `jobs` processes (default: one per core) up to `run_count`."""
    if jobs is not None and jobs < 1:
        raise CoachableError(f"jobs must be at least 1, got {jobs}")
    if jobs and cluster:
        raise CoachableError(f"give jobs or cluster, not both: got {jobs=} and {cluster=}")
    if cluster:
        return _connect_cluster(cluster)
    if pool := _active_local_pool.get():
        return contextlib.nullcontext(pool)
    return _start_local_pool(min(jobs or loky.cpu_count(), run_count))


@contextlib.contextmanager
def prestart_workers(jobs: int | None, cluster: str | None, min_run_count: int) -> Iterator[None]:
    """Start the pool that `create_worker_pool` returns in the block, to overlap their imports."""
    worker_count = jobs or loky.cpu_count()
    if cluster or worker_count > min_run_count:
        yield
        return
    with _start_local_pool(worker_count) as pool, _active_local_pool.set(pool):
        yield


@contextlib.contextmanager
def _start_local_pool(worker_count: int) -> Iterator[WorkerPool]:
    with ProcessExecutor(worker_count) as executor:
        yield WorkerPool(executor, worker_count, max_submitted_jobs=2 * worker_count)


@contextlib.contextmanager
def _connect_cluster(address: str) -> Iterator[WorkerPool]:
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError as error:
        raise CoachableError("cluster requires Dask: pip install 'coachable[cluster]'") from error
    except (OSError, ValueError) as error:
        raise CoachableError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        if not (thread_count := sum(client.nthreads().values())):
            logging.getLogger(__name__).info("The cluster has no workers yet; waiting for them.")
        executor = client.get_executor(pure=False)
        try:
            # Workers may join later, so assume at least two and submit every job at once.
            yield WorkerPool(executor, max(2, thread_count), math.inf, distributed.KilledWorker)
        except (CancelledError, distributed.client.ClosedClientError) as error:
            message = f"lost the connection to the cluster at {address}; finished runs are saved"
            raise ConnectionError(message) from error


def _init_worker(parent_sentinel: Any) -> None:
    # `os.getppid()` never changes on Windows, and loky gives `parent_process()` no POSIX sentinel.
    def exit_with_parent() -> None:
        with contextlib.suppress(EOFError, OSError):
            parent_sentinel.recv_bytes()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=exit_with_parent, daemon=True).start()
    # The collector would rescan numba's modules during their import and after each job.
    gc.disable()
    importlib.import_module(f"{__package__}.scheduler")
    preload()
    gc.freeze()
    gc.enable()
