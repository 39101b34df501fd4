"""The arguments of `train`, and whether a stored run matches them."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coachable.errors import CoachableError
from coachable.knowledge.reading import read_knowledge
from coachable.learning.protocols import MeasuresAdvice
from coachable.learning.registry import LearnerSpec
from coachable.runs.advice_inputs import (
    LOGGED_POLICY_NAME,
    AdviceFunction,
    index_by_identity,
    parse_advice_inputs,
)
from coachable.runs.agent import Agent
from coachable.runs.naming import apply_names
from coachable.runs.task import Task
from coachable.storage.archive import Snapshot
from coachable.storage.validation import catch_corruption
from coachable.storage.values import encode_value

_STRUCTURAL_SETTINGS = {
    "share_weights",
    "memory",
    "tiles",
    "net_arch",
    "one_hot_size",
    "n_steps",
    "buffer_size",
}
_CHANGE_HINT = "add --change-settings to go on with new ones"


@dataclass(frozen=True)
class TrainingRequest:
    """An empty field takes its default or, when resuming, the stored run's value."""

    task: str
    task_options: Mapping[str, Any]
    schema: Path | None
    advice: Sequence[Path]
    functions: Sequence[AdviceFunction]
    start_from: Path | None
    learner: str | None
    settings: Mapping[str, Any]
    seed: int | None
    experience: Path | None = None
    """A stored run has it already."""

    def create_agent(self) -> Agent:
        return Agent(
            self.task,
            [*self.advice, *self.functions],
            self.start_from,
            self.learner,
            self.seed or 0,
            settings=self.settings,
            schema=self.schema,
            task_options=self.task_options,
            experience=self.experience,
        )

    def resume_agent(
        self, snapshot: Snapshot, *, change_advice: bool = False, change_settings: bool = False
    ) -> Agent:
        """Return the stored agent, provided that this request differs from it only as allowed."""
        with catch_corruption():
            stored_task = Task.restore(snapshot["task"])
            function_count = sum("function" in entry for entry in snapshot["advice"])
            spec = LearnerSpec.from_name(**snapshot["learner"])
        if stored_task.name and not stored_task.has_name(self.task):
            raise CoachableError(f"cannot resume: the run's task is {stored_task.name}")
        if self.learner and self.learner.lower() != spec.name:
            raise CoachableError(f"cannot resume: the run's learner is {spec.name}")
        snapshot = snapshot | {"learner": self._merge_settings(spec, change_settings).snapshot()}
        # A run of an unnamed task stored no options, so the requested ones are its only source.
        merged = _serialize_options({**stored_task.options, **self.task_options})
        has_new_options = bool(stored_task.name) and merged != _serialize_options(
            stored_task.options
        )
        if has_new_options and not change_settings:
            problem = f"the run's task options are {dict(stored_task.options)}"
            raise CoachableError(f"cannot resume: {problem}; {_CHANGE_HINT}")
        agent = Agent.restore(
            snapshot, self.task, self.functions[:function_count], self.task_options
        )
        with contextlib.ExitStack() as on_error:
            on_error.enter_context(agent)
            self._apply_to(agent, change_advice=change_advice)
            on_error.pop_all()
        if has_new_options and isinstance(agent.learner, MeasuresAdvice):
            agent.learner.reset_evidence()
        return agent

    def _merge_settings(self, spec: LearnerSpec, may_change: bool) -> LearnerSpec:
        stored = spec.snapshot()["settings"]
        spellings = {key.lower(): key for key in stored}
        overrides = {spellings.get(key.lower(), key): value for key, value in self.settings.items()}
        merged = LearnerSpec.from_name(spec.name, stored | overrides)
        for key, value in merged.snapshot()["settings"].items():
            # A gamma of None has two horizons, and so another network.
            is_structural = key in _STRUCTURAL_SETTINGS or (
                key == "gamma" and None in (value, stored[key])
            )
            if value != stored[key] and (is_structural or not may_change):
                remedy = "what it has stored depends on that" if is_structural else _CHANGE_HINT
                raise CoachableError(f"cannot resume: the run has {key}={stored[key]}; {remedy}")
        return merged

    def _apply_to(self, agent: Agent, *, change_advice: bool) -> None:
        requested = index_by_identity(parse_advice_inputs([*self.advice, *self.functions]))
        stored = index_by_identity(
            item for item in agent.advice if getattr(item, "source", None) != LOGGED_POLICY_NAME
        )
        if change_advice:
            agent.withdraw([stored[key] for key in stored.keys() - requested.keys()])
            agent.advise(list(requested.values()))
        elif requested.keys() - stored.keys() or (self.advice and stored.keys() - requested.keys()):
            raise CoachableError(
                "cannot resume: the run has other advice; add --change-advice to replace it"
            )
        if difference := self._find_difference(agent):
            raise CoachableError(f"cannot resume: {difference}")

    def _find_difference(self, agent: Agent) -> str | None:
        task = agent.task
        if self.seed not in (None, agent.seed):
            return f"the run's seed is {agent.seed}"
        if apply_names(task.schema, self.schema) != task.schema:
            return "the run has another schema"
        stored_text = agent.knowledge and agent.knowledge.text
        if self.start_from and read_knowledge(self.start_from).text != stored_text:
            return f"the run did not start from what {self.start_from} holds"
        return None


def _serialize_options(options: Mapping[str, Any]) -> str:
    return json.dumps(encode_value(dict(options)), sort_keys=True, default=repr)
