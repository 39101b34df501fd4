"""Units of work. A job takes and returns files in memory, so workers need no shared disk."""

import contextlib
import functools
import json
import logging
import math
import re
import sys
import traceback
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, NamedTuple

import cloudpickle
from threadpoolctl import threadpool_limits

from coachable.errors import CoachableError
from coachable.experiments.evaluations import (
    EVALUATIONS_ADAPTER,
    EVALUATIONS_FILE,
    CheckpointEvaluator,
)
from coachable.experiments.fingerprints import compute_fingerprint
from coachable.experiments.scores import Scores
from coachable.experiments.serialization import serialize_value
from coachable.experiments.specs import RunSpec, TaskSpec
from coachable.experiments.tracing import Trace, get_tracer
from coachable.rules.syntax import Advice
from coachable.runs.agent import Agent
from coachable.runs.directory import (
    RunDirectory,
    format_episodes_csv,
    get_versions,
    open_snapshot_in_files,
)
from coachable.runs.evaluation import PolicyRollout
from coachable.runs.explanation import explain
from coachable.runs.training import Budget
from coachable.runs.transfer.selection import transfer_agent
from coachable.runs.transfer.target import MappedTarget
lazy from coachable.refinement.api import DEFAULT_STEPS, refine
lazy from coachable.runs.rendering import render_episode

type Files = dict[str, bytes]
"""The contents of a directory, by relative path."""

EXPLANATION_FILE = "explanation.json"
CAPTION_FILE = "caption.txt"
LIBRARY_VERSIONS = {name: version for name, version in get_versions().items() if name != "python"}
_HASH_LENGTH = 12
_REFINEMENT_STEP_FACTOR = 20


class Failure(NamedTuple):
    cause: str
    traceback: str = ""


class CallResult(NamedTuple):
    value: Any
    trace: Trace


class Job(ABC):
    artifact_name: ClassVar[str]
    """The file whose presence marks the job as finished."""
    source: Job | None
    """The job whose files this job takes as input."""

    @functools.cached_property
    def directory(self) -> str:
        """The relative path of the result. Jobs share it if and only if their inputs are equal."""
        parent, label, inputs = self._get_identity()
        key = compute_fingerprint([inputs, self.source and self.source.directory, LIBRARY_VERSIONS])
        return f"{parent}/{slugify(label)}-{key[:_HASH_LENGTH]}"

    @property
    @abstractmethod
    def task_spec(self) -> TaskSpec: ...

    @property
    def constraints(self) -> tuple[Advice, ...]:
        """The FORBID rules that any rollout on `task_spec` must obey for this job."""
        return (
            self.source.constraints
            if self.source and self.source.task_spec is self.task_spec
            else ()
        )

    @abstractmethod
    def _get_identity(self) -> tuple[str, str, object]:
        """Return the parent directory, a readable label and the inputs besides `source`."""

    @abstractmethod
    def execute(self, source_files: Files) -> Files: ...


@dataclass(frozen=True)
class RunJob(Job):
    spec: RunSpec
    seed: int
    source: TransferJob | None = None

    artifact_name = "scores.zip"

    @property
    def task_spec(self) -> TaskSpec:
        return self.spec.task_spec

    @property
    def constraints(self) -> tuple[Advice, ...]:
        return self.spec.constraints

    @property
    def is_advised(self) -> bool:
        """Whether the run learns with advice or knowledge, and so has an explanation."""
        spec = self.spec
        return spec.policy is None and bool(spec.advice or spec.knowledge or self.source)

    def _get_identity(self) -> tuple[str, str, object]:
        spec = self.spec
        label = f"{spec.task_spec.label:.40} {spec.policy or spec.learner.name} seed{self.seed}"
        return "runs", label, [spec.fingerprint, self.seed]

    def execute(self, source_files: Files) -> Files:
        spec, rewards = self.spec, array("d")
        if source_files:
            spec = replace(spec, knowledge=source_files[TransferJob.artifact_name].decode())
        with (
            self.task_spec.create_task(self.seed) as task,
            TemporaryDirectory(prefix="coachable-") as path,
        ):
            if spec.policy:
                policy = spec.build_fixed_policy(task, self.seed)
                with PolicyRollout.open(task, policy, self.seed) as rollout:
                    episode_log = rollout.episode_log
                    episode_log.rewards = rewards
                    _run_for_budget(rollout, spec.budget)
                files = {"episodes.csv": format_episodes_csv(episode_log).encode()}
            else:
                agent = spec.build_agent(task, self.seed)
                episode_log = agent.episode_log
                episode_log.rewards = rewards
                evaluator = CheckpointEvaluator(spec.budget) if spec.is_evaluated else None
                agent.learn(*spec.budget, callback=evaluator)
                RunDirectory(Path(path)).write(agent.snapshot())
                files = _build_explanation(agent, induce=False) if self.is_advised else {}
                if evaluator:
                    files[EVALUATIONS_FILE] = EVALUATIONS_ADAPTER.dump_json(evaluator.evaluations)
            Scores.from_episode_log(episode_log).save(Path(path, self.artifact_name))
            return files | read_directory(Path(path))

    @contextlib.contextmanager
    def open_agent(self, files: Files) -> Iterator[Agent]:
        with self.task_spec.create_task(self.seed) as task:
            with open_snapshot_in_files(files, self.directory) as snapshot:
                agent = Agent.restore(snapshot, task, self.spec.agent_advice)
            yield agent


class MappingFile(NamedTuple):
    name: str
    text: str


@dataclass(frozen=True)
class TransferJob(Job):
    source: RunJob
    target: TaskSpec
    method: str | None
    mapping: MappingFile | None
    options: Mapping[str, Any]

    artifact_name = "transferred.knowledge"

    @property
    def task_spec(self) -> TaskSpec:
        return self.target

    def _get_identity(self) -> tuple[str, str, object]:
        label = f"{self.source.spec.task_spec.label:.40} seed{self.source.seed} {self.method or ''}"
        mapping_text = self.mapping and self.mapping.text
        inputs = [self.target.fingerprint, self.method, mapping_text, self.options]
        return "knowledge", label, inputs

    def execute(self, source_files: Files) -> Files:
        with (
            self.source.open_agent(source_files) as agent,
            self.target.create_task(agent.seed) as target,
            TemporaryDirectory(prefix="coachable-") as directory,
        ):
            path = None
            if self.mapping:
                path = Path(directory, self.mapping.name)
                path.write_bytes(self.mapping.text.encode())
            mapped = MappedTarget(target, path, agent.seed)
            report = transfer_agent(agent, mapped, self.method, dict(self.options))
        for warning in report.warnings:
            logging.getLogger(__name__).warning(warning)
        return {self.artifact_name: report.knowledge.text.encode()}


@dataclass(frozen=True)
class _ReportJob(Job):
    """A part of the report that needs the model of one run."""

    source: RunJob
    parent_directory: ClassVar[str]

    @property
    def task_spec(self) -> TaskSpec:
        return self.source.task_spec

    def _get_identity(self) -> tuple[str, str, object]:
        return self.parent_directory, self.task_spec.label, None


class RenderJob(_ReportJob):
    parent_directory, artifact_name = "replays", "replay.gif"

    def execute(self, source_files: Files) -> Files:
        with self.source.open_agent(source_files) as agent:
            replay = render_episode(agent.task, agent.policy, self.source.seed)
        return {self.artifact_name: replay.gif, CAPTION_FILE: replay.caption.encode()}


class ExplainJob(_ReportJob):
    """The explanation of one run with rule induction, which is too slow for every run."""

    parent_directory, artifact_name = "explanations", EXPLANATION_FILE

    def execute(self, source_files: Files) -> Files:
        with self.source.open_agent(source_files) as agent:
            return _build_explanation(agent, induce=True)


class RefineJob(_ReportJob):
    parent_directory, artifact_name = "refinements", "refinement.json"

    def execute(self, source_files: Files) -> Files:
        with self.source.open_agent(source_files) as agent:
            steps = min(_REFINEMENT_STEP_FACTOR * agent.episode_log.total_steps, DEFAULT_STEPS)
            result = refine(agent, steps=steps, seed=agent.seed)
        return {self.artifact_name: json.dumps(asdict(result)).encode()}


def submit_call(
    executor: Executor, function: Callable[..., Any], *args: Any
) -> Future[CallResult | Failure]:
    payload = serialize_value(functools.partial(function, *args))
    # One callable, because Dask would search separate arguments for task keys.
    return executor.submit(functools.partial(execute_call, payload, LIBRARY_VERSIONS))


def execute_call(payload: bytes, versions: Mapping[str, str]) -> CallResult | Failure:
    """Execute a pickled call on one thread, if this worker has the client's library `versions`."""
    for name, version in LIBRARY_VERSIONS.items():
        if version != versions.get(name):
            return Failure(f"a worker has {name} {version}, expected {versions.get(name)}")
    try:
        with get_tracer().trace_call() as recent_paths:
            # Unpickled here, so that its imports are traced and a missing module fails only it.
            call = cloudpickle.loads(payload)
            with threadpool_limits(1):
                value = call()
        return CallResult(value, get_tracer().build_trace(recent_paths))
    except CoachableError as error:
        return Failure(str(error))
    except (Exception, SystemExit) as error:
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())


def slugify(text: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", text.lower()))[:70].strip("-")


def read_directory(directory: Path) -> Files:
    paths = (path for path in sorted(directory.rglob("*")) if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def _build_explanation(agent: Agent, *, induce: bool) -> Files:
    return {EXPLANATION_FILE: json.dumps(asdict(explain(agent, induce=induce))).encode()}


def _run_for_budget(rollout: PolicyRollout, budget: Budget) -> None:
    """Roll out episodes. As in training, the step limit leaves the last one unfinished."""
    max_episodes, max_steps = (limit or math.inf for limit in budget)
    rollout.episode_log.is_step_limited = bool(budget.steps)
    while rollout.episode_log.finished_count < max_episodes:
        for _ in rollout.run_episode(sys.maxsize):
            if rollout.episode_log.total_steps >= max_steps:
                return
