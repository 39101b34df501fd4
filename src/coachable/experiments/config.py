"""The schema of an experiment file."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from coachable.experiments.scores import Axis, Measure
from coachable.experiments.specs import RULES_POLICY
from coachable.learning.registry import DEFAULT_LEARNER
from coachable.storage.config import ConfigModel

MAX_RUN_COUNT = 100_000

_Count = Annotated[int, Field(gt=0, strict=True)]
_LOWERCASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_WRAP_STRING = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class RunConfig(ConfigModel):
    """The keys whose top-level values are the defaults of every source and condition."""

    task: str | None = None
    task_options: dict[str, Any] = Field(default_factory=dict)
    schema_file: str | None = Field(default=None, alias="schema")
    learner: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    episodes: _Count | None = None
    steps: _Count | None = None
    seeds: Annotated[_Count, Field(le=MAX_RUN_COUNT)] = 10
    first_seed: int = Field(default=0, ge=0, strict=True)

    @model_validator(mode="after")
    def _validate_budget(self) -> Self:
        if self.episodes and self.steps:
            raise ValueError(f"give episodes ({self.episodes}) or steps ({self.steps}), not both")
        return self

    def apply_defaults(self, defaults: RunConfig) -> Self:
        """Fill in unset keys. Options are inherited only by the same task or learner."""
        unset = RunConfig.model_fields.keys() - self.model_fields_set
        update = {name: getattr(defaults, name) for name in unset}
        if self.task is None or self.task.lower() == (defaults.task or "").lower():
            update["task_options"] = defaults.task_options | self.task_options
        else:
            update |= {"task_options": self.task_options, "schema_file": self.schema_file}
        default_learner = (defaults.learner or DEFAULT_LEARNER).lower()
        is_same_learner = self.learner is None or self.learner.lower() == default_learner
        update["settings"] = (defaults.settings if is_same_learner else {}) | self.settings
        if self.episodes or self.steps:
            update |= {"episodes": self.episodes, "steps": self.steps}
        return self.model_copy(update=update)


class SourceConfig(RunConfig):
    advice: Annotated[tuple[str, ...], _WRAP_STRING] = ()
    start_from: str | None = Field(default=None, alias="from")


class TransferConfig(ConfigModel):
    source: str
    method: str | None = None
    mapping: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)


class ConditionConfig(SourceConfig):
    transfer: TransferConfig | None = None
    policy: Annotated[str | None, _LOWERCASE] = None

    @model_validator(mode="after")
    def _validate_knowledge(self) -> Self:
        if self.transfer and self.start_from:
            raise ValueError(f"give transfer or from ('{self.start_from}'), not both")
        has_rules = self.advice or self.start_from or self.transfer
        if self.policy == RULES_POLICY and not has_rules:
            raise ValueError("policy 'rules' has no rules to follow: give advice, from or transfer")
        if self.policy not in (None, RULES_POLICY) and has_rules:
            raise ValueError(f"only the policy 'rules' takes advice, got '{self.policy}'")
        return self


class MetricOptions(ConfigModel):
    """How to measure a set of conditions. Unset options are derived from their runs."""

    measure: Annotated[Measure | None, _LOWERCASE] = None
    axis: Annotated[Axis | None, _LOWERCASE] = None
    window: _Count | None = None
    """In units of `axis`."""
    threshold: float | None = None
    streak: _Count | None = None
    """The number of consecutive episodes whose mean must reach `threshold`."""

    @model_validator(mode="after")
    def _validate_axis(self) -> Self:
        if (self.measure, self.axis) == ("reward", "episodes"):
            raise ValueError("axis must be 'steps' when measure is 'reward', got 'episodes'")
        return self


class FigureConfig(MetricOptions):
    about: str = ""
    conditions: Annotated[tuple[str, ...], _WRAP_STRING] = ()
    baseline: str | None = None


class ExperimentFile(RunConfig, MetricOptions):
    title: str | None = None
    about: str = ""
    baseline: str | None = None
    evaluate: bool = False
    sources: dict[str, SourceConfig] = Field(default_factory=dict)
    conditions: dict[str, ConditionConfig] = Field(min_length=1)
    figures: dict[str, FigureConfig] = Field(default_factory=dict)
