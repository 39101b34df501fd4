"""One more condition for a branch: on the state, or on the object that its action names."""

from collections.abc import Iterator

import numpy as np

from coachable.arrays import Ints
from coachable.induction.lists.comparisons import ComparisonSearch
from coachable.induction.lists.draft import Draft, list_conjuncts, with_conjuncts
from coachable.induction.lists.labels import LabeledStates
from coachable.rules.names import Term
from coachable.rules.schema import Schema
from coachable.rules.syntax import Aggregate, Branch, Expression, Name, Prefer

_MAX_OBJECT_VALUES = 4_000_000


def find_templates(schema: Schema, terms: tuple[Term, ...], type_name: str) -> list[Name]:
    """Return the names with the type as a variable that hold for each of at least two objects."""
    objects, known = schema.types[type_name], set(terms)
    templates = (
        term.substitute({objects[0]: type_name})
        for term in terms
        if len(objects) > 1 and objects[0] in term.arguments
    )
    return [
        Name(*template)
        for template in templates
        if all(template.substitute({type_name: name}) in known for name in objects)
    ]


class BranchExtender:
    def __init__(self, labels: LabeledStates, max_terms: int) -> None:
        self._labels, schema, states = labels, labels.schema, labels.states
        names: list[Expression] = list(map(Name.from_text, schema.features))
        values, categorical = [states], schema.categorical.tolist()
        self._object_searches: dict[Name, tuple[ComparisonSearch, Ints]] = {}
        for type_name in schema.types:
            if not (features := find_templates(schema, schema.feature_terms, type_name)):
                continue
            columns = np.array([_list_indices(schema, x, type_name) for x in features]).T
            table, is_category = states[:, columns], schema.categorical[columns[0]]
            # Extremes come first: on a tie, they win, and they hold for any number of objects.
            for function, extremes in (("min", table.min(axis=1)), ("max", table.max(axis=1))):
                names[:0] = [Aggregate(function, feature, type_name) for feature in features]
                values.insert(0, extremes)
                categorical[:0] = [False] * len(features)
            if table.size <= _MAX_OBJECT_VALUES:
                rows = table.reshape(-1, len(features))
                search = ComparisonSearch(features, rows, is_category, max_terms)
                for action in find_templates(schema, schema.action_terms, type_name):
                    indices = _list_indices(schema, action, type_name, is_action=True)
                    self._object_searches[action] = search, np.array(indices)
        columns = np.hstack(values) if len(values) > 1 else states
        self._search = ComparisonSearch(names, columns, np.array(categorical), max_terms)

    def iterate_extensions(self, draft: Draft, index: int, branch: Branch) -> Iterator[Branch]:
        """Yield `branch`, to insert at `index`, with the best further comparison of each kind."""
        labels, inserted = self._labels, draft.splice(index, index, branch)
        losses, head = labels.compute_losses(draft), branch.consequences[0]
        comparisons = [self._search.find_best(losses - labels.compute_losses(inserted))]
        if isinstance(head, Prefer) and head.actions[0] in self._object_searches:
            search, actions = self._object_searches[head.actions[0]]
            gaps, reached = labels.gaps[:, actions], labels.find_reached(inserted)
            is_chosen = labels.find_choices(inserted.advice)[:, actions]
            is_chosen &= (reached[index] & ~reached[index + 1])[:, None]
            # A poor object costs even where the draft is no better, since it dilutes a good choice.
            references = (losses + np.minimum(gaps.min(axis=1), losses)) / 2
            comparisons.append(search.find_best(((references[:, None] - gaps) * is_chosen).ravel()))
        for comparison in filter(None, comparisons):
            yield with_conjuncts(branch, [*list_conjuncts(branch), comparison])


def _list_indices(
    schema: Schema, template: Name, type_name: str, *, is_action: bool = False
) -> list[int]:
    get_index = schema.get_action_index if is_action else schema.get_feature_index
    terms = (template.term.substitute({type_name: name}) for name in schema.types[type_name])
    return [get_index(str(term)) for term in terms]
