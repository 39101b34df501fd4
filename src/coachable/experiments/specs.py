"""Everything that a run depends on except its seed, in a form that can be sent to a worker."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from coachable.envs.contract import Env
from coachable.errors import CoachableError
from coachable.experiments.fingerprints import compute_fingerprint, hash_env_modules
from coachable.knowledge.constraints import select_constraints
from coachable.knowledge.reading import parse_knowledge
from coachable.learning.registry import LearnerSpec
from coachable.rules.schema import Schema
from coachable.rules.syntax import Advice
from coachable.runs.advice_inputs import AdviceFunction, AdviceInput
from coachable.runs.agent import Agent
from coachable.runs.evaluation import Policy, build_advice_policy, build_named_policy
from coachable.runs.naming import SchemaLike
from coachable.runs.task import Task
from coachable.runs.training import Budget
from coachable.storage.archive import Snapshot

RULES_POLICY = "rules"


@dataclass(frozen=True)
class TaskSpec:
    task: str | Callable[[], Env]
    options: Mapping[str, Any]
    schema: Snapshot
    env_spec: EnvSpec | None
    """The Gymnasium registration, which may come from a script that workers do not run."""
    label: str
    fingerprint: str

    @classmethod
    def from_task(
        cls,
        task: str | Callable[[], Env],
        schema: SchemaLike | None,
        options: Mapping[str, Any] | None,
    ) -> Self:
        if isinstance(task, gymnasium.Env):
            raise CoachableError(f"task must be a name or a function that makes an Env, got {task}")
        options = dict(sorted((options or {}).items()))
        options_fingerprint = compute_fingerprint(options)
        with (
            Task.create(task, schema, copy.deepcopy(options)) as created,
            created.pool.borrow() as env,
        ):
            snapshot = created.snapshot()["schema"]  # Raises if an option cannot be stored.
            module_hashes = hash_env_modules(task, env)
            spec = env.unwrapped.spec if created.name else None
        spec = spec and gymnasium.registry.get(spec.id)
        if spec and str(spec.entry_point).startswith("__main__:"):
            creator: Any = load_env_creator(str(spec.entry_point))
            spec = replace(spec, entry_point=creator)
        registration = spec and [spec.entry_point, spec.kwargs, spec.max_episode_steps]
        wrappers = spec and spec.additional_wrappers
        inputs = [task, options_fingerprint, snapshot, registration, wrappers, module_hashes]
        options = {key: options[key] for key in created.options}
        env_spec = None if ":" in created.label else spec  # `module:Id` registers itself.
        return cls(task, options, snapshot, env_spec, created.label, compute_fingerprint(inputs))

    def create_task(self, seed: int = 0) -> Task:
        """Return a task that the caller must close."""
        if self.env_spec:
            gymnasium.registry[self.env_spec.id] = self.env_spec
        return Task.create(self.task, Schema(**self.schema), self.options, seed)


@dataclass(frozen=True)
class RunSpec:
    task_spec: TaskSpec
    budget: Budget
    learner: LearnerSpec
    advice: tuple[AdviceInput, ...] = ()
    knowledge: str | None = None
    """The text of a knowledge file."""
    policy: str | None = None
    """A fixed policy that replaces the learner: `rules`, or a name that `evaluate` accepts."""
    is_evaluated: bool = False
    """Whether a learner's `predict` is measured at checkpoints, and its advice refined."""

    @property
    def agent_advice(self) -> list[Advice | AdviceFunction]:
        return [item if isinstance(item, Advice) else item.function for item in self.advice]

    @property
    def has_advice_function(self) -> bool:
        return not all(isinstance(item, Advice) for item in self.advice)

    @cached_property
    def constraints(self) -> tuple[Advice, ...]:
        return tuple(select_constraints(item for item in self.advice if isinstance(item, Advice)))

    @cached_property
    def fingerprint(self) -> str:
        advice = [item.text if isinstance(item, Advice) else item for item in self.agent_advice]
        actor = self.policy or self.learner.snapshot()
        inputs = [self.task_spec.fingerprint, list(self.budget), actor, advice, self.knowledge]
        return compute_fingerprint(inputs + ["evaluated"] * (self.is_evaluated and not self.policy))

    def build_agent(self, task: Task, seed: int) -> Agent:
        knowledge = None if self.knowledge is None else parse_knowledge(self.knowledge)
        settings = self.learner.snapshot()["settings"]
        return Agent(task, self.agent_advice, knowledge, self.learner.name, seed, settings=settings)

    def build_fixed_policy(self, task: Task, seed: int) -> Policy:
        if self.policy != RULES_POLICY:
            return build_named_policy(str(self.policy), task, seed)
        agent = self.build_agent(task, seed)
        demonstrator = agent.bound_knowledge.demonstrator
        if not (agent.guide or demonstrator):
            raise CoachableError("policy 'rules' has no rules to follow: give advice or knowledge")
        return build_advice_policy(agent.guide, seed, demonstrator)
