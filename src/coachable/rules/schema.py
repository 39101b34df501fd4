"""The feature, action and object names that rules may use for one task."""

import contextlib
import itertools
import math
import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from coachable.arrays import Ints
from coachable.errors import CoachableError, InapplicableMethodError, format_unknown_name
from coachable.rules.action_hints import format_unknown_action
from coachable.rules.action_vector import ActionVector
from coachable.rules.names import NameIndex, Term, normalize_name
from coachable.rules.precision import get_precision
from coachable.rules.templates import NameTemplates, expand_templates, name_counted_objects

MAX_GROUNDINGS = 100_000
"""The limit on the bindings of one subformula's variables."""


class Variable(NamedTuple):
    name: str
    """The canonical name: the type's name with any numeric suffix, such as `Opponent2`."""
    type: str


class Grounding(NamedTuple):
    """One ground action of a name such as `pass(Teammate)`, with the binding that produces it."""

    binding: dict[str, str]
    action: int


class Schema:
    """A task's features, actions and typed objects.

    Args:
        features: One name for each column of a state, such as `distBetween(a0, a1)`.
        actions: One name for each action, such as `pass(a1)`.
        types: The objects of each type, such as `{"Teammate": ["a1", "a2"]}`, or their
            count. With `{"Server": 3}`, the name `queue(Server)` stands for `queue(s0)` to
            `queue(s2)`. The names of an inner list alternate: all those of `s0` come first.
        low: Each feature's lower bound; -inf if it is unbounded.
        high: Each feature's upper bound.
        categorical: Which features are categorical (integers from `low` to `high`).
        first_action: The environment's number for the first action, as in `Discrete.start`.
        dtypes: Each feature's dtype, if known. A task takes them from its observation space.
        vector: The action space, unless it is Discrete. `actions` then names its dimensions.
    """

    def __init__(
        self,
        features: NameTemplates,
        actions: NameTemplates,
        types: Mapping[str, Sequence[str] | int] | None = None,
        *,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
        categorical: ArrayLike = False,
        first_action: int = 0,
        dtypes: DTypeLike | Sequence[DTypeLike | None] | None = None,
        vector: ActionVector | Mapping[str, Any] | None = None,
    ) -> None:
        type_names = _validate_names("types", list(types := types or {}))
        counted = name_counted_objects(types)
        self.features = _validate_names("features", expand_templates("features", features, counted))
        self.actions = _validate_names("actions", expand_templates("actions", actions, counted))
        self.types = {
            name: _validate_names(f"objects of {name}", counted.get(name, types[name]))
            for name in type_names
        }
        self.low = self._broadcast_values("low", low, np.float64)
        self.high = self._broadcast_values("high", high, np.float64)
        self.categorical = self._broadcast_values("categorical", categorical, np.bool_)
        self.first_action = int(first_action)
        self.vector = ActionVector(**vector) if isinstance(vector, Mapping) else vector
        if self.vector and len(self.vector) != len(self.actions):
            raise CoachableError(f"actions: expected {len(self.vector)} names of dimensions")
        self.mask_size = len(self.vector.column_dimensions if self.vector else self.actions)
        self.dtypes = list(map(_parse_dtype, self._broadcast_values("dtypes", dtypes, object)))
        self.precisions = np.array([get_precision(dtype) for dtype in self.dtypes], np.int64)
        for name, lower, upper in zip(self.features, self.low, self.high, strict=True):
            if not lower <= upper:
                raise CoachableError(
                    f"'{name}': expected low <= high, got {lower:.15g} and {upper:.15g}"
                )
        for name in self.types.keys() & set(itertools.chain(*self.types.values())):
            raise CoachableError(f"'{name}' is both a type and an object")

    def snapshot(self) -> dict[str, Any]:
        """Return the constructor arguments of an equal schema. Equality ignores `dtypes`."""
        return {
            "features": list(self.features),
            "actions": list(self.actions),
            "types": {name: list(objects) for name, objects in self.types.items()},
            "low": self.low,
            "high": self.high,
            "categorical": self.categorical,
            "first_action": self.first_action,
        } | ({"vector": asdict(self.vector)} if self.vector else {})

    def replace(self, **changes: Any) -> Schema:
        """Return a copy with some constructor arguments changed."""
        arguments: dict[str, Any] = {**self.snapshot(), "dtypes": self.dtypes, **changes}
        return Schema(**arguments)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Schema):
            return NotImplemented
        fields = other.snapshot()
        return self.vector == other.vector and all(
            np.array_equal(value, fields[key]) for key, value in self.snapshot().items()
        )

    def __hash__(self) -> int:
        return hash((self.features, self.actions))

    def __repr__(self) -> str:
        return f"Schema(features={self.features}, actions={self.actions}, types={self.types})"

    @cached_property
    def feature_terms(self) -> tuple[Term, ...]:
        return tuple(map(Term.parse, self.features))

    @cached_property
    def action_terms(self) -> tuple[Term, ...]:
        return tuple(map(Term.parse, self.actions))

    @cached_property
    def objects(self) -> tuple[str, ...]:
        """Every member of a type, and every argument of a feature or an action."""
        arguments = [term.arguments for term in self.feature_terms + self.action_terms]
        return tuple(dict.fromkeys(itertools.chain(*self.types.values(), *arguments)))

    def require_discrete(self, subject: str) -> None:
        if self.vector:
            wrapper = "TransformAction" if self.vector.is_categorical else "DiscretizeAction"
            raise InapplicableMethodError(
                f"{subject} needs a Discrete action space, but this task's actions have "
                f"dimensions: wrap it in gymnasium.wrappers.{wrapper}"
            )

    def combine_precisions(self, columns: Ints | list[int]) -> int:
        return int(np.bitwise_or.reduce(self.precisions[columns]))

    def find_feature(self, name: str) -> int | None:
        """Return the column index of a feature name or of `obs[i]`, ignoring spacing and case."""
        return self._feature_lookup.find(name)

    def find_action(self, name: str | int) -> int | None:
        """Return the index of an action, from its name or its number in the environment."""
        is_only_dimension = self.vector and len(self.actions) == 1 and str(name).lower() == "action"
        return 0 if is_only_dimension else self._action_lookup.find(str(name))

    def find_object(self, name: str) -> str | None:
        """Return the canonical name of an object."""
        index = self._object_lookup.find(name)
        return None if index is None else self.objects[index]

    def get_feature_index(self, name: str) -> int:
        if (index := self.find_feature(name)) is None:
            raise CoachableError(self.format_unknown_feature(name))
        return index

    def get_action_index(self, name: str | int) -> int:
        if (index := self.find_action(name)) is None:
            raise CoachableError(self.format_unknown_action(str(name)))
        return index

    def format_unknown_feature(
        self, name: str, extra_names: Iterable[str] = (), formatter: Callable[[str], str] = str
    ) -> str:
        """Suggest the closest feature or extra name, converted to user syntax by `formatter`."""
        if name.casefold().startswith("obs["):
            return f"unknown feature '{name}'; the task has obs[0] to obs[{len(self.features) - 1}]"
        candidates = [*extra_names, *self._list_suggestions(name, self.feature_terms)]
        return format_unknown_name("feature", name, map(formatter, candidates))

    def format_unknown_action(self, name: str) -> str:
        if self.vector:
            return format_unknown_name("action dimension", name, self.actions)
        if name.lstrip("-").replace(".", "").isdecimal():
            last = self.first_action + len(self.actions) - 1
            return f"unknown action {name}; the task's actions are {self.first_action} to {last}"
        return format_unknown_action(
            name, self._list_suggestions(name, self.action_terms), self.actions
        )

    def find_variable(self, name: str) -> Variable | None:
        """Parse `name` as a variable: a type name with an optional numeric suffix."""
        stem = name.rstrip("0123456789")
        for exact in (True, False):
            if self._object_lookup.find(name, exact=exact) is not None:
                return None
            for length in range(len(name), len(stem) - 1, -1):
                if (index := self._type_lookup.find(name[:length], exact=exact)) is not None:
                    type_name = self._type_lookup.names[index]
                    return Variable(type_name + name[length:], type_name)
        return None

    def resolve_variables(self, names: Iterable[str]) -> dict[str, str]:
        """Map each of `names` that is a variable to its canonical name."""
        return {name: variable.name for name in names if (variable := self.find_variable(name))}

    def iterate_bindings(self, variables: Iterable[str]) -> Iterator[dict[str, str]]:
        """Return every assignment of objects to `variables`. The first variable varies slowest."""
        domains = self._get_domains(variables)
        if (count := self.count_bindings(domains)) > MAX_GROUNDINGS:
            raise CoachableError(
                f"{', '.join(domains)} have {count:,} groundings; the limit is {MAX_GROUNDINGS:,}"
            )
        assignments = itertools.product(*domains.values())
        return (dict(zip(domains, objects, strict=True)) for objects in assignments)

    def count_bindings(self, variables: Iterable[str]) -> int:
        return math.prod(map(len, self._get_domains(variables).values()))

    def list_groundings(self, action: str) -> list[Grounding]:
        """Return the ground actions of a name such as `pass(Teammate)`, in the type's order."""
        term = Term.parse(action)
        variables = self.resolve_variables(term.arguments)
        term = term.substitute(variables)
        bindings = list(self.iterate_bindings(variables.values()))
        indices = [self.find_action(str(term.substitute(binding))) for binding in bindings]
        if bindings and all(index is None for index in indices):
            raise CoachableError(self.format_unknown_action(action))
        pairs = zip(bindings, indices, strict=True)
        return [Grounding(binding, index) for binding, index in pairs if index is not None]

    def _get_domains(self, variables: Iterable[str]) -> dict[str, tuple[str, ...]]:
        domains = {}
        for name in variables:
            if (variable := self.find_variable(name)) is None:
                raise CoachableError(format_unknown_name("type", name, self.types))
            domains[variable.name] = self.types[variable.type]
        return domains

    def _list_suggestions(self, name: str, terms: Iterable[Term]) -> list[str]:
        """Return valid names to suggest for `name`, with variables where it appears to use them."""
        predicate, arguments = Term.parse(name)
        candidates = dict.fromkeys(terms)
        for type_name, objects in self.types.items():
            variable = next((text for text in arguments if text.startswith(type_name)), None)
            variable = variable if variable and self.find_variable(variable) else type_name
            for term in list(candidates if variable in arguments else terms):
                for argument in set(term.arguments).intersection(objects):
                    candidates[term.substitute({argument: variable})] = None
        same_predicate = [term for term in candidates if term.predicate == predicate]
        permuted = [term for term in same_predicate if sorted(term.arguments) == sorted(arguments)]
        # `pass` and `pass(T)` are more similar to `pass(t1)`, but abbreviate `pass(Teammate)`.
        completions = [
            term
            for term in same_predicate
            if self.types.keys() & term.arguments
            and all(map(str.startswith, term.arguments, arguments, strict=False))
        ]
        return [str(term) for term in permuted or completions or candidates]

    @cached_property
    def _feature_lookup(self) -> NameIndex:
        return NameIndex(self.features, (f"obs[{index}]" for index in range(len(self.features))))

    @cached_property
    def _action_lookup(self) -> NameIndex:
        if self.vector:
            return NameIndex(self.actions, (f"action[{i}]" for i in range(len(self.actions))))
        numbers = range(self.first_action, self.first_action + len(self.actions))
        return NameIndex(self.actions, map(str, numbers))

    @cached_property
    def _object_lookup(self) -> NameIndex:
        return NameIndex(self.objects)

    @cached_property
    def _type_lookup(self) -> NameIndex:
        return NameIndex(self.types)

    def _broadcast_values(self, label: str, values: Any, dtype: DTypeLike) -> NDArray[Any]:
        try:
            return np.full(len(self.features), values, dtype=dtype)
        except TypeError, ValueError:
            expected = f"a scalar or one value for each of the {len(self.features)} features"
            message = f"{label}: expected {expected}, got {reprlib.repr(values)}"
            raise CoachableError(message) from None


def _parse_dtype(dtype: Any) -> str | None:
    with contextlib.suppress(TypeError):
        if dtype is None or np.dtype(dtype).kind in "biuf":
            return None if dtype is None else np.dtype(dtype).name
    raise CoachableError(f"dtypes: expected a numeric dtype or None, got {dtype!r}")


def _validate_names(label: str, names: Any) -> tuple[str, ...]:
    if isinstance(names, str):
        raise CoachableError(f"{label}: expected a list of names, got the string '{names}'")
    names = tuple(names)
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise CoachableError(f"{label}: expected a non-empty string as a name, got {name!r}")
    counts = Counter(map(normalize_name, names))
    if len(counts) < len(names):
        duplicate = next(name for name in names if counts[normalize_name(name)] > 1)
        raise CoachableError(f"{label}: duplicate name '{duplicate}'")
    return tuple(map(str, names))
