"""Types that are declared by a count, and the names that stand for all of their objects."""

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from coachable.errors import CoachableError
from coachable.rules.names import Term

MAX_OBJECTS = 100_000
MAX_EXPANDED_NAMES = 1_000_000

type NameTemplates = Sequence[str | Sequence[str]]
"""Names. Those of an inner list are expanded together, one object after another."""


def name_counted_objects(types: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the objects of the types that have a count: `s0`, `s1`, … for `Server`.

    Types that begin alike get as many letters as tell them apart.
    """
    objects = {}
    for name, count in types.items():
        if not isinstance(count, numbers.Real):
            continue
        if isinstance(count, bool) or count not in range(MAX_OBJECTS + 1):
            expected = f"a list of objects or a count from 0 to {MAX_OBJECTS:,}"
            raise CoachableError(f"types: expected {expected} for {name}, got {count}")
        others = [other.lower() for other in types if other != name]
        prefixes = itertools.accumulate(name.lower())
        unique = (text for text in prefixes if not any(x.startswith(text) for x in others))
        prefix = next(unique, name.lower())
        objects[name] = [f"{prefix}{index}" for index in range(math.floor(count))]
    return objects


def expand_templates(label: str, templates: NameTemplates, types: Mapping[str, list[str]]) -> Any:
    """Repeat each name that has one of `types` as an argument, once for each of its objects."""
    if not types or isinstance(templates, str):
        return templates
    names: list[str] = []
    for entry in templates:
        group: list[Any] = list(entry) if isinstance(entry, list | tuple) else [entry]
        if not all(isinstance(name, str) for name in group):
            raise CoachableError(f"{label}: expected a name or a list of names, got {entry!r}")
        terms = list(map(Term.parse, group))
        domains = _find_domains(terms, types)
        if len(names) + len(group) * math.prod(map(len, domains.values())) > MAX_EXPANDED_NAMES:
            raise CoachableError(f"{label}: over the limit of {MAX_EXPANDED_NAMES:,} names")
        for objects in itertools.product(*domains.values()):
            binding = dict(zip(domains, objects, strict=True))
            names += [str(term.substitute(binding)) for term in terms] if domains else group
    return names


def _find_domains(terms: Iterable[Term], types: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Return the objects of each argument that is a variable, such as `Server` or `Server2`."""
    arguments = [*term.arguments for term in terms]
    return {
        argument: objects
        for argument in arguments
        if (objects := types.get(argument, types.get(argument.rstrip("0123456789")))) is not None
    }
