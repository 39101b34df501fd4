"""The macro file format. Each node is advice, with `goto(node)` as an additional action.

%% coachable macro knowledge, format 1
%% node hold
ALWAYS PREFER hold
IF distBetween(k0, Opponent) < 5 THEN PREFER goto(pass) BY 0.8
%% node pass
...
"""

import os
import re
from dataclasses import replace
from pathlib import Path

from coachable.arrays import Floats
from coachable.errors import CoachableError, format_unknown_name
from coachable.knowledge.base import FiringRate
from coachable.knowledge.document import Document
from coachable.knowledge.relational.demonstration import (
    SETTINGS_SECTION,
    DemonstratedKnowledge,
    DemonstrationSettings,
    locate_section,
)
from coachable.knowledge.relational.macro.fsm import ANY_NODE, Node, StateMachine, get_destination
from coachable.rules.names import NameIndex
from coachable.rules.parser import parse_advice
from coachable.rules.schema import Schema
from coachable.rules.syntax import Branch, Prefer
lazy from coachable.knowledge.relational.macro.diagram import draw_diagram

_MAX_NODES = 100
_DEFINITIONS_SECTION = "definitions"
_FIXED_TITLES = (SETTINGS_SECTION, _DEFINITIONS_SECTION, ANY_NODE)


class MacroSettings(DemonstrationSettings):
    values: tuple[float, float] | None = None
    """The Q-values for scores of 0 and 1. Without them, the macro supplies no Q targets."""


class Macro(DemonstratedKnowledge[MacroSettings]):
    def __init__(self, document: Document) -> None:
        super().__init__(document, MacroSettings)
        *self.nodes, self.any_node = _parse_nodes(document)
        """An episode starts in the first node. The rules of `any_node` apply in every node."""
        node_names = NameIndex(node.name for node in self.nodes)
        for node in (*self.nodes, self.any_node):
            for branch in node.branches:
                _validate_branch(branch, node_names)

    def build_demonstrator(self, schema: Schema) -> StateMachine:
        settings = self.settings
        return StateMachine(schema, self.nodes, self.any_node, settings.episodes, settings.values)

    def compute_firing_rates(self, schema: Schema, states: Floats) -> list[FiringRate]:
        return self.build_demonstrator(schema).compute_firing_rates(states)

    def draw(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the macro's diagram as PNG, SVG or PDF."""
        draw_diagram(self.nodes, self.any_node, Path(path), overwrite=overwrite)


def _parse_nodes(document: Document) -> list[Node]:
    """Return the nodes in file order, followed by ANY_NODE."""
    shared = parse_advice(document.sections.get(_DEFINITIONS_SECTION, ""), document.source)
    for statement in shared.statements:
        raise statement.branches[0].location.build_error("a rule belongs under a '%% node' title")
    titles = {}
    for title in document.sections:
        if match := re.fullmatch(r"node (\w+)", title):
            titles[match[1]] = title
        elif title not in _FIXED_TITLES:
            raise CoachableError(f"{locate_section(document, title)}: {_format_title_error(title)}")
    if not 0 < len(titles) <= _MAX_NODES:
        expected = f"from 1 to {_MAX_NODES} sections like '%% node hold'"
        raise CoachableError(f"{document.source}: expected {expected}, got {len(titles)}")
    nodes = []
    for name, title in (titles | {ANY_NODE: ANY_NODE}).items():
        advice = parse_advice(document.sections.get(title, ""), document.source)
        definitions = shared.definitions + advice.definitions
        nodes.append(Node(name, replace(advice, definitions=definitions)))
    return nodes


def _format_title_error(title: str) -> str:
    keyword, _, name = title.partition(" ")
    if keyword == "node":
        return f"a node's name is one word, as in '%% node move_ahead'; got '{name}'"
    return format_unknown_name("section", title, [*_FIXED_TITLES, f"node {name or keyword}"])


def _validate_branch(branch: Branch, node_names: NameIndex) -> None:
    first, *others = branch.consequences
    if others:
        raise others[0].location.build_error(
            "a macro's rule has one PREFER; list its actions with commas"
        )
    if not isinstance(first, Prefer) or first.alternatives:
        raise first.location.build_error(
            "a macro's rule ends in PREFER action, or PREFER goto(node)"
        )
    if first.margin is not None and first.margin > 1:
        raise first.location.build_error(
            f"in a macro, BY is a score from 0 to 1; got {first.margin:g}"
        )
    for action in first.actions:
        if (name := get_destination(action)) and node_names.find(name) is None:
            raise action.location.build_error(format_unknown_name("node", name, node_names.names))
