"""Drafts that imitate the agent, in the states that the agent and earlier drafts have reached."""

import numpy as np
from scipy.optimize import least_squares

from coachable.arrays import Bools, Floats
from coachable.induction.lists.assignments import AssignmentFitter, LabeledActions
from coachable.induction.lists.draft import Draft
from coachable.induction.lists.editing import ListEditor, ListLimits
from coachable.induction.lists.labels import LabeledStates
from coachable.induction.lists.proposals import propose_branches
from coachable.refinement.constants import ConstantSpace
from coachable.rules.syntax import Branch
from coachable.runs.agent import Agent

_MAX_GAP_QUANTILE = 0.9  # Above it, a few states would decide every condition.
_MAX_CONSTANT_FITS = 15


class PreferenceDrafter:
    """Edits the user's rules, and an empty list, to lower the expected gap in the agent's values.

    Attributes:
        latest: The drafts that should play next.
    """

    def __init__(self, agent: Agent, original: Draft, max_rules: int) -> None:
        self._agent, self._limits = agent, ListLimits(max_rules)
        self.latest = list(dict.fromkeys([original, original.keep_constraints()]))
        self._proposals: list[Branch] = []

    def label_states(self, states: Floats, masks: Bools) -> LabeledStates:
        values = self._agent.learner.values(states, masks)
        max_values = values.max(axis=1, where=masks, initial=-np.inf, keepdims=True)
        gaps = np.where(masks, max_values - values, 0)
        limit = np.quantile(gaps.max(axis=1), _MAX_GAP_QUANTILE) or np.inf
        return LabeledStates(self._agent.schema, states, masks, np.minimum(gaps, limit))

    def revise(self, states: Floats, masks: Bools) -> list[Draft]:
        labels, is_first = self.label_states(states, masks), not self._proposals
        self._proposals = self._proposals or propose_branches(labels)
        editor = ListEditor(labels, self._proposals, self._limits)
        small_edits = [editor.improve(draft, max_edits=2) for draft in self.latest if is_first]
        self.latest = list(dict.fromkeys(map(editor.improve, self.latest)))
        return small_edits + self.latest


class AssignmentDrafter:
    """Fits the constants of the user's SET rules, and new linear ones, to the agent's actions."""

    def __init__(self, agent: Agent, original: Draft, max_rules: int) -> None:
        self._agent, self._original, self._max_rules = agent, original, max_rules
        self.latest: list[Draft] = []

    def label_states(self, states: Floats, masks: Bools) -> LabeledActions:
        actions = self._agent.learner.values(states, masks)
        return LabeledActions(self._agent.schema, states, masks, actions)

    def revise(self, states: Floats, masks: Bools) -> list[Draft]:
        labels, original = self.label_states(states, masks), self._original
        fitter = AssignmentFitter(labels, original.keep_constraints())
        lists = list(fitter.iterate_drafts(self._max_rules))
        self.latest = lists[-1:]
        if original.branches and original.rule_count <= self._max_rules:
            self.latest.append(_fit_constants(original, labels))
        return [*lists[:-1:2], *self.latest]


def _fit_constants(draft: Draft, labels: LabeledActions) -> Draft:
    space, widths = ConstantSpace(draft, labels), labels.vector.widths + 1e-30

    def compute_errors(point: Floats) -> Floats:
        # The point starts at 1, since the finite differences are relative to it.
        choices = labels.find_choices(space.build_draft(point - 1).advice)
        return np.ravel((choices - labels.actions) / widths)

    if not len(space):
        return draft
    fit = least_squares(
        compute_errors, np.ones(len(space)), diff_step=0.2, max_nfev=_MAX_CONSTANT_FITS
    )
    return space.build_draft(fit.x - 1, is_rounded=True)
