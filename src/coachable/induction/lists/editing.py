"""Greedy edits of a decision list, which lower its loss on labeled states."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coachable.induction.lists.draft import Draft, count_comparisons, list_conjuncts, with_conjuncts
from coachable.induction.lists.extensions import BranchExtender
from coachable.induction.lists.labels import LabeledStates
from coachable.rules.syntax import Branch

_MAX_INSERTIONS = 6
_RULE_PENALTY, _COMPARISON_PENALTY = 0.004, 0.002  # Of the loss of a random policy.
_MIN_PENALIZED_STATES = 1.5  # A comparison must mend more than this many states' loss.


class ListLimits(NamedTuple):
    rules: int
    comparisons: int = 4  # In a branch.
    terms: int = 3  # In a weighted sum.
    needs_default: bool = False  # Whether the last branch must be unconditional.


class ListEditor:
    """`proposals` are the branches that it may insert, with further conditions."""

    def __init__(self, labels: LabeledStates, proposals: list[Branch], limits: ListLimits) -> None:
        self._labels, self._proposals, self._limits = labels, proposals, limits
        self._extender = BranchExtender(labels, limits.terms)
        random_loss = (labels.gaps.sum(axis=1) / labels.masks.sum(axis=1)).mean()
        self._penalty = random_loss * max(
            _COMPARISON_PENALTY, _MIN_PENALIZED_STATES / len(labels.states)
        )

    def improve(self, draft: Draft, max_edits: int | None = None) -> Draft:
        while draft.rule_count > self._limits.rules:
            drafts = draft.iterate_simplifications()
            smaller = (other for other in drafts if other.rule_count < draft.rule_count)
            draft = min(smaller, key=self._compute_cost)
        for _ in range(max_edits or 2 * self._limits.rules):
            edits = itertools.chain(
                draft.iterate_simplifications(),
                self._iterate_insertions(draft),
                self._iterate_conditions(draft),
            )
            best = min([draft, *filter(self._is_within_limits, edits)], key=self._compute_cost)
            if best is draft:
                break
            draft = best
        return draft

    def _is_within_limits(self, draft: Draft) -> bool:
        is_complete = draft.has_default or not self._limits.needs_default
        return is_complete and draft.rule_count <= self._limits.rules

    def _compute_cost(self, draft: Draft) -> float:
        size = _RULE_PENALTY / _COMPARISON_PENALTY * draft.rule_count
        size += sum(map(count_comparisons, draft.branches))
        return float(self._labels.compute_losses(draft).mean() + self._penalty * size)

    def _iterate_insertions(self, draft: Draft) -> Iterator[Draft]:
        """Yield the draft with a new branch, for the actions and positions that gain most."""
        labels, count, options = self._labels, len(draft.branches), []
        losses, reached = labels.compute_losses(draft), labels.find_reached(draft)
        for proposal in self._proposals:
            gains = losses - labels.compute_losses(draft.splice(0, 0, proposal))
            # A later position has fewer states to gain from, but also needs fewer conditions.
            scores = reached @ np.where(gains > 0, gains, 0.1 * gains)
            indices = range(count + 1 - draft.has_default)
            options += [(scores[index], index, proposal) for index in indices]
            if count and proposal.condition is None:
                yield draft.splice(count - draft.has_default, count, proposal)
        options.sort(key=lambda option: -option[0])
        for _, index, proposal in options[: _MAX_INSERTIONS * (count < self._limits.rules)]:
            yield from self._iterate_extensions(draft, index, proposal, self._limits.comparisons)

    def _iterate_conditions(self, draft: Draft) -> Iterator[Draft]:
        """Yield the draft with one conjunct more, or with one of them searched for again."""
        for index, branch in enumerate(draft.branches):
            others, conjuncts = draft.splice(index, index + 1), list_conjuncts(branch)
            for position in range(len(conjuncts) + bool(conjuncts)):
                base = with_conjuncts(branch, conjuncts[:position] + conjuncts[position + 1 :])
                yield from self._iterate_extensions(others, index, base, 1)

    def _iterate_extensions(
        self, draft: Draft, index: int, branch: Branch, max_count: int
    ) -> Iterator[Draft]:
        """Yield `draft` with `branch` at `index`, under up to `max_count` more comparisons."""
        yield draft.splice(index, index, branch)
        for _ in range(min(max_count, self._limits.comparisons - count_comparisons(branch))):
            branches = self._extender.iterate_extensions(draft, index, branch)
            if not (drafts := [draft.splice(index, index, other) for other in branches]):
                return
            yield (best := min(drafts, key=self._compute_cost))
            branch = best.branches[index]
