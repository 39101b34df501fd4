"""Translation of a name with variables, provided that the mapping treats all its objects alike."""

from collections.abc import Iterator
from typing import Any

from coachable.knowledge.mapping.translation import RuleTranslator
from coachable.knowledge.mapping.views import Mapping, View
from coachable.rules.names import Term
from coachable.rules.syntax import Expression, Name, find_names, replace_names


class UntranslatableError(Exception):
    """Its message says what has no counterpart in the target."""


class NameLifter:
    """A result holds for every object of the target's types, even those that only it has."""

    def __init__(self, mapping: Mapping, view: View) -> None:
        self._source, self._target, self._view = mapping.source, mapping.target, view
        self._translator = RuleTranslator(mapping, view)

    def translate_object(self, name: str) -> str:
        """Translate a variable or an object."""
        types, variable = self._translator.types, self._source.find_variable(name)
        if variable and variable.type in types:
            # Two types that share no object must not merge into one.
            objects = set(self._source.types[variable.type])
            for other in types.keys() - {variable.type}:
                if types[other] == types[variable.type] and objects.isdisjoint(
                    self._source.types[other]
                ):
                    raise UntranslatableError(f"{variable.type} and {other} map to the same type")
            return self._translator.map_variable(name)
        if result := self._translator.objects.get(self._source.find_object(name) or name):
            return result
        raise UntranslatableError(f"'{name}' is unmapped")

    def translate_feature(self, name: Name) -> Expression:
        images: set[Any] = set()
        for term, lifting in self._iterate_groundings(name):
            index = self._source.find_feature(str(term))
            if index is not None and index not in self._view.unmapped_features:
                image = self._view.features[index]
                # A constant stands in for an object that the target lacks.
                if not lifting or any(find_names(image)):
                    images.add(_substitute_objects(image, lifting))
        if len(images) != 1:
            problem = "is mapped differently for its objects" if images else "is unmapped"
            raise UntranslatableError(f"'{name}' {problem}")
        result: Expression = images.pop()
        return result

    def translate_action(self, name: Name, *, needs_variables: bool) -> tuple[Name, ...]:
        """Unless `needs_variables`, actions that follow no pattern are listed one by one."""
        ground, images = [], set()
        for term, lifting in self._iterate_groundings(name):
            targets = self._view.actions.get(self._source.find_action(str(term)), ())  # type: ignore[arg-type]
            if actions := [Name(*self._target.action_terms[target]) for target in targets]:
                ground += actions
                images.add(tuple(_substitute_objects(action, lifting) for action in actions))
        if len(images) > 1 and needs_variables:
            raise UntranslatableError(f"'{name}' is mapped differently for its objects")
        return images.pop() if len(images) == 1 else tuple(dict.fromkeys(ground))

    def _iterate_groundings(self, name: Name) -> Iterator[tuple[Term, dict[str, str]]]:
        """Yield each ground term, with the target's variable for each of its mapped objects."""
        variables = self._source.resolve_variables(name.arguments)
        for binding in self._source.iterate_bindings(variables.values()):
            objects = {argument: binding[variable] for argument, variable in variables.items()}
            lifting = {
                self._translator.objects.get(value, ""): self._translator.map_variable(argument)
                for argument, value in objects.items()
            }
            # One object in two variables cannot tell which is which.
            if len(set(binding.values())) == len(binding):
                yield name.term.substitute(objects), {key: x for key, x in lifting.items() if x}


def _substitute_objects(formula: Any, lifting: dict[str, str]) -> Any:
    return replace_names(formula, lambda name: Name(*name.term.substitute(lifting)))
