"""Network inputs that share one set of weights among the objects of a type.

A state has one view for each object that an action names, and one for all other actions. A view
holds that object's features, each type's pooled features, and the features of no shared type.
"""

from typing import NamedTuple

import numpy as np

from coachable.arrays import Floats, Ints
from coachable.jit import kernel
from coachable.rules.names import Term
from coachable.rules.schema import Schema

_POOLING_COUNT = 3  # The mean, the minimum and the maximum.


class SharedType(NamedTuple):
    name: str
    objects: tuple[str, ...]
    columns: Ints  # (objects, features that each of them has)


class ObjectViews:
    """Without a shared type, the only view is the state itself.

    Attributes:
        schema: The inputs and outputs of one view.
        view_indices: For each action, the view that scores it.
        output_indices: For each action, its output in that view.
        object_columns: For each shared type, the (objects, features) columns of a state.
        input_indices: (views, inputs), into the features, the pooled ones, and then 0 and 1.
        identity_inputs: The bits of the view's index, since objects may differ
            in ways that no feature shows.
    """

    def __init__(self, schema: Schema, *, share_weights: bool = True) -> None:
        self.shared_types = _find_shared_types(schema) if share_weights else []
        views: dict[tuple[int, ...], int] = {}
        outputs: dict[Term, int] = {}
        indices = []
        for action in schema.action_terms:
            binding, template = _bind_objects(action, self.shared_types)
            indices.append(
                (views.setdefault(binding, len(views)), outputs.setdefault(template, len(outputs)))
            )
        self.view_indices, self.output_indices = np.array(indices).T.copy()
        self._slots = self.view_indices * len(outputs) + self.output_indices
        self.view_count, self._bindings = len(views), np.array(list(views), np.int64)
        self._bit_count = (self.view_count - 1).bit_length()
        is_global = np.ones(len(schema.features), np.bool_)
        for shared in self.shared_types:
            is_global[shared.columns] = False
        self._global_columns = np.flatnonzero(is_global)
        self.input_indices = self._index_inputs(len(schema.features))
        pooled_count = sum(_POOLING_COUNT * shared.columns.shape[1] for shared in self.shared_types)
        self.object_columns = [shared.columns for shared in self.shared_types]
        self._source_count = len(schema.features) + pooled_count + 2
        self.schema = self._build_schema(schema, len(outputs)) if self.shared_types else schema
        self.identity_inputs = slice(len(self.schema.features) - self._bit_count, None)

    def encode(self, states: Floats, actions: Ints | None = None) -> Floats:
        """Return a row for each state and view or, given `actions`, for each action's view."""
        if not self.shared_types:
            return states
        sources = np.empty((len(states), self._source_count))
        start = states.shape[1]
        sources[:, :start], sources[:, -2:] = states, (0, 1)
        for columns in self.object_columns:
            start = _pool_features(sources, columns, start)
        if actions is None:
            return sources.take(self.input_indices, axis=1).reshape(-1, self.input_indices.shape[1])
        return np.take_along_axis(sources, self.input_indices[self.view_indices[actions]], axis=1)

    def scatter(self, values: np.ndarray) -> np.ndarray:
        """Convert (states, actions) to (states · views, outputs), with 0 for unused outputs."""
        if not self.shared_types:
            return values
        rows = np.zeros((len(values) * self.view_count, len(self.schema.actions)), values.dtype)
        rows.reshape(len(values), self.view_count * rows.shape[1])[:, self._slots] = values
        return rows

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Convert (states · views, outputs) to (states, actions)."""
        if not self.shared_types:
            return rows
        return np.asarray(rows.reshape(-1, self.view_count * rows.shape[1]).take(self._slots, 1))

    def _index_inputs(self, feature_count: int) -> Ints:
        blocks, start = [np.tile(self._global_columns, (self.view_count, 1))], feature_count
        for shared, objects in zip(self.shared_types, self._bindings.T, strict=True):
            width = shared.columns.shape[1]
            pooled = np.tile(start + np.arange(_POOLING_COUNT * width), (self.view_count, 1))
            # A view without an object of this type gets the mean in its place.
            own = np.where(objects[:, None] < 0, pooled[:, :width], shared.columns[objects])
            blocks, start = [*blocks, own, pooled], start + pooled.shape[1]
        bits = np.arange(self.view_count)[:, None] >> np.arange(self._bit_count)
        return np.hstack([*blocks, start + bits % 2])

    def _build_schema(self, schema: Schema, output_count: int) -> Schema:
        properties = np.array([schema.low, schema.high, schema.categorical])
        blocks = [properties[:, self._global_columns]]
        for shared, objects in zip(self.shared_types, self._bindings.T, strict=True):
            low, high, categorical = properties[:, shared.columns]
            is_embedded = categorical.all(axis=0) & (objects >= 0).all()
            own = np.array([low.min(axis=0), high.max(axis=0), is_embedded])
            blocks += [own, np.tile(own * [[1], [1], [0]], _POOLING_COUNT)]
        low, high, categorical = np.hstack([*blocks, np.tile([[0], [1], [0]], self._bit_count)])
        inputs, outputs = (
            [f"{prefix}{index}" for index in range(count)]
            for prefix, count in (("input", len(low)), ("output", output_count))
        )
        return Schema(inputs, outputs, low=low, high=high, categorical=categorical)


@kernel
def _pool_features(sources: Floats, columns: Ints, start: int) -> int:
    """Write the poolings of (objects, features) `columns` from index `start`. Return their end."""
    object_count, width = columns.shape
    for row in range(len(sources)):
        for feature in range(width):
            total, low, high = 0.0, np.inf, -np.inf
            for index in range(object_count):
                value = sources[row, columns[index, feature]]
                total, low, high = total + value, min(low, value), max(high, value)
            sources[row, start + feature] = total / object_count
            sources[row, start + width + feature] = low
            sources[row, start + 2 * width + feature] = high
    return int(start + _POOLING_COUNT * width)


def _find_shared_types(schema: Schema) -> list[SharedType]:
    """Return the types whose objects all have a common action and a common feature.

    A view holds one object of each type, so no action may name two.
    """
    shared_types, actions = [], schema.action_terms
    for name, objects in schema.types.items():
        members, columns = set(objects), _match_terms(schema.feature_terms, name, objects)
        has_pairs = any(len(members.intersection(action.arguments)) > 1 for action in actions)
        is_common = columns.size and _match_terms(actions, name, objects).size
        if len(objects) > 1 and is_common and not has_pairs:
            shared_types.append(SharedType(name, objects, np.ascontiguousarray(columns)))
    return shared_types


def _match_terms(terms: tuple[Term, ...], name: str, objects: tuple[str, ...]) -> Ints:
    """Return (objects, templates) indices, for the templates that each object has a term of."""
    members, matches = set(objects), dict[Term, dict[str, int]]()
    for index, term in enumerate(terms):
        for member in members.intersection(term.arguments):
            matches.setdefault(term.substitute({member: name}), {})[member] = index
    complete = [indices for indices in matches.values() if len(indices) == len(objects)]
    return np.array(sorted([indices[key] for key in objects] for indices in complete), np.int64).T


def _bind_objects(action: Term, types: list[SharedType]) -> tuple[tuple[int, ...], Term]:
    """Return the index of the action's object of each type, or -1, and its template."""
    binding = []
    for shared in types:
        member = next((name for name in action.arguments if name in shared.objects), None)
        binding.append(-1 if member is None else shared.objects.index(member))
        action = action if member is None else action.substitute({member: shared.name})
    return tuple(binding), action
