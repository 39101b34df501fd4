"""Moving a network whose weights are shared over objects to a task with other objects."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from coachable.errors import CoachableError, InapplicableMethodError
from coachable.knowledge.frozen_model import FrozenModel
from coachable.knowledge.inputs import Source
from coachable.knowledge.mapping.advice import Translation, translate_advice
from coachable.knowledge.mapping.binding import bind_mapping
from coachable.knowledge.mapping.file import MappingFile
from coachable.knowledge.mapping.views import Mapping
from coachable.learning.registry import LearnerSpec
from coachable.nn.network import resize_inputs
from coachable.nn.objects import ObjectViews, SharedType
from coachable.rules.guide import Guide
from coachable.rules.names import Term
from coachable.rules.schema import Schema
from coachable.rules.syntax import Advice, ForbidRange, SetAction
from coachable.storage.archive import Snapshot


def find_resized_types(source: Schema, target: Schema) -> list[SharedType]:
    """Return the source's shared types that have other objects in the target."""
    shared_types = [] if source.vector or target.vector else ObjectViews(source).shared_types
    return [
        shared
        for shared in shared_types
        if len(objects := target.types.get(shared.name, ())) > 1 and objects != shared.objects
    ]


def resize_source(
    source: Source, rules: Sequence[Advice], target: Schema
) -> tuple[Source, Mapping]:
    """Return the source as it would be with the target's objects, and its mapping by name."""
    if not (resized_types := find_resized_types(source.schema, target)):
        raise InapplicableMethodError("the tasks share no type whose objects differ")
    schema, columns = source.schema, list(range(len(source.schema.features)))
    for shared in resized_types:
        schema, indices = _resize_schema(schema, shared.name, target)
        columns = [columns[index] for index in indices]
    snapshot = _resize_model(source.freeze_model(), source.schema, schema)
    # Functions and transferred models read states of the old size, so only rules go along.
    texts = [str(resize_advice(advice, source, schema).advice) for advice in rules]
    snapshot |= {"knowledge": None, "advice": [{"text": text} for text in texts]}
    resized = replace(
        source,
        schema=schema,
        # New objects have the statistics of old ones. Equal copies would tie in every state.
        states=np.random.default_rng(0).permuted(source.states[:, columns], axis=0),
        masks=np.ones((len(source.states), len(schema.actions)), np.bool_),
        values=FrozenModel(snapshot).values,
        freeze_model=lambda: snapshot,
    )
    objects = {name: name for shared in resized_types for name in target.types[shared.name]}
    file = MappingFile.load({"objects": objects})
    return resized, bind_mapping(file, schema, resized.statistics, target)


def resize_advice(advice: Advice, source: Source, schema: Schema) -> Translation:
    """Return the statements that keep their meaning in the resized `schema`, with no positions."""
    identity, kept, omissions = Mapping.build_identity(source.schema, source.statistics), [], []
    has_same_numbers = all(map(operator.eq, source.schema.actions, schema.actions, strict=False))
    for statement in advice.statements:
        consequences = (item for branch in statement.branches for item in branch.consequences)
        try:
            if not has_same_numbers and any(
                isinstance(x, SetAction | ForbidRange) for x in consequences
            ):
                raise CoachableError("the actions have other numbers")
            Guide(
                schema,
                [translate_advice(replace(advice, statements=(statement,)), identity).advice],
            )
            kept.append(statement)
        except CoachableError as error:
            omissions.append(f"{' '.join(str(statement).split())} ({str(error).splitlines()[0]})")
    translation = translate_advice(replace(advice, statements=tuple(kept)), identity)
    return Translation(translation.advice, omissions + translation.omissions)


def _resize_schema(schema: Schema, type_name: str, target: Schema) -> tuple[Schema, list[int]]:
    """Give one type the target's objects. Also return each new feature's model in `schema`."""
    objects = schema.types[type_name], target.types[type_name]
    columns, features = map(list, zip(*_expand_terms(schema.feature_terms, *objects), strict=True))
    low, high = schema.low[columns], schema.high[columns]
    # Mapped values are clipped to these bounds. Those of categories select embeddings.
    for index, match in enumerate(map(target.find_feature, features)):
        if match is not None and not schema.categorical[columns[index]]:
            low[index], high[index] = target.low[match], target.high[match]
    resized = Schema(
        features,
        [name for _, name in _expand_terms(schema.action_terms, *objects)],
        {**schema.types, type_name: objects[1]},
        low=low,
        high=high,
        categorical=schema.categorical[columns],
        dtypes=[schema.dtypes[column] for column in columns],
    )
    return resized, columns


def _expand_terms(
    terms: Sequence[Term], old_objects: Sequence[str], new_objects: Sequence[str]
) -> Iterator[tuple[int, str]]:
    """Repeat each term that all old objects have for the new ones, with the index of its model."""
    known = set(terms)
    for index, term in enumerate(terms):
        member = next((name for name in term.arguments if name in old_objects), None)
        if member is None or any(term.substitute({member: x}) not in known for x in old_objects):
            yield index, str(term)
        elif member == old_objects[0]:
            yield from ((index, str(term.substitute({member: name}))) for name in new_objects)


def _resize_model(snapshot: Snapshot, old_schema: Schema, schema: Schema) -> Snapshot:
    spec, learner = LearnerSpec.from_name(**snapshot["learner_spec"]), snapshot["learner"]
    if not snapshot["learner_spec"]["settings"].get("share_weights") or "q" not in learner["model"]:
        raise InapplicableMethodError("the source has no network with shared weights")
    old_views, views = ObjectViews(old_schema), ObjectViews(schema)
    kept_count = views.identity_inputs.start
    if kept_count != old_views.identity_inputs.start:
        raise InapplicableMethodError("the network's inputs depend on the number of objects")

    def resize_network(part: Snapshot) -> Snapshot:
        network = resize_inputs(part["q"]["network"], kept_count, len(views.schema.features))
        return {"q": part["q"] | {"network": network}}

    fresh = spec.build(schema, np.random.default_rng(0), None).snapshot(training_state=False)
    return snapshot | {
        "schema": schema.snapshot() | {"dtypes": schema.dtypes},
        "learner": learner
        | {
            "model": fresh["model"] | resize_network(learner["model"]),
            "policies": [policy | resize_network(policy) for policy in learner["policies"]],
            "cloner": None,
        },
    }
