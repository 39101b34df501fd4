"""Translating rules from the source's names to the target's, including typed variables."""

from collections.abc import Callable

from coachable.knowledge.mapping.views import Mapping, View
from coachable.rules.names import Term
from coachable.rules.syntax import Expression, Formula, Name, find_names, replace_names


class RuleTranslator:
    """Translates through one view of a mapping, by default the base view.

    Variables are preserved, so `pass(Teammate)` also covers teammates that only the target has.
    """

    def __init__(self, mapping: Mapping, view: View | None = None) -> None:
        self._source, self._target = mapping.source, mapping.target
        self._view = view or mapping.base
        self.objects = self._infer_objects() | self._view.objects
        self.types = {name: match for name in self._source.types if (match := self._map_type(name))}

    def translate_formula(self, formula: Formula) -> Formula | None:
        """Return the translated formula, or None if any of its features is untranslatable."""
        results = {name: self.translate_feature(name) for name in find_names(formula)}
        valid = {name: result for name, result in results.items() if result is not None}
        return replace_names(formula, valid.__getitem__) if len(valid) == len(results) else None

    def translate_feature(self, name: Name) -> Formula | None:
        """Return the target expression, or None if the feature is unmapped or constant."""
        if self._find_variables(name):
            return self._lift_name(name, self._map_feature)
        expression = self._find_expression(name.term)
        return expression if expression is not None and any(find_names(expression)) else None

    def translate_action(self, name: Name) -> tuple[Name, ...]:
        """Return the target actions for a ground action, or for one such as `pass(Teammate)`."""
        if self._find_variables(name) and (lifted := self._lift_name(name, self._map_action)):
            return (lifted,)
        groundings = self._source.list_groundings(str(name.term))
        source_terms = [self._source.action_terms[grounding.action] for grounding in groundings]
        target_terms = dict.fromkeys([*self._map_action(term) for term in source_terms])
        return tuple(Name(*term) for term in target_terms)

    def _lift_name(self, name: Name, map_term: Callable[[Term], list[Term]]) -> Name | None:
        """Map a grounding of `name`, then replace its objects with variables of target types."""
        variables = self._find_variables(name)
        for binding in self._source.iterate_bindings(variables.values()):
            objects = {argument: binding[variable] for argument, variable in variables.items()}
            lifting = {
                self.objects.get(objects[argument], ""): self.map_variable(variable)
                for argument, variable in variables.items()
            }
            for term in map_term(name.term.substitute(objects)):
                if all(lifting.values()) and lifting.keys() <= set(term.arguments):
                    return Name(*term.substitute(lifting))
        return None

    def _find_variables(self, name: Name) -> dict[str, str]:
        variables = {argument: self._source.find_variable(argument) for argument in name.arguments}
        return {argument: variable.name for argument, variable in variables.items() if variable}

    def _find_expression(self, feature: Term) -> Expression | None:
        index = self._source.find_feature(str(feature))
        return None if index is None else self._view.features[index]

    def map_variable(self, name: str) -> str:
        """Rename a variable such as `Opponent2` to its target type; return "" if there is none."""
        variable = self._source.find_variable(name)
        if variable is None or variable.type not in self.types:
            return ""
        return self.types[variable.type] + variable.name.removeprefix(variable.type)

    def _map_feature(self, term: Term) -> list[Term]:
        expression = self._find_expression(term)
        return [expression.term] if isinstance(expression, Name) else []

    def _map_action(self, term: Term) -> list[Term]:
        index = self._source.find_action(str(term))
        targets = () if index is None else self._view.actions.get(index, ())
        return [self._target.action_terms[target] for target in targets]

    def _map_type(self, name: str) -> str | None:
        """Return the target type with the most mapped objects. An equal name breaks ties."""
        objects = {self.objects.get(member) for member in self._source.types[name]}
        types = self._target.types
        counts = {other: count for other in types if (count := len(objects & set(types[other])))}
        return max(counts, key=lambda other: (counts[other], other == name), default=None)

    def _infer_objects(self) -> dict[str, str]:
        """Pair objects by their argument positions in mapped names. The first pairing wins."""
        pairs = [(term, self._map_action(term)) for term in self._source.action_terms]
        pairs += [(term, self._map_feature(term)) for term in self._source.feature_terms]
        objects: dict[str, str] = {}
        for term, target_terms in pairs:
            for other in target_terms:
                if len(term.arguments) == len(other.arguments):
                    objects = dict(zip(term.arguments, other.arguments, strict=True)) | objects
        return objects
