"""The interface that all transferred knowledge implements."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

from coachable.advice.sources import InitialValues
from coachable.arrays import Floats
from coachable.knowledge.generated_files import has_user_edits
from coachable.learning.protocols import Demonstrator
from coachable.rules.guide import Guide, ValuedAdvice
from coachable.rules.schema import Schema
from coachable.rules.syntax import Advice
from coachable.storage.outputs import write_output

PROVEN_COMMENT = "# Far better than random play on the target, so training overrides it cautiously."


class BoundKnowledge(NamedTuple):
    """Knowledge bound to a task's schema, in the three forms that the training loop accepts."""

    advice: tuple[Advice | ValuedAdvice, ...] = ()
    values: InitialValues | None = None
    demonstrator: Demonstrator | None = None


class FiringRate(NamedTuple):
    """A rule, or another component of knowledge, and the fraction of states where it fires."""

    text: str
    rate: float


class Knowledge(ABC):
    """The contents of a knowledge file. It is self-contained, with no reference to a run."""

    @property
    @abstractmethod
    def text(self) -> str:
        """The file's contents, which `parse_knowledge` accepts."""

    @abstractmethod
    def bind(self, schema: Schema) -> BoundKnowledge:
        """Resolve all names against `schema`, or raise an error that lists incompatible ones."""

    @property
    def forward_pass_count(self) -> int:
        """The number of frozen-model evaluations per state."""
        return 0

    @property
    def is_proven(self) -> bool:
        return PROVEN_COMMENT in self.text

    def compute_firing_rates(self, schema: Schema, states: Floats) -> list[FiringRate]:
        guide = Guide(schema, self.bind(schema).advice)
        rates = guide.compute_fired(states).mean(axis=0).tolist()
        return [FiringRate(rule.text, rate) for rule, rate in zip(guide.rules, rates, strict=True)]

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the file. Replacing one that the user wrote or edited needs `overwrite`."""
        overwrite = overwrite or not has_user_edits(Path(path))
        write_output(Path(path), self.text.encode(), overwrite=overwrite)
