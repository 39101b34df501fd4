"""Parsing a knowledge file of any transfer method."""

from dataclasses import dataclass, replace
from pathlib import Path

from coachable.arrays import Floats
from coachable.errors import prefix_errors
from coachable.knowledge.base import PROVEN_COMMENT, BoundKnowledge, FiringRate, Knowledge
from coachable.knowledge.document import MAX_KNOWLEDGE_BYTES, Document
from coachable.knowledge.lander_legs import migrate_knowledge
from coachable.knowledge.methods import get_method
from coachable.knowledge.shape import validate_task_shape
from coachable.rules.parser import parse_advice
from coachable.rules.schema import Schema
from coachable.rules.syntax import Advice
from coachable.storage.files import read_text

CONSTRAINTS_SECTION = "constraints"


@dataclass(frozen=True)
class AdviceKnowledge(Knowledge):
    """Knowledge that consists of plain advice."""

    advice: Advice

    @property
    def text(self) -> str:
        return self.advice.text

    def bind(self, schema: Schema) -> BoundKnowledge:
        validate_task_shape(self.text, self.advice.source, schema)
        return BoundKnowledge(advice=(self.advice,))


@dataclass(frozen=True)
class ConstrainedKnowledge(Knowledge):
    """Any method's knowledge, whose file also has a section of constraints."""

    inner: Knowledge
    constraints: AdviceKnowledge

    @property
    def text(self) -> str:
        return self.inner.text

    @property
    def forward_pass_count(self) -> int:
        return self.inner.forward_pass_count

    def bind(self, schema: Schema) -> BoundKnowledge:
        bound = self.inner.bind(schema)
        return bound._replace(advice=(*bound.advice, self.constraints.advice))

    def compute_firing_rates(self, schema: Schema, states: Floats) -> list[FiringRate]:
        return [
            *part.compute_firing_rates(schema, states) for part in (self.inner, self.constraints)
        ]


def parse_knowledge(text: str, source: str = "<knowledge>") -> Knowledge:
    """Parse `text` without executing any of it or importing any module that it names."""
    document = Document.parse(text, source)
    if document is None:
        return AdviceKnowledge(parse_advice(text, source))
    with prefix_errors(source):
        method = get_method(document.kind)
    sections = dict(document.sections)
    if (constraints := sections.pop(CONSTRAINTS_SECTION, None)) is None:
        return method.load_document(document)
    inner = method.load_document(replace(document, sections=sections))
    return ConstrainedKnowledge(inner, AdviceKnowledge(parse_advice(constraints, source)))


def mark_proven(knowledge: Knowledge) -> Knowledge:
    first_line, _, rest = knowledge.text.partition("\n")
    return parse_knowledge("\n".join([first_line, PROVEN_COMMENT, rest]))


def read_knowledge(path: Path) -> Knowledge:
    knowledge = parse_knowledge(read_text(path, limit=MAX_KNOWLEDGE_BYTES), str(path))
    text = migrate_knowledge(knowledge.text)
    return knowledge if text == knowledge.text else parse_knowledge(text, str(path))
