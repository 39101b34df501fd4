"""Gymnasium's spaces as flat states and indexed actions."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space, spaces

from coachable.arrays import Floats
from coachable.errors import CoachableError
from coachable.rules.action_vector import ActionVector
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot

MAX_FEATURES = 4096
MAX_ACTIONS = 1000
"""Also the limit on the categories of all dimensions together."""
MAX_ACTION_DIMENSIONS = 256
_MIN_IMAGE_SIZE = 8 * 8 * 3
# Environments write "unbounded" as the largest number of their dtype.
_MAX_FINITE_BOUND = 1e18
_LEAF_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
_SHAPE_ERRORS = (LookupError, TypeError, ValueError)

type _KeyPath = tuple[str | int, ...]


class _Leaf(NamedTuple):
    """One array of an observation. `path` holds its keys in Dicts and its indices in Tuples."""

    path: _KeyPath
    shape: tuple[int, ...]
    dtype: str

    def flatten(self, observations: Any) -> Floats:
        for key in self.path:
            observations = observations[key]
        if observations is None:
            raise ValueError(f"expected shape {self.shape}, got None")
        values = np.array(observations, dtype=np.float64)
        if values.shape == self.shape or (values.shape == () and self.shape == (1,)):
            return values.ravel()
        if values.shape[1:] == self.shape:
            return values.reshape(len(values), math.prod(self.shape))
        raise ValueError(f"expected shape {self.shape}, got {values.shape}")


@dataclass(frozen=True)
class ObservationCodec:
    """Converts between an environment's observations and flat float64 states."""

    parts: tuple[_Leaf, ...]

    @classmethod
    def from_space(cls, space: Space[Any]) -> Self:
        leaves = _iterate_leaves(space)
        return cls(tuple(_Leaf(path, leaf.shape or (), str(leaf.dtype)) for path, leaf in leaves))

    @classmethod
    def restore(cls, snapshot: Snapshot) -> Self:
        parts = snapshot["parts"]
        return cls(tuple(_Leaf(tuple(path), tuple(shape), dtype) for path, shape, dtype in parts))

    def snapshot(self) -> Snapshot:
        return {"parts": [tuple(leaf) for leaf in self.parts]}

    def list_dtypes(self) -> list[str]:
        """Return the declared dtype of each feature."""
        return [leaf.dtype for leaf in self.parts for _ in range(math.prod(leaf.shape))]

    def flatten(self, observations: Any) -> Floats:
        """Return one observation as (features,), or a batch as (observations, features)."""
        if self.parts[0].path and isinstance(observations, list | np.ndarray):
            # A sequence of tuples or dicts, unless it is a single tuple written as a list.
            with contextlib.suppress(*_SHAPE_ERRORS):
                rows = np.array([self._concatenate_leaves(row) for row in observations])
                if rows.ndim == 2:
                    return rows
        try:
            return self._concatenate_leaves(observations)
        except _SHAPE_ERRORS as error:
            raise CoachableError(f"an observation does not fit its space: {error}") from error

    def unflatten(self, state: Floats) -> Any:
        """Return the observation that `state` was flattened from, with the same values."""
        values: dict[_KeyPath, Any] = {}
        start = 0
        for path, shape, dtype in self.parts:
            stop = start + math.prod(shape)
            values[path] = _cast_if_exact(state[start:stop], dtype).reshape(shape)[()]
            start = stop
        return _nest_values(values)

    def _concatenate_leaves(self, observations: Any) -> Floats:
        """Flatten one observation, or a batch in Gymnasium's form: each leaf has all its rows."""
        last = self.parts[-1].path
        if last and isinstance(observations, tuple | list) and len(observations) - 1 != last[0]:
            raise ValueError(f"it has {len(observations)} parts")
        blocks = [leaf.flatten(observations) for leaf in self.parts]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=-1)


class StateValidator:
    """The one check of states, for training and for `predict`. A Box's bounds are not enforced."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._columns = np.flatnonzero(schema.categorical)
        self._low, self._high = schema.low[self._columns], schema.high[self._columns]

    def validate(self, states: Floats, *, is_final: bool = False) -> None:
        """Check one state or a batch.

        Args:
            is_final: No action is selected in the state, so any category is accepted. Many
                environments count a time step one past its range at the end of an episode.
        """
        if not np.isfinite(states).all():
            index = tuple(np.argwhere(~np.isfinite(states))[0])
            name = self._schema.features[index[-1]]
            raise CoachableError(f"expected a finite value for {name}, got {states[index]}")
        if len(self._columns) and not is_final:
            values = states.take(self._columns, axis=-1)
            is_invalid = values != np.minimum(np.maximum(values.round(), self._low), self._high)
            if is_invalid.any():
                index = tuple(np.argwhere(is_invalid)[0])
                column = index[-1]
                raise CoachableError(
                    f"{self._schema.features[self._columns[column]]} is outside its space: "
                    f"expected an integer from {self._low[column]:.0f} to "
                    f"{self._high[column]:.0f}, got {values[index]:.15g}"
                )


def build_schema(observation_space: Space[Any], action_space: Space[Any]) -> Schema:
    """Return a schema with default names. Spaces that no learner supports are an error."""
    actions = _describe_actions(action_space)
    leaves = [leaf for _, leaf in _iterate_leaves(observation_space)]
    sizes = [math.prod(leaf.shape or ()) for leaf in leaves]
    if not 0 < sum(sizes) <= MAX_FEATURES:
        raise CoachableError(
            f"an observation has {sum(sizes):,} numbers, and 1 to {MAX_FEATURES:,} are allowed: "
            "select features with gymnasium.wrappers.TransformObservation"
        )
    low, high = np.concatenate([_get_bounds(leaf) for leaf in leaves], axis=1)
    categorical = [isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete) for leaf in leaves]
    return Schema(
        _build_names(
            observation_space, "" if isinstance(observation_space, spaces.Dict) else "obs"
        ),
        low=np.where(np.abs(low) < _MAX_FINITE_BOUND, low, -np.inf),
        high=np.where(np.abs(high) < _MAX_FINITE_BOUND, high, np.inf),
        categorical=np.repeat(categorical, sizes),
        **actions,
    )


def _describe_actions(space: Space[Any]) -> dict[str, Any]:
    """Return the arguments of a `Schema` for an action space."""
    if not isinstance(space, _LEAF_SPACES):
        raise CoachableError(
            "expected a Discrete, Box, MultiDiscrete or MultiBinary action space, got "
            f"{type(space).__name__}: wrap the task in gymnasium.wrappers.TransformAction"
        )
    (low, high), is_box = _get_bounds(space), isinstance(space, spaces.Box)
    if not is_box and (action_count := int((high - low + 1).sum())) > MAX_ACTIONS:
        raise CoachableError(
            f"this task has {action_count:,} actions; the limit is {MAX_ACTIONS:,}"
        )
    if isinstance(space, spaces.Discrete):
        names = [str(space.start + index) for index in range(space.n)]
        return {"actions": names, "first_action": int(space.start)}
    if not 0 < len(low) <= MAX_ACTION_DIMENSIONS:
        raise CoachableError(
            f"an action has {len(low):,} dimensions, and 1 to {MAX_ACTION_DIMENSIONS} are allowed"
        )
    if len(unbounded := np.flatnonzero(np.maximum(-low, high) >= _MAX_FINITE_BOUND)):
        index = unbounded[0]
        raise CoachableError(
            f"action[{index}] ranges from {low[index]:g} to {high[index]:g}, but learning needs "
            "finite bounds: declare them in the Box, or with gymnasium.wrappers.TransformAction"
        )
    vector = ActionVector(tuple(low), tuple(high), space.shape, str(space.dtype), not is_box)
    return {"actions": [f"action[{index}]" for index in range(len(low))], "vector": vector}


def _iterate_leaves(space: Space[Any], path: _KeyPath = ()) -> Iterator[tuple[_KeyPath, Any]]:
    match space:
        case spaces.Dict():
            for key, subspace in space.items():
                yield from _iterate_leaves(subspace, (*path, key))
        case spaces.Tuple():
            for index, subspace in enumerate(space):
                yield from _iterate_leaves(subspace, (*path, index))
        case spaces.Box() if _is_image(space):
            raise CoachableError(
                f"this task's observations are images {space.shape}, and rules need features: "
                "compute some with gymnasium.wrappers.TransformObservation"
            )
        case _ if isinstance(space, _LEAF_SPACES):
            yield path, space
        case _:
            raise CoachableError(
                f"{type(space).__name__} observations are not a fixed list of numbers: "
                "convert them with gymnasium.wrappers.TransformObservation"
            )


def _is_image(box: spaces.Box) -> bool:
    is_bytes = box.dtype == np.uint8 and bool(np.all(box.high == np.iinfo(np.uint8).max))
    return is_bytes and len(box.shape) > 1 and math.prod(box.shape) >= _MIN_IMAGE_SIZE


def _get_bounds(leaf: Any) -> Floats:
    """Return (2, features): the lower and the upper bounds."""
    match leaf:
        case spaces.Box():
            bounds = [leaf.low, leaf.high]
        case spaces.Discrete():
            bounds = [leaf.start, leaf.start + leaf.n - 1]
        case spaces.MultiDiscrete():
            bounds = [leaf.start, leaf.start + leaf.nvec - 1]
        case _:
            bounds = [np.zeros(leaf.shape), np.ones(leaf.shape)]
    return np.array(bounds, dtype=np.float64).reshape(2, -1)


def _build_names(space: Space[Any], name: str) -> list[str]:
    if isinstance(space, spaces.Dict):
        prefix = f"{name}." if name else ""
        return [*_build_names(subspace, f"{prefix}{key}") for key, subspace in space.items()]
    size = sum(math.prod(leaf.shape or ()) for _, leaf in _iterate_leaves(space))
    return [name] if size == 1 and name != "obs" else [f"{name}[{i}]" for i in range(size)]


def _cast_if_exact(values: Floats, dtype: str) -> np.ndarray:
    """An environment may return values that its space's dtype cannot hold: keep those as floats."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
    return cast if cast.tolist() == values.tolist() else values.copy()


def _nest_values(values: dict[_KeyPath, Any]) -> Any:
    if () in values:
        return values[()]
    groups: dict[str | int, dict[_KeyPath, Any]] = {}
    for (key, *rest), value in values.items():
        groups.setdefault(key, {})[tuple(rest)] = value
    children = {key: _nest_values(group) for key, group in groups.items()}
    return tuple(children.values()) if list(children) == list(range(len(children))) else children
