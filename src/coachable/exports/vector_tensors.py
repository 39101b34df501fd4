"""Actions that have dimensions as ONNX. It mirrors `Guidance.blend`."""

import numpy as np

from coachable.advice.vector_sources import ActionCodec
from coachable.exports.rule_tensors import GraphTranslator
from coachable.exports.tensors import Tensor, concatenate
from coachable.rules.guide import Guide


class GuidanceTensors:
    """`allowed` is (batch, mask columns), and None for a continuous action."""

    def __init__(self, guide: Guide, translator: GraphTranslator, allowed: Tensor | None) -> None:
        assert guide.schema.vector is not None
        self._vector = vector = guide.schema.vector
        self._codec, self._allowed = ActionCodec(vector), allowed
        self._advised = translator.translate(guide.advised_nodes)
        nodes = guide.hard_constraints.bound_nodes or [
            *map(guide.graph.add_constant, x) for x in vector.bounds
        ]
        self._low, self._high = map(
            translator.translate, (nodes[: len(vector)], nodes[len(vector) :])
        )

    def blend(self, codes: Tensor | None, override_rate: float) -> Tensor:
        """Without `codes`, what no rule sets is at its center, or is the first allowed category."""
        vector, codec = self._vector, self._codec
        is_open = self._advised.apply("IsNaN")
        if vector.is_categorical:
            advised = self._select_categories(self._compute_distances(self._advised) * -1)
            advised_codes = (self._compute_distances(advised) > 0).select(0, 1)
            is_open = is_open.take(vector.column_dimensions)
        else:
            advised_codes = (self._project(self._advised) - codec.centers) / codec.radii
        codes = is_open.select(0, 0) if codes is None else codes
        blended = override_rate * codes + (1 - override_rate) * advised_codes
        codes = is_open.select(codes, blended)
        if vector.is_categorical:
            return self._select_categories(codes)
        actions = self._project(codec.centers + codec.radii * codes)
        return actions if override_rate else is_open.select(actions, self._project(self._advised))

    def encode(self, actions: Tensor) -> Tensor:
        """Return the space's dtype and shape. Where no value is allowed it is NaN, or low - 1."""
        vector, is_valid = self._vector, self._low <= self._high
        if allowed := self._allowed:
            is_valid = concatenate(
                [allowed.take(columns).any() for columns in self._list_columns()]
            )
        actions = is_valid.select(actions, vector.bounds[0] - 1 if vector.is_integer else np.nan)
        return actions.astype(vector.dtype).reshape(-1, *vector.shape)

    def _project(self, actions: Tensor) -> Tensor:
        actions = actions.clip(self._low, self._high)
        if self._vector.is_integer:
            return actions.apply("Round")
        return actions.astype(self._vector.dtype).astype(np.float64)

    def _compute_distances(self, actions: Tensor) -> Tensor:
        vector = self._vector
        actions = actions.apply("IsNaN").select(0, actions).clip(*vector.bounds)
        return (actions.take(vector.column_dimensions) - vector.column_values).apply("Abs")

    def _select_categories(self, scores: Tensor) -> Tensor:
        assert self._allowed is not None
        scores, graph = self._allowed.select(scores, -np.inf), scores.graph
        indices = [
            graph.add_node("ArgMax", [scores.take(x)], np.int64, axis=1)
            for x in self._list_columns()
        ]
        return concatenate(indices).astype(np.float64).apply("Add", self._vector.bounds[0])

    def _list_columns(self) -> list[np.ndarray]:
        return np.split(np.arange(self._codec.size), self._vector.first_columns[1:])
