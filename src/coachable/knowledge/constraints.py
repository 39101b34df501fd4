"""Carrying a source's FORBID rules into knowledge of any method."""

import re
from collections.abc import Iterable
from dataclasses import replace

from coachable.knowledge.base import Knowledge
from coachable.knowledge.document import DATA_SECTION, format_comment
from coachable.knowledge.mapping.advice import Translation, translate_advice
from coachable.knowledge.mapping.views import Mapping
from coachable.knowledge.reading import CONSTRAINTS_SECTION, AdviceKnowledge, parse_knowledge
from coachable.rules.guide import AdviceSource, FunctionAdvice
from coachable.rules.syntax import Advice, Statement


def select_constraints(sources: Iterable[AdviceSource]) -> list[Advice]:
    """Keep each statement up to its last FORBID, as earlier branches limit where that applies."""
    selected = []
    for source in sources:
        if isinstance(source, FunctionAdvice):
            continue
        advice, statements = source if isinstance(source, Advice) else source.advice, []
        for statement in advice.statements:
            indices = [i for i, branch in enumerate(statement.branches) if branch.hard_consequences]
            statements += [Statement(statement.branches[: index + 1]) for index in indices[-1:]]
        if statements:
            selected.append(replace(advice, statements=tuple(statements)))
    return selected


def translate_constraints(
    constraints: Iterable[Advice], mapping: Mapping, reserved_names: Iterable[str] = ()
) -> Translation:
    return translate_sources(constraints, mapping, reserved_names, is_hard_only=True)


def translate_sources(
    sources: Iterable[Advice],
    mapping: Mapping,
    reserved_names: Iterable[str] = (),
    *,
    is_hard_only: bool = False,
) -> Translation:
    """Translate several files into one, in which their LETs have distinct names."""
    result = Translation(Advice(), [])
    for source in sources:
        known = result.advice
        names = [*reserved_names, *(let.name.predicate for let in known.definitions)]
        new, omissions = translate_advice(source, mapping, names, is_hard_only=is_hard_only)
        statements = tuple(dict.fromkeys(known.statements + new.statements))
        merged = Advice(statements, known.definitions + new.definitions)
        result = Translation(merged, result.omissions + omissions)
    return result


def add_constraints(
    knowledge: Knowledge, constraints: Iterable[Advice], mapping: Mapping
) -> tuple[Knowledge, list[str]]:
    """Return `knowledge` with the translated `constraints`, and those that were left out."""
    own = knowledge.advice if isinstance(knowledge, AdviceKnowledge) else None
    let_names = [let.name.predicate for let in own.definitions] if own else []
    advice, omissions = translate_constraints(constraints, mapping, let_names)
    if not (advice.statements or omissions):
        return knowledge, []
    comments = ["The source's constraints.", *(f"Not transferred: {text}" for text in omissions)]
    heading = [] if own else [f"%% {CONSTRAINTS_SECTION}"]
    section = "\n".join([*heading, *map(format_comment, comments), str(advice), ""])
    text, *data = re.split(rf"(?m)^(?=%% {DATA_SECTION}$)", knowledge.text)
    return parse_knowledge("\n".join([text.rstrip() + "\n", section, *data])), omissions
