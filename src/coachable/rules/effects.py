"""The consequences of one branch of a rule, compiled to graph nodes."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from coachable.rules.consequences import GroundConsequence, Kind, ground_consequence
from coachable.rules.graph import FALSE, NO_NODE, TRUE, Graph
from coachable.rules.grounding import Grounder
from coachable.rules.syntax import Branch, Condition
from coachable.rules.vector_consequences import ground_vector_consequence


class GroundConstraint(NamedTuple):
    """A preference Q(action) - Q(worse_action) >= margin, or a bound on Q(action)."""

    rule_index: int
    kind: Literal["preference", "bound"]
    action: int
    worse_action: int = -1
    margin: float = np.nan
    """NaN selects the learner's default."""
    sign: int = 0
    """+1 for a lower bound, -1 for an upper bound, and 0 for a preference."""

    @property
    def key(self) -> tuple[int, int, int]:
        return self.action, self.worse_action, self.sign

    @property
    def opposite_key(self) -> tuple[int, int, int]:
        """The key of the reversed preference, or of the bound on the other side."""
        action, worse_action, sign = self.key
        return (action, worse_action, -sign) if sign else (worse_action, action, 0)


class CompiledConstraint(NamedTuple):
    constraint: GroundConstraint
    guard_node: int
    value_node: int = NO_NODE
    """The right-hand side of a bound."""


class ActionGuards(NamedTuple):
    """For each action, the node for where a branch gives it each role."""

    preferred: list[int]
    """Over all actions that are neither preferred nor favored."""
    favored: list[int]
    """Over the actions after TO."""
    raised: list[int]
    """By a lower bound."""
    avoided: list[int]
    """By AVOID, FORBID, TO or an upper bound."""


class BranchEffects:
    """Tables that map each ground consequence to its guard: the node for where it applies."""

    def __init__(self, graph: Graph, action_count: int, condition: Condition | None = None) -> None:
        self._graph, self._action_count, self.condition = graph, action_count, condition
        self._preferred: dict[tuple[int, float | None], int] = {}  # (action, margin)
        self._avoided: dict[tuple[int, float | None], int] = {}  # (action, margin)
        self._pairs: dict[tuple[int, int, float | None], int] = {}  # (better, worse, margin)
        self._bounds: dict[tuple[int, int, int], int] = {}  # (action, sign, value node)
        self._forbidden: dict[tuple[int], int] = {}
        self.assignments: dict[tuple[int, int], int] = {}  # (dimension, value node)
        self.limits: dict[tuple[int, int, int], int] = {}  # (dimension, sign, limit node)
        self._tables: dict[Kind, dict[Any, int]] = {
            "preferred": self._preferred,
            "avoided": self._avoided,
            "pair": self._pairs,
            "bound": self._bounds,
            "forbidden": self._forbidden,
            "assigned": self.assignments,
            "limit": self.limits,
        }
        # By the index of a consequence that has an objective.
        self._candidates: dict[int, list[GroundConsequence]] = {}
        self.condition_node = FALSE
        """True where the branch's own condition holds for some binding."""
        self.firing_node = FALSE
        """True where that condition holds and no earlier branch's does."""

    @property
    def has_bounds(self) -> bool:
        return bool(self._bounds)

    @property
    def forbidden_nodes(self) -> dict[int, int]:
        """By mask column, where this branch forbids it."""
        return {action: guard for (action,), guard in self._forbidden.items()}

    @property
    def max_constraint_count(self) -> int:
        one_vs_rest_count = len(self._preferred) + len(self._avoided)
        return one_vs_rest_count * (self._action_count - 1) + len(self._pairs) + len(self._bounds)

    def add_preference(self, action: int, guard: int) -> None:
        self._add_guard(self._preferred, (action, None), guard)

    def add_branch(self, grounder: Grounder, branch: Branch, earlier_branches: int) -> None:
        """Ground `branch`, which applies only where the node `earlier_branches` is false."""
        graph, condition = self._graph, branch.condition
        ground = ground_vector_consequence if grounder.scope.schema.vector else ground_consequence
        shared_variables, nodes = grounder.scope.find_bound_variables(branch), []
        for binding in grounder.iterate_bindings(shared_variables, {}, branch.location):
            node = grounder.ground_condition(condition, binding) if condition else TRUE
            guard, entry_count = graph.add_and_not(node, earlier_branches), 0
            for index, consequence in enumerate(branch.consequences):
                for entry in ground(grounder, consequence, binding):
                    guarded = entry._replace(guard=graph.add_and(guard, entry.guard))
                    if entry.cost == NO_NODE:
                        self._add_guard(self._tables[entry.kind], entry.key, guarded.guard)
                    else:
                        self._candidates.setdefault(index, []).append(guarded)
                    entry_count += 1
            if entry_count:
                nodes.append(node)
        self.condition_node = graph.add_any(nodes)
        self.firing_node = graph.add_and_not(self.condition_node, earlier_branches)

    def select_candidates(self, forbidden: Sequence[int]) -> None:
        """Keep each objective's best allowed actions. `forbidden` has a node for each action."""
        graph = self._graph
        for entries in self._candidates.values():
            terms = []
            for _, (action, *_), guard, cost in entries:
                is_allowed = graph.add_and_not(graph.add_unmasked(action), forbidden[action])
                terms.append((cost, graph.add_and(guard, is_allowed)))
            winners, is_best = (
                list(zip(entries, graph.add_argmin(terms), strict=True)),
                dict[object, int](),
            )
            for entry, guard in winners:
                is_best[entry.key[0]] = graph.add_or(is_best.get(entry.key[0], FALSE), guard)
            for (kind, key, _, _), guard in winners:
                # Actions that tie for the best are not rivals.
                rival = is_best.get(key[1], FALSE) if kind == "pair" else FALSE
                self._add_guard(self._tables[kind], key, graph.add_and_not(guard, rival))

    def build_action_guards(self) -> ActionGuards:
        worse = {(key[1], key): guard for key, guard in self._pairs.items()}
        lower, upper = (
            {key: x for key, x in self._bounds.items() if key[1] == sign} for sign in (1, -1)
        )
        return ActionGuards(
            self._merge_by_action(self._preferred),
            self._merge_by_action(self._pairs),
            self._merge_by_action(lower),
            self._merge_by_action(self._avoided, self._forbidden, worse, upper),
        )

    def build_vote_nodes(self) -> tuple[list[int], list[int]]:
        """Return the guards of each action's positive vote and of its negative vote."""
        graph, guards = self._graph, self.build_action_guards()
        any_preferred = graph.add_any(self._preferred.values())
        rows, votes = list(zip(*guards, strict=True)), {}
        for row in dict.fromkeys(rows):  # Most actions have the same guards.
            preferred, favored, raised, avoided = row
            is_better = graph.add_or(preferred, favored)
            is_worse = graph.add_and_not(any_preferred, is_better)
            votes[row] = graph.add_or(is_better, raised), graph.add_or(is_worse, avoided)
        return [votes[row][0] for row in rows], [votes[row][1] for row in rows]

    def compile_constraints(self, rule_index: int) -> Iterator[CompiledConstraint]:
        for (better, worse, margin), guard in self._expand_pairs().items():
            if guard != FALSE:
                margin = np.nan if margin is None else margin
                preference = GroundConstraint(rule_index, "preference", better, worse, margin)
                yield CompiledConstraint(preference, guard)
        for (action, sign, value_node), guard in self._bounds.items():
            if guard != FALSE:
                bound = GroundConstraint(rule_index, "bound", action, sign=sign)
                yield CompiledConstraint(bound, guard, value_node)

    def _merge_by_action(self, *tables: dict[Any, int]) -> list[int]:
        """Return, for each action, the disjunction of the guards whose key starts with it."""
        guards = [FALSE] * self._action_count
        for table in tables:
            for (action, *_), guard in table.items():
                guards[action] = self._graph.add_or(guards[action], guard)
        return guards

    def _expand_pairs(self) -> dict[tuple[int, int, float | None], int]:
        """Return the explicit pairs, and those implied by AVOID and by PREFER without TO."""
        graph, pairs, actions = self._graph, dict(self._pairs), set(range(self._action_count))
        favored = self._merge_by_action(self._preferred, self._pairs)
        for (better, margin), guard in self._preferred.items():
            for worse in actions - {better}:
                pair_guard = graph.add_and_not(guard, favored[worse])
                self._add_guard(pairs, (better, worse, margin), pair_guard)
        preferred, avoided = map(self._merge_by_action, (self._preferred, self._avoided))
        for (worse, margin), guard in self._avoided.items():
            for better in actions - {worse}:
                excluded = avoided[better]
                if margin is None:  # Otherwise the pair differs from the one that a PREFER implies.
                    duplicate = graph.add_and_not(preferred[better], favored[worse])
                    excluded = graph.add_or(excluded, duplicate)
                self._add_guard(pairs, (better, worse, margin), graph.add_and_not(guard, excluded))
        return pairs

    def _add_guard(self, table: dict[Any, int], key: tuple[object, ...], guard: int) -> None:
        table[key] = self._graph.add_or(table.get(key, FALSE), guard)
