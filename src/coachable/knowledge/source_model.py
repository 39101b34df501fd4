"""Knowledge that contains the source's frozen model, and the mapping used to evaluate it."""

from typing import ClassVar, Self

import numpy as np

from coachable.arrays import Floats
from coachable.errors import CoachableError
from coachable.knowledge.base import Knowledge
from coachable.knowledge.document import DATA_SECTION, Document
from coachable.knowledge.frozen_model import FrozenModel
from coachable.knowledge.inputs import Source, Target
from coachable.knowledge.mapping.binding import bind_mapping
from coachable.knowledge.mapping.file import MappingFile, format_names
from coachable.knowledge.mapping.statistics import FeatureStatistics
from coachable.knowledge.mapping.views import Mapping
from coachable.knowledge.shape import is_positional
from coachable.rules.schema import Schema
from coachable.storage.validation import validate_keys, validate_structure

MAX_FORWARD_PASSES = 100
"""Each remap adds a forward pass of the source's model, and chained transfers multiply them."""


class SourceModelKnowledge(Knowledge):
    KIND: ClassVar[str]

    def __init__(self, document: Document, *extra_sections: str) -> None:
        document.validate_sections(*extra_sections, "mapping", DATA_SECTION)
        self._document = document
        self._mapping_file = MappingFile.parse(document.sections["mapping"], document.source)
        with document.open_data() as data:
            self.model = FrozenModel(data["model"])
            state = np.zeros(len(self.model.schema.features))
            template = dict.fromkeys(FeatureStatistics._fields, state)
            validate_structure(data["statistics"], template, "statistics")
            self._statistics = FeatureStatistics(**data["statistics"])
            self._target_label, self._target = str(data["label"]), Schema(**data["target"])
            keys = dict.fromkeys(("model", "statistics", "label"))
            validate_keys(data, keys | {"target": self._target.snapshot()}, "data")
            self.model.values(self._statistics.mean[None])  # A corrupt model must fail here.
        if self.forward_pass_count > MAX_FORWARD_PASSES:
            raise CoachableError(
                f"{document.source} would evaluate {self.forward_pass_count:,} models for each "
                f"state; the limit is {MAX_FORWARD_PASSES}: use fewer remaps or chained transfers"
            )

    @classmethod
    def from_source(
        cls, source: Source, target: Target, mapping: Mapping, comments: list[str], **sections: str
    ) -> Self:
        if not source.schema.vector:
            source.compute_action_gaps()  # Raises for an untrained source.
        data = {
            "model": source.freeze_model(),
            "statistics": source.statistics._asdict(),
            "label": target.label,
            "target": target.schema.snapshot(),
        }
        edit_hint = f"Edit any section except {DATA_SECTION}, which is the source's frozen model."
        comments = [f"From {source.label}, for {target.label}.", *comments, edit_hint]
        return cls(Document.compose(cls.KIND, comments, sections | {"mapping": mapping.text}, data))

    @property
    def text(self) -> str:
        return self._document.text

    @property
    def forward_pass_count(self) -> int:
        return len(self._mapping_file.views) * self.model.forward_pass_count

    def bind_mapping(self, schema: Schema) -> Mapping:
        if names := self._find_incompatible_names(schema):
            raise CoachableError(
                f"{self._document.source} was made for {self._target_label}, and these names "
                f"are incompatible with this task: {format_names(names)}"
            )
        return bind_mapping(self._mapping_file, self.model.schema, self._statistics, schema)

    def _compute_values(self, mapping: Mapping, states: Floats) -> Floats:
        """Return Q-values of shape (states, views, source actions), NaN for inactive views."""
        values = self.model.values(mapping.compute_source_states(states))
        values = values.reshape(len(states), len(mapping.views), len(mapping.source.actions))
        if not mapping.is_conditional:
            return values
        return np.where(mapping.compute_active_views(states)[:, :, None], values, np.nan)

    def _find_incompatible_names(self, schema: Schema) -> list[str]:
        """Return the used names that `schema` lacks. Positional names require an equal shape."""
        features, actions = self._mapping_file.list_target_names()
        incompatible: list[str] = []
        for indices, expected, actual in (
            (map(self._target.find_feature, features), self._target.features, schema.features),
            (map(self._target.find_action, actions), self._target.actions, schema.actions),
        ):
            used_names = [expected[index] for index in indices if index is not None]
            incompatible += [name for name in used_names if name not in actual]
            if expected and is_positional(expected[0]) and is_positional(actual[0]):
                incompatible += sorted(set(expected) ^ set(actual))
        return list(dict.fromkeys(incompatible))
