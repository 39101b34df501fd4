"""The agent: a task, a learner, and its advice and transferred knowledge."""

import contextlib
import math
import numbers
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import cloudpickle
import numpy as np
from threadpoolctl import threadpool_limits

from coachable.advice.status import PolicyStatus
from coachable.arrays import Actions, Bools, Floats
from coachable.envs.contract import Env
from coachable.envs.episode_log import EpisodeLog, History
from coachable.envs.masks import (
    find_mask_columns,
    intersect_masks,
    intersect_schema_masks,
    select_greedy_actions,
)
from coachable.envs.seeding import GlobalRngScope
from coachable.envs.slot import EnvSlot
from coachable.envs.spaces import StateValidator
from coachable.envs.transitions import TransitionBatch
from coachable.envs.usage import UsageMonitor
from coachable.errors import CoachableError
from coachable.knowledge.base import BoundKnowledge, Knowledge
from coachable.knowledge.reading import parse_knowledge, read_knowledge
from coachable.learning.loop import TrainingLoop
from coachable.learning.protocols import AdviceFollower, MeasuresAdvice, OfflineLearner
from coachable.learning.registry import LearnerSpec
from coachable.rules.guide import Guide
from coachable.runs import advice_inputs
from coachable.runs.advice_inputs import AdviceLike, index_by_identity, parse_advice_inputs
from coachable.runs.directory import RunDirectory
from coachable.runs.evaluation import Evaluation, Policy, consult_before, evaluate_policy
from coachable.runs.interrupts import DeferredInterrupt
from coachable.runs.lander_migration import migrate_lander_run
from coachable.runs.naming import SchemaLike
from coachable.runs.rule_usage import RuleUsageLog
from coachable.runs.stateful_advice import AnswerLog
from coachable.runs.task import Task, TaskLike
from coachable.runs.tensorboard import TensorBoardLogger
from coachable.storage.archive import Snapshot
from coachable.storage.validation import catch_corruption, validate_keys, validate_structure
lazy from coachable.runs.experience import imitate_logged_policy, load_experience

type PathLike = str | os.PathLike[str]


class Agent:
    """Learns a task, using any advice or transferred knowledge that it is given.

    Args:
        task: A TASK name, an `Env`, a function that makes one, or a `VectorEnv`.
        advice: A path, `parse_advice(text)`, a function from observation to action or None, or
            a list of these.
        start_from: What `transfer` returned, or the path of a knowledge file.
        learner: `"default"`, `"svr-2005"`, `"svr-2008"`, `"ppo"` or `"dqn"`.
        seed: The same seed gives the same run. Without one, `agent.seed` is drawn at random.
        settings: Changes to the learner's settings.
        schema: Names for the task's features and actions: a `Schema` or a TOML file.
        task_options: Keyword arguments for a named task's environment.
        experience: A CSV log with rewards. The agent learns from it now, and takes its policy as
            advice.
    """

    def __init__(
        self,
        task: TaskLike,
        advice: AdviceLike = None,
        start_from: Knowledge | PathLike | None = None,
        learner: str | None = None,
        seed: int | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
        schema: SchemaLike | None = None,
        task_options: Mapping[str, Any] | None = None,
        experience: PathLike | None = None,
    ) -> None:
        self.seed = secrets.randbits(32) if seed is None else parse_count("seed", seed)
        self.learner_spec = LearnerSpec.from_name(learner, settings)
        if isinstance(start_from, str | os.PathLike):
            start_from = read_knowledge(Path(start_from))
        elif not isinstance(start_from, Knowledge | None):
            raise CoachableError(
                "start_from must be the result of transfer() or the path of a knowledge file, "
                f"got {type(start_from).__name__}"
            )
        self.knowledge = start_from
        self.task = Task.create(task, schema, task_options, self.seed)
        with contextlib.ExitStack() as on_error:
            on_error.enter_context(self.task)
            self._initialize(advice)
            if experience is not None:
                self._pretrain(experience)
            on_error.pop_all()

    def _initialize(self, advice: AdviceLike) -> None:
        # An option that cannot be stored must fail before the training, not after it.
        self.task.snapshot()
        self.schema, knowledge = self.task.schema, self.knowledge
        self.bound_knowledge = knowledge.bind(self.schema) if knowledge else BoundKnowledge()
        self.rule_usage = RuleUsageLog(self.schema)
        self._validator = StateValidator(self.schema)
        self._mask_columns = find_mask_columns(self.task.codec, self.schema.mask_size)
        self._rng_scope = GlobalRngScope(self.seed)
        self._function_names: dict[object, str] = {}
        self._answer_logs: dict[str, AnswerLog] = {}
        self._envs: list[Env] = []
        self._usage_monitor: UsageMonitor | None = None
        self._own_file_signatures: set[object] = set()

        learner_seed, self._reset_seed = np.random.SeedSequence(self.seed).spawn(2)
        rng = np.random.default_rng(learner_seed)
        self.learner = self.learner_spec.build(self.schema, rng, self.bound_knowledge.values)
        learner = self.learner
        self._find_advised_actions = (
            learner.find_advised_actions if isinstance(learner, AdviceFollower) else None
        )
        self._loop = TrainingLoop(
            self.learner,
            rng,
            self._create_slot,
            lambda batch: self.rule_usage.record_batch(batch, self.guide),
            self.bound_knowledge.demonstrator,
            self.task.lockstep,
        )
        self._set_advice(parse_advice_inputs(advice))
        if knowledge and knowledge.is_proven and isinstance(learner, OfflineLearner):
            learner.start_cautiously()

    def _pretrain(self, path: PathLike) -> None:
        if not isinstance(path, str | os.PathLike):
            raise CoachableError(f"experience must be a path, got {type(path).__name__}")
        if not isinstance(self.learner, OfflineLearner):
            name = self.learner_spec.name
            raise CoachableError(f"experience needs the default learner, got {name}")
        batch = load_experience(Path(path), self.task)
        with threadpool_limits(1):
            self.advise(imitate_logged_policy(batch, self.guide, self.seed))
            if filtered := self._loop.filter_batch(batch):
                self.learner.pretrain(filtered)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy continues as a saved run does, but it holds the task and any functions."""
        task = self.task
        source = task.name or (task.make_env() if task.has_shared_env else task.pool.factory)
        functions = [item for item in self.advice if isinstance(item, advice_inputs.NamedFunction)]
        return _unpickle_agent, (
            type(self),
            cloudpickle.dumps((self.snapshot(), source, functions)),
        )

    def close(self) -> None:
        """Close the environments that the agent made. An `Env` that was passed in stays open."""
        self._detach_usage_monitor()
        self._loop.discard_slots()
        self._envs = []
        self.task.close()

    @property
    def episode_log(self) -> EpisodeLog:
        return self._loop.episode_log

    @property
    def history(self) -> History:
        """Every finished episode so far."""
        return self.episode_log.get_history()

    @property
    def policy(self) -> Policy:
        """That of `predict`, for rollouts."""
        return consult_before(self.select_actions, self.guide)

    @property
    def policy_status(self) -> PolicyStatus:
        """Whether `predict` follows the advice or the agent, and the measured return of each."""
        if isinstance(self.learner, MeasuresAdvice):
            return self.learner.get_policy_status()
        return PolicyStatus("agent", None, None)

    @property
    def is_between_episodes(self) -> bool:
        """Whether an agent saved now would continue exactly as this one will."""
        return not self._loop.active_episodes

    @property
    def is_consistent(self) -> bool:
        """False if an exception interrupted an update."""
        return self._loop.is_consistent

    def learn(
        self,
        episodes: int | None = None,
        steps: int | None = None,
        *,
        callback: Callable[[Agent], object] | None = None,
        tensorboard: PathLike | None = None,
    ) -> History:
        """Train for `episodes` or `steps` more; given both, until either is reached.

        Args:
            callback: Called after each episode and each update. It may advise or save the agent,
                and it stops the training by returning True.
            tensorboard: A directory for logs of the returns, the losses and each rule's trust.

        Returns:
            The episodes that finished in this call.
        """
        if episodes is None and steps is None:
            raise CoachableError("learn() requires episodes or steps; both are None")
        log, loop, lockstep = self.episode_log, self._loop, self.task.lockstep
        episode_count = math.inf if episodes is None else parse_count("episodes", episodes)
        step_count = math.inf if steps is None else parse_count("steps", steps)
        log.is_step_limited = steps is not None
        self._detach_usage_monitor()
        continued_episodes, first_new_episode = loop.active_episodes, len(log.steps)
        try:
            # With more threads, the order of sums and so the run would depend on the machine.
            with (
                threadpool_limits(1),
                self._rng_scope,
                DeferredInterrupt() as interrupt,
                self._open_logger(tensorboard) as record_progress,
            ):
                for _ in loop.run(log.finished_count + episode_count, log.total_steps + step_count):
                    record_progress()
                    if callback and self._run_callback(callback):
                        break
                    interrupt.raise_if_pending(is_safe_point=self.is_between_episodes)
                loop.flush()
                interrupt.raise_if_pending()
        finally:
            if self.task.has_shared_env and loop.active_episodes:
                self._usage_monitor = UsageMonitor(lockstep.envs if lockstep else self._envs[0])
        return log.get_history([*continued_episodes, *range(first_new_episode, len(log.steps))])

    def evaluate(self, episodes: int = 100, seed: int = 0) -> Evaluation:
        """Measure the policy of `predict`, on episodes that training does not use."""
        if not (episode_count := parse_count("episodes", episodes)):
            raise CoachableError("episodes must be at least 1, got 0")
        self.release_shared_env()
        return evaluate_policy(self.task, self.policy, episode_count, parse_count("seed", seed))

    def release_shared_env(self) -> None:
        """End the training episode if a rollout needs its environment, or its advice's state."""
        with self.task.pool.borrow() as env:
            if self.guide.is_stateful or any(env.unwrapped is x.unwrapped for x in self._envs):
                self._loop.abandon_episodes()

    def advise(self, advice: AdviceLike) -> None:
        """Add advice, at any time."""
        self._set_advice([*self.advice, *parse_advice_inputs(advice)])

    def withdraw(self, advice: AdviceLike = None) -> None:
        """Remove advice as it was given or, with no argument, all of it."""
        current = index_by_identity(self.advice)
        removed = current if advice is None else index_by_identity(parse_advice_inputs(advice))
        if removed.keys() - current.keys():
            raise CoachableError("cannot withdraw advice that the agent does not have")
        self._set_advice(item for key, item in current.items() if key not in removed)

    def predict(
        self,
        observation: Any,
        state: object = None,
        episode_start: object = None,
        deterministic: bool = True,
        *,
        action_mask: Any = None,
        action_masks: Any = None,
    ) -> tuple[Any, None]:
        """Return the action for one observation, or an array of actions for a batch.

        `state` and the None that is returned are for Stable-Baselines3's helpers.
        With `deterministic=False` the agent explores as it does in training.

        Args:
            episode_start: True resets any advice that keeps state.
            action_mask: Which actions are allowed. A mask in a Dict observation applies too.
            action_masks: The same, under sb3-contrib's name.
        """
        flat = self._flatten_observation(observation)
        states = flat.reshape(-1, flat.shape[-1])
        masks = self._combine_masks(states, action_mask, action_masks)
        if self.guide.is_stateful:
            self._loop.abandon_episodes()
            starts = np.broadcast_to(np.asarray(episode_start, np.bool_), len(states))
            self.guide.consult(states, range(len(states)), starts)
        actions = (self.select_actions if deterministic else self._sample_actions)(states, masks)
        if vector := self.schema.vector:
            return vector.encode(actions[0] if flat.ndim == 1 else actions), None
        first = self.schema.first_action
        return (actions.item() + first if flat.ndim == 1 else actions + first), None

    def values(self, observation: Any) -> Floats:
        """Return the value of each action, advice included, for one observation or a batch.

        That of a forbidden action is -inf.
        """
        self.schema.require_discrete("values()")
        flat = self._flatten_observation(observation)
        states = flat.reshape(-1, flat.shape[-1])
        values = self.learner.values(states, self._combine_masks(states))
        if constraints := self.guide.hard_constraints:
            values = np.where(constraints.compute_forbidden(states), -np.inf, values)
        return values[0] if flat.ndim == 1 else values

    def select_actions(self, states: Floats, masks: Bools | None) -> Actions:
        """Return the greedy actions for flat states and the environment's masks."""
        if constraints := self.guide.hard_constraints:
            masks = constraints.restrict_masks(states, self._fill_masks(states, masks))
        if (find := self._find_advised_actions) and (actions := find(states, masks)) is not None:
            return actions
        values = self.learner.values(states, masks)
        if self.schema.vector:
            return values
        return values.argmax(axis=1) if masks is None else select_greedy_actions(values, masks)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a run directory.

        Args:
            overwrite: Needed to replace a run that this agent did not save or load, or a file that
                the user wrote or edited.
        """
        directory = RunDirectory(Path(path))
        with directory.lock():
            if not overwrite and directory.file_signature not in self._own_file_signatures:
                directory.require_no_run("pass overwrite=True to replace it")
            snapshot = self.snapshot()
            directory.claim_files(snapshot, overwrite=overwrite)
            directory.write(snapshot)
            self._own_file_signatures.add(directory.file_signature)
            directory.draw_curve(self.history, self.task.label)

    @classmethod
    def load(
        cls,
        path: PathLike,
        task: TaskLike | None = None,
        advice: AdviceLike = None,
        *,
        task_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Open a run directory. This runs no code from it, and imports nothing that it names.

        Args:
            task: Needed for more training if the task was an `Env`, a function or a `module:Id`.
            advice: The functions that advised the run, in their order. Other advice is added.
            task_options: Changes to the stored task options.
        """
        directory = RunDirectory(Path(path))
        signature = directory.file_signature
        with directory.open_snapshot() as snapshot:
            agent = cls.restore(snapshot, task, advice, task_options)
        agent._own_file_signatures.add(signature)
        return agent

    def snapshot(self) -> Snapshot:
        """Return the whole agent as JSON values and arrays."""
        loop, feature_count = self._loop.snapshot(), len(self.schema.features)
        answers = [[name, log.snapshot(feature_count)] for name, log in self._answer_logs.items()]
        return {
            "task": self.task.snapshot(),
            "learner": self.learner_spec.snapshot(),
            "seed": self.seed,
            "advice": advice_inputs.snapshot_advice(self.advice),
            "knowledge": None if self.knowledge is None else self.knowledge.text,
            "loop": loop,
            "rule_usage": self.rule_usage.snapshot(),
        } | ({"answers": answers} if answers else {})

    @classmethod
    def restore(
        cls,
        snapshot: Snapshot,
        task: TaskLike | None = None,
        advice: AdviceLike = None,
        task_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Return the agent of a snapshot. The other arguments are those of `load`."""
        with catch_corruption():
            snapshot = migrate_lander_run(snapshot)
            seed = parse_count("seed", snapshot["seed"])
            live_task = stored_task = Task.restore(snapshot["task"], seed)
        inputs = parse_advice_inputs(advice)
        if task is None and task_options:
            with (
                stored_task,
                stored_task.pool.borrow(),
            ):  # Raises if the name would import a module.
                task = stored_task.name
        if task is not None:
            live_task = stored_task.with_environment(task, task_options, seed)
        with contextlib.ExitStack() as on_error, catch_corruption():
            on_error.enter_context(live_task)
            knowledge = snapshot["knowledge"]
            agent = cls(
                live_task,
                advice_inputs.restore_advice(snapshot["advice"], inputs),
                None if knowledge is None else parse_knowledge(knowledge),
                snapshot["learner"]["name"],
                seed,
                settings=snapshot["learner"]["settings"],
            )
            agent._restore_training(snapshot)
            # `train` adds its budget to a checkpoint, and `task` may have other options.
            restored = agent.snapshot() | {"task": stored_task.snapshot()}
            optional = {"budget": None, "answers": None}
            validate_keys(snapshot | optional, restored | optional, "run")
            agent.task = live_task  # It owns the environments, unlike the constructor's copy.
            on_error.pop_all()
        if index_by_identity(inputs).keys() - index_by_identity(agent.advice).keys():
            agent.advise(inputs)
        return agent

    def _restore_training(self, snapshot: Snapshot) -> None:
        loop, template = snapshot["loop"], self._loop.snapshot()
        if loop["batch"] is not None:
            template["batch"] = TransitionBatch.empty(self.schema).snapshot()
        ranges = {} if self.schema.vector else {"actions": range(len(self.schema.actions))}
        validate_structure(loop, template, "loop", **ranges)
        for name, answers in snapshot.get("answers", ()):
            if log := self._answer_logs.get(name):
                validate_structure(answers, log.snapshot(len(self.schema.features)), "answers")
                log.restore(answers)
        self._loop.restore(loop)
        self.rule_usage = RuleUsageLog.restore(snapshot["rule_usage"], self.schema)

    def _set_advice(self, inputs: Iterable[advice_inputs.AdviceInput]) -> None:
        self._loop.flush()
        inputs = index_by_identity(inputs).values()
        reserved = {usage.location for usage in self.rule_usage.rules.values()}
        advice = tuple(advice_inputs.assign_unique_names(inputs, self._function_names, reserved))
        sources = advice_inputs.bind_advice(advice, self.task, self._answer_logs)
        self.guide = Guide(self.schema, [*self.bound_knowledge.advice, *sources])
        self.advice: tuple[advice_inputs.AdviceInput, ...] = advice
        self._loop.advise(self.guide)

    def _create_slot(self, episode_log: EpisodeLog) -> EnvSlot | None:
        if lockstep := self.task.lockstep:
            if len(self._envs) == len(lockstep.members):
                return None
            env: Env = lockstep.members[len(self._envs)]
        else:
            env = self.task.make_env()
            if any(env.unwrapped is other.unwrapped for other in self._envs):
                return None
        self._envs.append(env)
        return self.task.create_slot(env, episode_log, self._reset_seed)

    def _detach_usage_monitor(self) -> None:
        if self._usage_monitor and self._usage_monitor.detach():
            self._loop.abandon_episodes()
        self._usage_monitor = None

    @contextlib.contextmanager
    def _open_logger(self, directory: PathLike | None) -> Iterator[Callable[[], None]]:
        """Yield a function that logs the progress since its last call."""
        if directory is None:
            yield lambda: None
            return
        logger = TensorBoardLogger(Path(directory), self.episode_log, self._loop.active_episodes)
        with contextlib.closing(logger):
            yield lambda: logger.record(self.learner, self.guide)
            logger.record(self.learner, self.guide, is_final=True)

    def _run_callback(self, callback: Callable[[Agent], object]) -> bool:
        with self._rng_scope.suspend():
            result = callback(self)
        return isinstance(result, bool | np.bool_) and bool(result)

    def _flatten_observation(self, observation: Any) -> Floats:
        flat = self.task.codec.flatten(observation)
        self._validator.validate(flat)
        return flat

    def _sample_actions(self, states: Floats, masks: Bools | None) -> Actions:
        masks = self.guide.hard_constraints.restrict_masks(states, self._fill_masks(states, masks))
        return self.learner.explore(states, masks)

    def _fill_masks(self, states: Floats, masks: Bools | None) -> Bools:
        return np.ones((len(states), self.schema.mask_size), bool) if masks is None else masks

    def _combine_masks(self, states: Floats, *arguments: Any) -> Bools | None:
        """Return what the mask `arguments` and any mask in `states` allow, or None without any."""
        masks = [mask for mask in arguments if mask is not None]
        if self._mask_columns:
            masks.append(states[:, self._mask_columns])
        if not masks:
            return None
        if not self.schema.mask_size:
            raise CoachableError("a continuous action has no mask: bound it with FORBID")
        parsed = [intersect_schema_masks([mask], self.schema) for mask in masks]
        for mask in parsed:
            if len(mask) not in (1, len(states)):
                raise CoachableError(f"expected 1 or {len(states)} action masks, got {len(mask)}")
        return intersect_masks([self._fill_masks(states, None), *parsed], self.schema.mask_size)


def _unpickle_agent(cls: type[Agent], data: bytes) -> Agent:
    return cls.restore(*cloudpickle.loads(data))


def parse_count(name: str, value: float) -> int:
    if not isinstance(value, numbers.Real) or value < 0 or not float(value).is_integer():
        raise CoachableError(f"{name} must be a non-negative integer, got {value!r}")
    return int(value)
