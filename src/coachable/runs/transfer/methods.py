"""A transfer method, applied to samples."""

from dataclasses import dataclass
from typing import Any, Self

from threadpoolctl import threadpool_limits

from coachable.knowledge.inputs import Source, Target
from coachable.knowledge.mapping.views import Mapping
from coachable.knowledge.methods import (
    DEFAULT_METHOD,
    NETWORK_METHOD,
    Method,
    get_method,
)
from coachable.runs.transfer.report import TransferReport
from coachable.storage.config import ConfigModel, validate_config


@dataclass(frozen=True)
class MethodSpec:
    """A transfer method, with all of its options filled in."""

    name: str
    method: Method
    options: ConfigModel

    @classmethod
    def from_name(cls, name: str | None, options: dict[str, Any]) -> Self:
        name = (name or DEFAULT_METHOD).lower()
        method = get_method(name)
        location = f"options of {name}"
        return cls(name, method, validate_config(method.options_class, options, where=location))

    def apply(self, source: Source, target: Target, mapping: Mapping) -> TransferReport:
        if self.name not in (DEFAULT_METHOD, NETWORK_METHOD):
            target.schema.require_discrete(f"the method {self.name}")
        with threadpool_limits(1):
            knowledge = self.method.build_knowledge(source, target, mapping, self.options)
            firing_rates = knowledge.compute_firing_rates(target.schema, target.states)
        return TransferReport(knowledge, mapping, target, firing_rates, self.name)
