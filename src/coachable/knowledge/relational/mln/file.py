"""The MLN file format: each formula is a weight followed by an advice rule.

%% network 1
-0.4  ALWAYS Q(shoot(GoalPart)) == 0.1
+2.3  IF distBetween(a0, GoalPart) < 10 THEN Q(shoot(GoalPart)) == 0.9
"""

import re
from dataclasses import replace
from typing import Literal

import numpy as np

from coachable.arrays import Floats
from coachable.errors import CoachableError, format_unknown_name
from coachable.induction.mln import Network
from coachable.knowledge.base import FiringRate
from coachable.knowledge.document import DATA_SECTION, Document
from coachable.knowledge.relational.demonstration import (
    SETTINGS_SECTION,
    DemonstratedKnowledge,
    DemonstrationSettings,
    locate_section,
)
from coachable.knowledge.relational.mln.q_function import ActionNetwork, MlnExamples, MlnQFunction
from coachable.rules.names import ASCII_SYMBOL_TABLE
from coachable.rules.parser import parse_advice
from coachable.rules.schema import Schema
from coachable.rules.syntax import Boolean, Bound, Name, Number, Statement

_WEIGHT = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d\d?)?(?=\s+(if|always)\b)", re.IGNORECASE)
_FIXED_TITLES = (SETTINGS_SECTION, DATA_SECTION)
_ESTIMATE_HINT = f"set estimate = \"mean\" under '%% {SETTINGS_SECTION}'"
_SYNTAX_HINT = "expected a formula like 1.5 IF condition THEN Q(action) == 0.9"


class MlnSettings(DemonstrationSettings):
    estimate: Literal["nearest", "mean"] = "nearest"
    """The estimate of E[Q | bin]: the Q of the bin's most similar example, or the bin's mean."""


class Mln(DemonstratedKnowledge[MlnSettings]):
    def __init__(self, document: Document) -> None:
        super().__init__(document, MlnSettings)
        titles = [title for title in document.sections if title not in _FIXED_TITLES]
        if not titles:
            raise CoachableError(f"{document.source} has no section like '%% network 1'")
        networks = {title: _parse_network(document, title) for title in titles}
        # A hand-written file has no examples, and need not set `estimate`.
        is_generated = DATA_SECTION in document.sections
        is_explicit = "estimate" in self.settings.model_fields_set
        if self.settings.estimate == "nearest" and (is_generated or is_explicit):
            _load_examples(document, networks)
        self.networks = list(networks.values())

    def build_demonstrator(self, schema: Schema) -> MlnQFunction:
        return MlnQFunction(schema, self.networks, self.settings.episodes)

    def compute_firing_rates(self, schema: Schema, states: Floats) -> list[FiringRate]:
        """Return the rate at which each network has the greedy action, with a summary of it."""
        q_function = self.build_demonstrator(schema)
        max_q = np.fmax.reduce(q_function.compute_q_values(states), axis=1, keepdims=True)
        rates = []
        for network in q_function.networks:
            means = network.lifted.bin_means
            ever_holds = np.asarray(network.count_groundings(states)[1].any(axis=(0, 1)))
            text = (
                f"{network.lifted.action} has the highest Q ({len(means)} bins from "
                f"{means[0]:g} to {means[-1]:g}; {len(ever_holds)} formulas, "
                f"of which {np.count_nonzero(~ever_holds)} never hold)"
            )
            is_greedy = (network.compute_q_values(states) == max_q).any(axis=1)
            rates.append(FiringRate(text, float(is_greedy.mean())))
        return rates


def _parse_network(document: Document, title: str) -> ActionNetwork:
    if title.partition(" ")[0] != "network":
        message = format_unknown_name("section", title, [*_FIXED_TITLES, "network 1"])
        raise CoachableError(f"{locate_section(document, title)}: {message}")
    lines, weights_by_line = document.sections[title].split("\n"), {}
    for index, line in enumerate(lines):
        if match := _WEIGHT.match(line.translate(ASCII_SYMBOL_TABLE)):
            weights_by_line[index + 1] = float(match[0])
            lines[index] = " " * match.end() + line[match.end() :]  # Preserves error columns.
    advice = parse_advice("\n".join(lines), document.source)
    if not advice.statements:
        raise CoachableError(f"{locate_section(document, title)}: empty network; {_SYNTAX_HINT}")
    branches = [statement.branches[0] for statement in advice.statements]
    actions, means = zip(*map(_parse_head, advice.statements), strict=True)
    weights = []
    for branch, action in zip(branches, actions, strict=True):
        if action != actions[0]:
            raise action.location.build_error(
                f"this network is for {actions[0]}; give {action} its own"
            )
        if branch.location.line not in weights_by_line:
            raise branch.location.build_error(f"the weight is missing; {_SYNTAX_HINT}")
        weights.append(weights_by_line.pop(branch.location.line))
    bin_means, formula_bins = np.unique(means, return_inverse=True)
    bodies = [branch.condition or Boolean(True) for branch in branches]
    network = Network(formula_bins, np.array(weights), len(bin_means))
    return ActionNetwork(actions[0], bodies, network, bin_means, advice.definitions)


def _parse_head(statement: Statement) -> tuple[Name, float]:
    """Return the formula's action, and the mean Q that identifies its bin."""
    match [consequence for branch in statement.branches for consequence in branch.consequences]:
        case [Bound(action, "==", Number(bin_mean))]:
            return action, bin_mean
    raise statement.branches[-1].consequences[-1].location.build_error(_SYNTAX_HINT)


def _load_examples(document: Document, networks: dict[str, ActionNetwork]) -> None:
    """Attach the stored examples to `networks`, in place."""
    if DATA_SECTION not in document.sections:
        raise CoachableError(f"{document.source} has no '%% data' with examples; {_ESTIMATE_HINT}")
    with document.open_data() as data:
        stored = {title: MlnExamples.restore(data[title]) for title in networks if title in data}
    for title, examples in stored.items():
        if not examples.is_consistent_with(networks[title].network):
            raise CoachableError(
                f"{locate_section(document, title)}: formulas were added, removed or reordered, so "
                f"the stored examples no longer match them; {_ESTIMATE_HINT}"
            )
        networks[title] = replace(networks[title], examples=examples)
