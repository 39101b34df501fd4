"""The registry of transfer methods."""

from collections.abc import Callable
from typing import Any, NamedTuple

from coachable.errors import CoachableError, format_unknown_name
from coachable.knowledge.base import Knowledge
from coachable.knowledge.document import Document
from coachable.storage.config import ConfigModel
lazy from coachable.knowledge.inputs import Source, Target
lazy from coachable.knowledge.mapping.views import Mapping
lazy from coachable.knowledge.model import METHOD as MODEL_METHOD
lazy from coachable.knowledge.relational.macro.learning import METHOD as MACRO_METHOD
lazy from coachable.knowledge.relational.mln.learning import METHOD as MLN_METHOD
lazy from coachable.knowledge.relational.skill import METHOD as SKILL_METHOD
lazy from coachable.knowledge.value import METHOD as VALUE_METHOD

type KnowledgeBuilder = Callable[[Source, Target, Mapping, Any], Knowledge]
"""The last argument is an instance of the method's options class."""

DEFAULT_METHOD = "model"
NEW_OBJECTS_METHOD = "skill"
"""Worth a trial if the target has objects that the source lacks."""
NETWORK_METHOD = "network"
"""Value transfer from a source that was resized to the target's objects."""


class Method(NamedTuple):
    options_class: type[ConfigModel]
    build_knowledge: KnowledgeBuilder
    load_document: Callable[[Document], Knowledge]


def get_method(name: str) -> Method:
    # The lambdas defer the imports, so that only the selected method is loaded.
    loaders: dict[str, Callable[[], Method]] = {
        NETWORK_METHOD: lambda: VALUE_METHOD,
        "model": lambda: MODEL_METHOD,
        "value": lambda: VALUE_METHOD,
        "skill": lambda: SKILL_METHOD,
        "macro": lambda: MACRO_METHOD,
        "mln": lambda: MLN_METHOD,
    }
    if name not in loaders:
        raise CoachableError(format_unknown_name("method", name, loaders))
    return loaders[name]()
