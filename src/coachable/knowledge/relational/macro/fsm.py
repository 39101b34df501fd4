"""The finite-state machine that executes a macro."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.envs.masks import select_greedy_actions
from coachable.errors import CoachableError
from coachable.knowledge.base import FiringRate
from coachable.learning.protocols import Demonstration
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema
from coachable.rules.scope import Scope
from coachable.rules.syntax import Advice, Branch, Name, Prefer

EXITED = -1
"""The node index and action after the macro exits. The learner acts until the episode ends."""
ANY_NODE = "any node"
"""The name of the pseudo-node whose rules apply in every node."""

_GOTO = "goto"
_DEFAULT_SCORE = 1.0


class Node(NamedTuple):
    name: str
    advice: Advice

    @property
    def branches(self) -> list[Branch]:
        return [branch for statement in self.advice.statements for branch in statement.branches]


def build_goto(node_name: str) -> Name:
    return Name(_GOTO, (node_name,))


def get_destination(action: Name) -> str | None:
    """Return the node name of a `goto` action, or None for an action of the task."""
    is_arc = action.predicate.casefold() == _GOTO and len(action.arguments) == 1
    return action.arguments[0] if is_arc else None


def get_preference(branch: Branch) -> Prefer:
    (consequence,) = branch.consequences
    assert isinstance(consequence, Prefer)
    return consequence


class StateMachine:
    """Follows at most one arc per step, then selects an action by the current node's rules.

    The node is per episode, not per player, so it persists when the ball changes possession.
    """

    def __init__(
        self,
        schema: Schema,
        nodes: Sequence[Node],
        any_node: Node,
        episodes: int,
        q_range: tuple[float, float] | None,
    ) -> None:
        self.episodes = episodes
        self._q_range, self._action_count = q_range, len(schema.actions)
        all_nodes = [*nodes, any_node]
        _validate_actions(schema, all_nodes)
        self._guide = Guide(_add_goto_actions(schema, nodes), [node.advice for node in all_nodes])
        self._rule_nodes = [node.name for node in all_nodes for _ in node.branches]
        rows = [[name in (node.name, ANY_NODE) for name in self._rule_nodes] for node in nodes]
        # (nodes + 1, rules). EXITED indexes the last row, in which no rule is active.
        self._is_active = np.array([*rows, [False] * len(self._rule_nodes)], np.bool_)
        scores = (rule.margin for rule in self._guide.rules)
        self._scores = np.array([_DEFAULT_SCORE if score is None else score for score in scores])

    def demonstrate(
        self, states: Floats, masks: Bools, nodes: Ints, rng: np.random.Generator
    ) -> Demonstration:
        arc_count = len(self._guide.schema.actions) - self._action_count
        all_masks = np.hstack([masks, np.ones((len(masks), arc_count), np.bool_)])
        is_preferred = self._guide.votes(states, all_masks) > 0
        arc_scores = self._compute_max_scores(is_preferred[:, :, self._action_count :], nodes)
        arc_masks = np.isfinite(arc_scores)
        destinations = select_greedy_actions(arc_scores, arc_masks, rng)
        nodes = np.where(arc_masks.any(axis=1), destinations, nodes)
        scores = self._compute_max_scores(is_preferred[:, :, : self._action_count], nodes)
        is_candidate = np.isfinite(scores) & masks
        has_action = np.asarray(is_candidate.any(axis=1))
        q_values = np.full(scores.shape, np.nan)
        if self._q_range is not None:
            # Actions without a rule get min_q: from high targets alone, a learner overestimates Q.
            min_q, max_q = self._q_range
            q_values = min_q + (max_q - min_q) * np.where(is_candidate, scores, 0)
        return Demonstration(
            np.where(has_action, select_greedy_actions(scores, is_candidate, rng), EXITED),
            np.where(has_action[:, None] & masks, q_values, np.nan),
            np.where(has_action, nodes, EXITED),
        )

    def compute_firing_rates(self, states: Floats) -> list[FiringRate]:
        """Return the rate at which each rule would fire if its node were the current one."""
        rates = self._guide.compute_fired(states).mean(axis=0).tolist()
        rows = zip(self._rule_nodes, self._guide.rules, rates, strict=True)
        return [FiringRate(f"in {name}: {rule.text}", rate) for name, rule, rate in rows]

    def _compute_max_scores(self, is_preferred: Bools, nodes: Ints) -> Floats:
        """Return (states, actions) from (states, rules, actions); -inf if no active rule fires."""
        is_preferred = is_preferred & self._is_active[nodes, :, None]
        scores = np.where(is_preferred, self._scores[:, None], -np.inf)
        return np.asarray(scores.max(axis=1, initial=-np.inf))


def _validate_actions(schema: Schema, nodes: Sequence[Node]) -> None:
    """Check actions against the task's schema, where too high an index cannot denote a `goto`."""
    scope = Scope(schema)
    for branch in (branch for node in nodes for branch in node.branches):
        for action in itertools.filterfalse(get_destination, get_preference(branch).actions):
            scope.get_action_variables(action)


def _add_goto_actions(schema: Schema, nodes: Sequence[Node]) -> Schema:
    goto_actions = [str(build_goto(node.name).term) for node in nodes]
    for action in goto_actions:
        if schema.find_action(action) is not None:
            raise CoachableError(f"the task has an action {action}, so rename that node")
    return schema.replace(actions=[*schema.actions, *goto_actions])
