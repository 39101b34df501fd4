"""A source's Q-function, stored so that evaluating it needs neither the run nor the task."""

from collections.abc import Sequence

import numpy as np

from coachable.arrays import Floats
from coachable.knowledge.base import BoundKnowledge, Knowledge
from coachable.knowledge.reading import parse_knowledge
from coachable.knowledge.surrogate import SurrogateActor, SurrogateTree
from coachable.learning.protocols import Learner
from coachable.learning.registry import LearnerSpec
from coachable.rules.guide import FunctionAdvice, Guide
from coachable.rules.hard_constraints import HardConstraints
from coachable.rules.parser import parse_advice
from coachable.rules.schema import Schema
from coachable.rules.syntax import Advice
from coachable.storage.archive import Snapshot
from coachable.storage.validation import validate_keys, validate_structure


def freeze_learner(
    schema: Schema,
    learner_spec: LearnerSpec,
    learner: Learner,
    knowledge: Knowledge | None,
    advice: Sequence[Advice | FunctionAdvice],
    states: Floats,
) -> Snapshot:
    """Snapshot a learner, with the knowledge and advice that its Q-values depend on."""
    bound = BoundKnowledge() if knowledge is None else knowledge.bind(schema)
    return {
        "schema": schema.snapshot() | {"dtypes": schema.dtypes},
        "learner_spec": learner_spec.snapshot(),
        "learner": learner.snapshot(training_state=False),
        "knowledge": knowledge.text if knowledge and (bound.advice or bound.values) else None,
        "advice": [_freeze_advice(entry, schema, states) for entry in advice],
    }


class FrozenModel:
    """The Q-function of a learner, restored from the result of `freeze_learner`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.schema = Schema(**snapshot["schema"])
        text = snapshot["knowledge"]
        knowledge = None if text is None else parse_knowledge(text, "<the source's knowledge>")
        bound = BoundKnowledge() if knowledge is None else knowledge.bind(self.schema)
        advice = [_restore_advice(entry, self.schema) for entry in snapshot["advice"]]
        learner_spec = LearnerSpec.from_name(**snapshot["learner_spec"])
        learner = learner_spec.build(self.schema, np.random.default_rng(0), bound.values)
        learner.advise(guide := Guide(self.schema, [*bound.advice, *advice]))
        validate_structure(snapshot["learner"], learner.snapshot(training_state=False), "learner")
        learner.restore(snapshot["learner"])
        optional_keys = snapshot["schema"].keys() & {"dtypes"}  # Format 1 has none.
        restored = dict.fromkeys(("knowledge", "advice")) | {
            "schema": self.schema.snapshot() | dict.fromkeys(optional_keys),
            "learner_spec": dict.fromkeys(("name", "settings")),  # Omitted settings take defaults.
            "learner": learner.snapshot(training_state=False),
        }
        validate_keys(snapshot, restored, "model")
        self.learner, self.guide, self.knowledge = learner, guide, knowledge
        self.forward_pass_count = 1 + (0 if knowledge is None else knowledge.forward_pass_count)

    def values(self, states: Floats) -> Floats:
        return compute_source_values(self.learner, self.guide.hard_constraints, states)


def compute_source_values(learner: Learner, constraints: HardConstraints, states: Floats) -> Floats:
    """Return the learner's values, in which a forbidden action is the worst, but is finite."""
    values = learner.values(states)
    if not constraints or learner.schema.vector:
        return values
    floors = values.min(axis=1, keepdims=True) - np.ptp(values, axis=1, keepdims=True)
    return np.where(constraints.compute_forbidden(states), floors, values)


def _freeze_advice(advice: Advice | FunctionAdvice, schema: Schema, states: Floats) -> Snapshot:
    """Store rules without private comments and paths, and a function as a model, never as code."""
    if isinstance(advice, Advice):
        return {"text": str(advice)}
    if schema.vector:
        clone = SurrogateActor(schema)
        clone.fit(states, advice.select_actions(states))
        return {"function": advice.name, "surrogate": clone.snapshot()}
    surrogate = SurrogateTree.from_function(advice, states)
    return {"function": advice.name, "surrogate": surrogate._asdict()}


def _restore_advice(entry: Snapshot, schema: Schema) -> Advice | FunctionAdvice:
    expected_keys = ("text",) if "text" in entry else ("function", "surrogate")
    validate_keys(entry, dict.fromkeys(expected_keys), "model.advice")
    if "text" in entry:
        return parse_advice(entry["text"], "<the source's advice>")
    if schema.vector:
        clone = SurrogateActor(schema)
        clone.restore(entry["surrogate"])
        return FunctionAdvice(entry["function"], clone.predict_actions)
    surrogate = SurrogateTree.restore(entry["surrogate"], schema)
    return FunctionAdvice(entry["function"], surrogate.predict_actions)
