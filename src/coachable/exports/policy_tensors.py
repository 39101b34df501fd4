"""A whole policy as ONNX: transferred models, advice, constraints and the learner's values."""

import json
from functools import cached_property

import numpy as np

from coachable.advice.sources import AdviceSources
from coachable.exports import model_tensors
from coachable.exports.errors import require_no_function
from coachable.exports.rule_tensors import (
    GraphTranslator,
    apply_ranks,
    build_greedy_votes,
    build_ranks,
)
from coachable.exports.tensors import GraphBuilder, Tensor, concatenate
from coachable.exports.vector_tensors import GuidanceTensors
from coachable.knowledge.base import Knowledge
from coachable.knowledge.reading import ConstrainedKnowledge
from coachable.knowledge.source_model import SourceModelKnowledge
from coachable.knowledge.value import list_value_sources
from coachable.learning.default.learner import DefaultLearner
from coachable.learning.default.neural_q import NeuralQ
from coachable.learning.default.table import TableQ
from coachable.learning.default.vector_learner import VectorLearner, compute_override_rate
from coachable.learning.protocols import Learner
from coachable.learning.svr.learner import SvrLearner
from coachable.rules.guide import Guide, ValuedAdvice
from coachable.rules.schema import Schema
lazy from coachable.deep.exporting import build_learner_scores

_MIN_SCORE = -np.finfo(np.float64).max


class PolicyTensors:
    """What a policy's scores are built from, for (batch, features) `states`."""

    def __init__(
        self, guide: Guide, knowledge: Knowledge | None, states: Tensor, masks: Tensor | None
    ) -> None:
        require_no_function(guide)
        self.guide, self.states, self._action_count = guide, states, len(guide.schema.actions)
        knowledge = knowledge.inner if isinstance(knowledge, ConstrainedKnowledge) else knowledge
        self._source = (
            _SourceTensors(knowledge, self) if isinstance(knowledge, SourceModelKnowledge) else None
        )
        columns = states
        if any(isinstance(source, ValuedAdvice) for source in guide.sources):
            assert self._source is not None
            columns = concatenate([states, *self._source.list_rule_inputs()])
        self._translator = GraphTranslator(guide.graph, columns, masks)
        self._masks = masks

    @cached_property
    def forbidden(self) -> Tensor:
        """(batch, mask columns), by the constraints."""
        return self._translator.translate(self.guide.hard_constraints.forbidden_nodes) > 0

    @cached_property
    def guidance(self) -> GuidanceTensors:
        allowed = ~self.forbidden if self.guide.schema.mask_size else None
        if allowed and self._masks:
            allowed &= self._masks
        return GuidanceTensors(self.guide, self._translator, allowed)

    @cached_property
    def initial_values(self) -> Tensor:
        assert self._source is not None
        return self._source.build_initial_values()

    def build_votes(self, sources: AdviceSources) -> Tensor:
        """Return (batch, sources, actions) votes."""
        positive, negative = map(self._translator.translate, self.guide.action_groups.vote_nodes)
        groups = [positive - negative]
        if sources.initial_values is not None:
            values = self.initial_values
            if self._masks:
                values = (self._masks & ~self.forbidden).select(values, np.nan)
            groups.append(build_greedy_votes(values))
        if sources.cloner is not None:
            outputs = model_tensors.build_network_outputs(sources.cloner, self.states)
            groups.append(build_greedy_votes(outputs.take(0).astype(np.float64)))
        return concatenate(groups).take(sources.group_indices)

    def build_ranks(self, sources: AdviceSources) -> Tensor:
        if not sources.keys:
            return self.forbidden.select(0, 0)
        return build_ranks(self.build_votes(sources), sources.margins, self._action_count)

    def build_scores(self, learner: Learner) -> Tensor:
        """As `learner.values`."""
        if isinstance(learner, SvrLearner):
            flags = self._translator.translate(nodes) if (nodes := learner.flag_nodes) else None
            values = model_tensors.build_linear_values(learner.model, self.states, flags)
            if not learner.adds_initial_values:
                return values
            return values + self.initial_values.apply("IsNaN").select(0, self.initial_values)
        if isinstance(learner, VectorLearner):
            policy = learner.deployed_policy
            codes = (
                model_tensors.build_network_outputs(policy.q, self.states)
                .take(0, 2)
                .astype(np.float64)
            )
            codes = codes if learner.schema.mask_size else codes.clip(-1, 1)
            return self.guidance.blend(codes, compute_override_rate(policy))
        if not isinstance(learner, DefaultLearner):
            return build_learner_scores(learner, self)
        (q, weight), ranks = learner.deployed_policy, self.build_ranks(learner.sources)
        if isinstance(q, NeuralQ):
            return apply_ranks(
                model_tensors.build_neural_values(q, self.states, ranks), ranks, weight
            )
        assert isinstance(q, TableQ)
        return apply_ranks(
            model_tensors.build_table_values(q, learner.schema, self.states), ranks, weight
        )


class _SourceTensors:
    """A source's frozen model, evaluated through each view of its mapping."""

    def __init__(self, knowledge: SourceModelKnowledge, target: PolicyTensors) -> None:
        self._mapping = mapping = knowledge.bind_mapping(target.guide.schema)
        model, shape = knowledge.model, (len(mapping.views), len(mapping.source.actions))
        mapped, is_active = (
            GraphTranslator(formulas.graph, target.states).translate(formulas.nodes)
            for formulas in (mapping.clipped_expressions, mapping.conditions)
        )
        states = mapped.reshape(-1, len(model.schema.features))
        states = states.apply("IsNaN").select(mapping.source_statistics.mean, states)
        is_categorical = states.graph.add_constant(model.schema.categorical, np.bool_)
        source = PolicyTensors(
            model.guide, model.knowledge, is_categorical.select(states.apply("Round"), states), None
        )
        values = source.build_scores(model.learner)
        if not model.schema.vector:
            values = source.forbidden.select(
                2 * values.reduce("Min") - values.reduce("Max"), values
            )
        values = (is_active > 0).reshape(-1, shape[0], 1).select(values.reshape(-1, *shape), np.nan)
        self._values, self._is_active = values.reshape(-1, shape[0] * shape[1]), is_active

    def list_rule_inputs(self) -> list[Tensor]:
        return [self._values, self._is_active] if self._mapping.is_conditional else [self._values]

    def build_initial_values(self) -> Tensor:
        mapping, missing = self._mapping, self._values.take([0]) * np.nan
        values = self._values.apply("IsNaN").select(-np.inf, self._values)
        columns: dict[int, list[int]] = {}
        for target_action, view, source_action in list_value_sources(mapping):
            columns.setdefault(target_action, []).append(
                view * len(mapping.source.actions) + source_action
            )
        maxima = concatenate(
            [
                values.take(columns[action]).reduce("Max") if action in columns else missing
                for action in range(len(mapping.target.actions))
            ]
        )
        return maxima.apply("IsInf").select(np.nan, maxima)


class PolicyGraph(GraphBuilder):
    """The inputs `features` and `action_mask`, and the output `action`."""

    def __init__(
        self, guide: Guide, knowledge: Knowledge | None, mask_columns: slice | None
    ) -> None:
        super().__init__()
        schema = guide.schema
        states = self.add_input("features", np.float64, len(schema.features))
        self._masks = None
        if schema.mask_size:
            default = True if schema.vector else None
            masks = self.add_input("action_mask", np.bool_, schema.mask_size, default)
            self._masks = _allow_all_if_empty(masks, schema)
            if mask_columns:
                masks = states.take(range(len(schema.features))[mask_columns]) > 0
                self._masks &= _allow_all_if_empty(masks, schema)
        self.tensors = PolicyTensors(guide, knowledge, states, self._masks)

    def serialize_greedy(self, scores: Tensor) -> bytes:
        """Where constraints leave no action, the output is one below the first action's number.

        If actions have dimensions, `scores` are the actions themselves.
        """
        schema = self.tensors.guide.schema
        names = {"features": json.dumps(schema.features), "actions": json.dumps(schema.actions)}
        if schema.vector:
            return self.serialize(self.tensors.guidance.encode(scores), names, schema.vector.shape)
        allowed = ~self.tensors.forbidden & self._masks
        # Whatever the scores, even NaN, an allowed action beats all others.
        scores = (scores > _MIN_SCORE).select(scores, _MIN_SCORE)
        indices = self.add_node("ArgMax", [allowed.select(scores, -np.inf)], np.int64, axis=1)
        actions = allowed.any().select(indices, -1) + schema.first_action
        return self.serialize(actions.reshape(-1), names)


def _allow_all_if_empty(masks: Tensor, schema: Schema) -> Tensor:
    if not schema.vector:
        return masks | ~masks.any()
    dimensions = schema.vector.column_dimensions
    counts: Tensor = masks.astype(np.float32) @ (dimensions[:, None] == dimensions)
    return masks | counts.equals(0)
