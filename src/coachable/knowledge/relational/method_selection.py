"""The choice between skill transfer and model transfer. docs/relational.md has measurements."""

from coachable.knowledge.mapping.views import Mapping
from coachable.rules.syntax import Name, find_names


def find_new_arguments(mapping: Mapping) -> list[str]:
    """Return the arguments of target features that occur in no mapped feature."""
    names = (name for view in mapping.views for item in view.features for name in find_names(item))
    mapped = {argument for name in names for argument in name.arguments}
    arguments = (argument for term in mapping.target.feature_terms for argument in term.arguments)
    return [argument for argument in dict.fromkeys(arguments) if argument not in mapped]


def find_new_objects(mapping: Mapping) -> list[str]:
    """Return the new arguments that have a type, such as a first defender."""
    typed = {name for objects in mapping.target.types.values() for name in objects}
    return [name for name in find_new_arguments(mapping) if name in typed]


def has_new_objects(mapping: Mapping) -> bool:
    """Return whether skills may suit this mapping better than the source's model.

    A model has no input for a new object, while a rule's variable covers any object of a source
    type. A mapping that does more than rename features was written for the model.
    """
    only_renames = not mapping.is_conditional and all(
        column in view.unmapped_features or isinstance(image, Name)
        for view in mapping.views
        for column, image in enumerate(view.features)
    )
    covered = {name for key in mapping.source.types for name in mapping.target.types.get(key, ())}
    return only_renames and not covered.isdisjoint(find_new_objects(mapping))
