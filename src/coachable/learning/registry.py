"""The learners, by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from coachable.advice.sources import InitialValues
from coachable.errors import CoachableError, format_unknown_name
from coachable.learning.protocols import Learner
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot
from coachable.storage.config import ConfigModel, validate_config
lazy from coachable.deep.learners.dqn import DqnLearner
lazy from coachable.deep.learners.ppo import PpoLearner
lazy from coachable.deep.learners.settings import DqnSettings, PpoSettings
lazy from coachable.learning.default.learner import DefaultLearner
lazy from coachable.learning.default.settings import DefaultSettings
lazy from coachable.learning.default.vector_learner import VectorLearner
lazy from coachable.learning.svr.learner import SvrLearner
lazy from coachable.learning.svr.settings import Svr2005Settings, Svr2008Settings

DEFAULT_LEARNER = "default"

# The lambdas defer the imports, so that only the selected learner is loaded.
_LEARNERS: dict[str, Callable[[], tuple[type[ConfigModel], Callable[..., Learner]]]] = {
    DEFAULT_LEARNER: lambda: (DefaultSettings, DefaultLearner),
    "svr-2005": lambda: (Svr2005Settings, SvrLearner),
    "svr-2008": lambda: (Svr2008Settings, SvrLearner),
    "ppo": lambda: (PpoSettings, PpoLearner),
    "dqn": lambda: (DqnSettings, DqnLearner),
}


@dataclass(frozen=True)
class LearnerSpec:
    """A learner's name, with all of its settings filled in."""

    name: str
    settings: ConfigModel

    @classmethod
    def from_name(cls, name: str | None = None, settings: Mapping[str, Any] | None = None) -> Self:
        name = (name or DEFAULT_LEARNER).lower()
        if name not in _LEARNERS:
            raise CoachableError(format_unknown_name("learner", name, _LEARNERS))
        settings_class, _ = _LEARNERS[name]()
        location = f"settings of {name}"
        return cls(name, validate_config(settings_class, settings or {}, where=location))

    def build(
        self, schema: Schema, rng: np.random.Generator, initial_values: InitialValues | None = None
    ) -> Learner:
        if schema.vector and isinstance(self.settings, DefaultSettings):
            return VectorLearner(schema, self.settings, rng)
        schema.require_discrete(f"the learner {self.name}")
        _, learner_class = _LEARNERS[self.name]()
        return learner_class(schema, self.settings, rng, initial_values)

    def snapshot(self) -> Snapshot:
        """Return the arguments of `from_name` that recreate this spec."""
        return {"name": self.name, "settings": self.settings.model_dump(mode="json")}
