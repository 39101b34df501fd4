"""States with the cost of each action, and the loss of rules on them."""

from typing import NamedTuple

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.induction.lists.draft import Draft
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema
from coachable.rules.syntax import Advice, Branch

type _Context = tuple[object, ...]


class BranchOutcome(NamedTuple):
    """Where a branch's condition holds, and each state's loss if the branch decides it."""

    holds: Bools
    losses: Floats


class LabeledStates:
    """`gaps` is (states, actions): what each action loses against the policy's own."""

    def __init__(self, schema: Schema, states: Floats, masks: Bools, gaps: Floats) -> None:
        self.schema, self.states, self.masks, self.gaps = schema, states, masks, gaps
        self._outcomes: dict[_Context, dict[Branch | None, BranchOutcome]] = {}

    def find_choices(self, advice: Advice) -> Bools:
        """Return (states, actions): those among which the rules choose at random."""
        return self._find_choices(Guide(self.schema, [advice]))

    def measure_change(self, first: Bools, second: Bools) -> float:
        """Return the fraction of states in which two results of `find_choices` differ."""
        return float((first != second).any(axis=1).mean())

    def compute_losses(self, draft: Draft) -> Floats:
        """Return each state's expected gap under the draft."""
        losses = self._get_outcomes(draft, [None])[0].losses
        for outcome in reversed(self._get_outcomes(draft, list(draft.branches))):
            losses = np.where(outcome.holds, outcome.losses, losses)
        return losses

    def find_reached(self, draft: Draft) -> Bools:
        """Return (branches + 1, states): whether no earlier branch holds."""
        skips = [~outcome.holds for outcome in self._get_outcomes(draft, list(draft.branches))]
        return np.logical_and.accumulate([np.ones(len(self.states), np.bool_), *skips])

    def _get_outcomes(self, draft: Draft, branches: list[Branch | None]) -> list[BranchOutcome]:
        """Edits share most branches, so each is compiled once. None stands for no branch."""
        cache, outcomes = self._outcomes.setdefault((draft.definitions, draft.others), {}), []
        for branch in branches:
            if (outcome := cache.get(branch)) is None:
                alone = draft.splice(0, len(draft.branches), *filter(None, [branch]))
                outcome = cache[branch] = self._compute_outcome(alone)
            outcomes.append(outcome)
        return outcomes

    def _compute_outcome(self, draft: Draft) -> BranchOutcome:
        guide = Guide(self.schema, [draft.advice])
        choices = self._find_choices(guide)
        fired = guide.compute_fired(self.states)[:, draft.first_rule_index :]
        losses = np.einsum("ij,ij->i", self.gaps, choices) / np.count_nonzero(choices, axis=1)
        return BranchOutcome(fired[:, : len(draft.branches)].any(axis=1), losses)

    def _find_choices(self, guide: Guide) -> Bools:
        votes = guide.compute_group_votes(self.states, self.masks)
        allowed = np.where(self.masks, guide.action_groups.compute_scores(votes), -np.inf)
        return np.asarray(allowed == allowed.max(axis=1, keepdims=True))
