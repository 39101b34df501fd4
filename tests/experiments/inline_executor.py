"""Runs jobs in the test's own process, where monkeypatches apply."""

import contextlib
from concurrent.futures import Executor, Future

from coachable.experiments import executors


class InlineExecutor(Executor):
    def submit(self, function, /, *args, **kwargs):
        future = Future()
        future.set_result(function(*args, **kwargs))
        return future


def use_inline_executor(monkeypatch):
    pool = executors.WorkerPool(InlineExecutor(), worker_count=1, max_submitted_jobs=1)
    monkeypatch.setattr(executors, "_start_local_pool", lambda _: contextlib.nullcontext(pool))
