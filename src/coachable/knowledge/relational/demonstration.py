"""The base of macros and MLNs, which act in the target's first episodes and supply Q targets."""

import re
from abc import abstractmethod
from typing import Annotated

from pydantic import Field

from coachable.knowledge.base import BoundKnowledge, Knowledge
from coachable.knowledge.document import Document
from coachable.knowledge.shape import validate_task_shape
from coachable.learning.protocols import Demonstrator
from coachable.rules.schema import Schema
from coachable.rules.toml import parse_toml
from coachable.storage.config import ConfigModel, validate_config

SETTINGS_SECTION = "settings"


class DemonstrationSettings(ConfigModel):
    episodes: Annotated[int, Field(ge=1)] = 100
    """The number of target episodes to demonstrate. The default is the paper's."""


class DemonstratedKnowledge[Settings: DemonstrationSettings](Knowledge):
    def __init__(self, document: Document, settings_type: type[Settings]) -> None:
        self._document, source = document, document.source
        values = parse_toml(document.sections.get(SETTINGS_SECTION, ""), source)
        self.settings = validate_config(settings_type, values, where=f"{source}: settings")

    @property
    def text(self) -> str:
        return self._document.text

    def bind(self, schema: Schema) -> BoundKnowledge:
        validate_task_shape(self.text, self._document.source, schema)
        return BoundKnowledge(demonstrator=self.build_demonstrator(schema))

    @abstractmethod
    def build_demonstrator(self, schema: Schema) -> Demonstrator: ...


def locate_section(document: Document, title: str) -> str:
    """Return `file:line` of a section's title."""
    lines = enumerate(re.split(r"\r\n?|\n", document.text), 1)
    _, *title_lines = (number for number, line in lines if re.match(r"\ufeff?\s*%%", line))
    return f"{document.source}:{title_lines[list(document.sections).index(title)]}"
