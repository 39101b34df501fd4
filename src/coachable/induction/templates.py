"""The literal templates available to a learned rule, derived from a schema's names and types."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice

import numpy as np

from coachable.arrays import Floats, Ints
from coachable.induction.examples import LabeledExamples
from coachable.rules.names import Term
from coachable.rules.schema import Schema
from coachable.rules.scope import Binding
from coachable.rules.syntax import Expression, Name

MAX_FREE_VARIABLES = 2
MAX_CATEGORIES = 32  # Only this many of a feature's most frequent categories get an `==` test.
MISSING_COLUMN = -1
# These costs break ties in favor of the action's own object, then any object of a type, then a
# specific object: the order in which rules transfer best to other tasks.
_FREE_VARIABLE_COST = 0.05
_TYPED_OBJECT_COST = 0.1

type NameFilter = Callable[[Name, list[int]], bool]
"""Whether rules may use a name, given the feature columns that it matches."""
type _Instance = tuple[int, Binding]
"""A feature column, and the binding under which a lifted term equals that feature."""


@dataclass(frozen=True, eq=False)
class LiteralTemplate:
    """A literal without its threshold. The literal is true where the value is below that."""

    subject: Expression
    columns: Ints  # (action groundings, objects of the shared variable, other groundings)
    precision: int  # The precision flags of those columns.
    free_variables: tuple[str, ...] = ()  # In the subject but not in the action.
    is_shared: bool = False  # Whether other literals may use the first free variable.
    is_universal: bool = False  # Universally instead of existentially quantified.
    sign: int = 1  # -1 makes the literal `subject > -threshold`.
    category: float | None = None  # If set, the value is `subject == category`.
    cost: float = 1.0

    def compute_values(self, examples: LabeledExamples) -> Floats:
        """Return (objects of the shared variable, examples)."""
        columns = self.columns.transpose(1, 2, 0).take(examples.grounding_indices, axis=-1)
        values = examples.states.take(columns + examples.state_indices * examples.states.shape[1])
        if self.category is not None:
            values = np.where(np.isnan(values), np.nan, values == self.category)
        values *= self.sign
        is_missing = (columns == MISSING_COLUMN) | np.isnan(values)
        values[is_missing] = -np.inf if self.is_universal else np.inf
        return np.asarray(values.max(axis=1) if self.is_universal else values.min(axis=1))


def generate_variable_names(schema: Schema, type_name: str, used: Sequence[str]) -> Iterator[str]:
    """Yield `Opponent`, `Opponent2`, ..., except names in `used` or with another meaning."""
    for suffix in chain([""], count(2)):
        name = f"{type_name}{suffix}"
        if name not in used and schema.find_variable(name) == (name, type_name):
            yield name


def get_type_name(schema: Schema, variable_name: str) -> str:
    variable = schema.find_variable(variable_name)
    assert variable is not None
    return variable.type


def build_templates(
    schema: Schema, bindings: Sequence[Binding], states: Floats, allow: NameFilter | None = None
) -> list[LiteralTemplate]:
    """Return the templates of all lifted features. `bindings` are the action's groundings."""
    head_variables = list(bindings[0])
    typed_objects = set(chain.from_iterable(schema.types.values()))
    templates = []
    for term, instances in _lift_features(schema, head_variables).items():
        name, columns = Name(*term), [column for column, _ in instances]
        free = tuple(variable for variable in instances[0][1] if variable not in head_variables)
        varies = all(len({binding[variable] for _, binding in instances}) > 1 for variable in free)
        if not varies or (allow and not allow(name, columns)):
            continue
        cost = 1 + _FREE_VARIABLE_COST * len(free)
        cost += _TYPED_OBJECT_COST * len(typed_objects.intersection(term.arguments))
        table = _build_column_table(schema, bindings, free, instances)
        template = LiteralTemplate(name, table, schema.combine_precisions(columns), free, cost=cost)
        variants = list(_quantify_variables(template))
        for category in _list_categories(schema, states, columns):
            for variant in variants:
                templates += [replace(variant, sign=sign, category=category) for sign in (1, -1)]
    return templates


def _lift_features(schema: Schema, head: list[str]) -> dict[Term, list[_Instance]]:
    """Return every term obtained by replacing any objects in a feature's name with variables."""
    object_types = defaultdict(list)
    for type_name, objects in schema.types.items():
        for constant in objects:
            object_types[constant].append(type_name)
    head_types = {variable: get_type_name(schema, variable) for variable in head}
    new_names = {
        name: list(islice(generate_variable_names(schema, name, head), MAX_FREE_VARIABLES))
        for name in schema.types
    }
    instances: dict[Term, list[_Instance]] = defaultdict(list)
    for column, term in enumerate(schema.feature_terms):
        prefixes: list[tuple[tuple[str, ...], dict[str, str]]] = [((), {})]
        for constant in term.arguments:
            extended, types = [], object_types[constant]
            for arguments, binding in prefixes:
                names = [name for name in head if head_types[name] in types]
                names = [name for name in names if binding.get(name, constant) == constant]
                if len(binding.keys() - head) < MAX_FREE_VARIABLES:
                    for type_name in types:
                        unbound = (name for name in new_names[type_name] if name not in binding)
                        names.append(next(unbound))
                extended.append(((*arguments, constant), binding))
                extended += [((*arguments, name), binding | {name: constant}) for name in names]
            prefixes = extended
        for arguments, binding in prefixes:
            instances[Term(term.predicate, arguments)].append((column, binding))
    return instances


def _build_column_table(
    schema: Schema,
    head_bindings: Sequence[Binding],
    free: Sequence[str],
    instances: list[_Instance],
) -> Ints:
    """Return feature columns: (action groundings, objects of each free variable, ...)."""
    domains = {variable: schema.types[get_type_name(schema, variable)] for variable in free}
    table = np.full((len(head_bindings), *map(len, domains.values())), MISSING_COLUMN)
    for column, binding in instances:
        index = tuple(domains[variable].index(binding[variable]) for variable in free)
        is_consistent = [
            all(binding.get(name, head[name]) == head[name] for name in head)
            for head in head_bindings
        ]
        np.moveaxis(table, 0, -1)[index][is_consistent] = column
    return table


def _quantify_variables(template: LiteralTemplate) -> Iterator[LiteralTemplate]:
    """Yield the universal variant, then an existential one that shares each free variable."""
    table, free = template.columns, template.free_variables
    yield replace(template, columns=table.reshape(len(table), 1, -1), is_universal=bool(free))
    for axis, variable in enumerate(free, start=1):
        columns = np.moveaxis(table, axis, 1).reshape(len(table), table.shape[axis], -1)
        others = [other for other in free if other != variable]
        yield replace(template, columns=columns, free_variables=(variable, *others), is_shared=True)


def _list_categories(schema: Schema, states: Floats, columns: list[int]) -> list[float | None]:
    """Return the categories to test for equality. None stands for a threshold test."""
    if not schema.categorical[columns].all():
        return [None]
    values = states[:, columns]
    categories, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    most_frequent = categories[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]].tolist()
    return [*most_frequent, None] if len(categories) > MAX_CATEGORIES else list(most_frequent)
