"""Value-function transfer: initialize the target's Q-values from the source's."""

import numpy as np

from coachable.advice.sources import InitialValues
from coachable.arrays import Floats
from coachable.knowledge.base import BoundKnowledge, FiringRate
from coachable.knowledge.inputs import Source, Target
from coachable.knowledge.mapping.views import Mapping
from coachable.knowledge.methods import Method
from coachable.knowledge.source_model import SourceModelKnowledge
from coachable.rules.schema import Schema
from coachable.storage.config import ConfigModel


class ValueKnowledge(SourceModelKnowledge):
    KIND = "value"

    def bind(self, schema: Schema) -> BoundKnowledge:
        return BoundKnowledge(values=self._build_initial_values(self.bind_mapping(schema)))

    def compute_firing_rates(self, schema: Schema, states: Floats) -> list[FiringRate]:
        mapping = self.bind_mapping(schema)
        values = self._build_initial_values(mapping)(states)
        rates = (values == np.fmax.reduce(values, axis=1, keepdims=True)).mean(axis=0)
        return [
            FiringRate(f"{schema.actions[action]} has the highest initial value", rates[action])
            for action in mapping.mapped_actions
        ]

    def _build_initial_values(self, mapping: Mapping) -> InitialValues:
        target_actions, view_indices, source_actions = np.array(list_value_sources(mapping)).T
        mapped_actions, group_starts = np.unique(target_actions, return_index=True)

        def compute_initial_values(states: Floats) -> Floats:
            values = np.full((len(states), len(mapping.target.actions)), np.nan)
            candidates = self._compute_values(mapping, states)[:, view_indices, source_actions]
            values[:, mapped_actions] = np.fmax.reduceat(candidates, group_starts, axis=1)
            return values

        return compute_initial_values


def list_value_sources(mapping: Mapping) -> list[tuple[int, int, int]]:
    """Return (target action, view index, source action) for each value that an action may get."""
    return sorted(
        (target_action, view_index, source_action)
        for view_index, view in enumerate(mapping.views)
        for source_action, target_actions in view.actions.items()
        for target_action in target_actions
    )


def _build_knowledge(source: Source, target: Target, mapping: Mapping, _: object) -> ValueKnowledge:
    comment = "Each action's initial value is the maximum of the source's values mapped to it."
    return ValueKnowledge.from_source(source, target, mapping, [comment])


METHOD = Method(ConfigModel, _build_knowledge, ValueKnowledge)
