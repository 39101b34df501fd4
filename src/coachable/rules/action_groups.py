"""Groups of actions on which a rule always casts the same vote.

`PREFER a` casts one vote on `a` and another on all other actions. A rule therefore has few groups,
and the cost of per-group computation does not grow with the number of actions.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coachable.arrays import Bools, Ints
from coachable.jit import kernel
from coachable.rules.effects import BranchEffects
from coachable.rules.graph import Graph
from coachable.rules.program import Program

type Signs = NDArray[np.int8]


class ActionGroups:
    """Each rule's partition of the actions into groups.

    Attributes:
        group_indices: (rules, actions): the group that contains each action.
        rule_indices: (groups,): the rule of each group. A rule's groups are contiguous.
        first_group_indices: (rules,): each rule's first group, for a ufunc's `reduceat`.
        vote_nodes: For each group, where the vote is positive, and where it is negative.
    """

    def __init__(self, graph: Graph, rules: Sequence[BranchEffects], action_count: int) -> None:
        groups: dict[tuple[int, int, int], int] = {}
        group_indices = [
            groups.setdefault((rule_index, *vote_nodes), len(groups))
            for rule_index, effects in enumerate(rules)
            for vote_nodes in zip(*effects.build_vote_nodes(), strict=True)
        ]
        self.group_indices = np.array(group_indices, np.int64).reshape(len(rules), action_count)
        self.rule_indices, positive, negative = np.array(list(groups), np.int64).reshape(-1, 3).T
        self.first_group_indices = self.group_indices[:, 0]
        self.vote_nodes: tuple[list[int], list[int]] = positive.tolist(), negative.tolist()
        self.program = Program(graph, *self.vote_nodes)

    def compute_scores(self, votes: Signs) -> Ints:
        """Return (states, actions) scores of (states, groups) `votes`.

        One vote against an action outweighs all votes for it.
        """
        return _sum_scores(votes, self.group_indices, len(self.group_indices) + 1)

    def compute_rule_scores(self, votes: Signs, rule_index: int) -> Ints:
        """Return one rule's term of `compute_scores`."""
        return _sum_scores(votes, self.group_indices[[rule_index]], len(self.group_indices) + 1)

    def find_allowed_groups(self, masks: Bools) -> Bools:
        """Return (states, groups): whether `masks` allow some action of a group."""
        return _find_allowed_groups(masks, self.group_indices, len(self.rule_indices))


@kernel
def _sum_scores(votes: Signs, group_indices: Ints, penalty: int) -> Ints:
    scores = np.zeros((len(votes), group_indices.shape[1]), np.int64)
    for row in range(len(votes)):
        for rule in range(len(group_indices)):
            for action in range(group_indices.shape[1]):
                vote = votes[row, group_indices[rule, action]]
                scores[row, action] += (vote > 0) - penalty * (vote < 0)
    return scores


@kernel
def _find_allowed_groups(masks: Bools, group_indices: Ints, group_count: int) -> Bools:
    allowed = np.zeros((len(masks), group_count), np.bool_)
    for row in range(len(masks)):
        for rule in range(len(group_indices)):
            for action in range(group_indices.shape[1]):
                allowed[row, group_indices[rule, action]] |= masks[row, action]
    return allowed
