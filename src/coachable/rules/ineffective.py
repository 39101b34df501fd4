"""Detection of rules that fire in a sample of states, but make no difference there."""

from collections.abc import Iterator

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.rules.guide import Guide
from coachable.rules.rule import Rule, abbreviate_rule

_NOT_BINDING = "in the sample, it forbids no action that the task allows"
_SAME_OBJECT_HINT = "to prefer the best object, write PREFER a(Object) MINIMIZING x(Object)"


def find_ineffective_rules(
    guide: Guide, states: Floats, masks: Bools, fired: Bools
) -> Iterator[tuple[int, str]]:
    """Yield the index of each such rule, and the reason. Of two equal rules it yields the later."""
    constraints = guide.hard_constraints
    is_binding = dict(
        zip(constraints.rules, constraints.compute_binding(states, masks).any(axis=0), strict=True)
    )
    masks = constraints.restrict_stored_masks(states, masks)
    if guide.schema.vector:
        return _find_ineffective_assignments(guide, states, masks, fired, is_binding)
    groups, votes = guide.action_groups, guide.compute_group_votes(states, masks)
    scores, findings = groups.compute_scores(votes), []
    for index, rule in reversed(list(enumerate(guide.rules))):
        rows = fired[:, index]
        # A bound has an effect on the values, even where it has none on the choice.
        if is_binding.get(rule) or guide.effects[index].has_bounds or not rows.any():
            continue
        if not rule.is_soft:
            findings.append((index, _NOT_BINDING))
            continue
        # A branch that repeats another rule still keeps its ELSE branches from firing.
        has_else = any(
            abbreviate_rule(x.text) != x.text for x in guide.rules[index + 1 : index + 2]
        )
        allowed, own_scores = masks[rows], groups.compute_rule_scores(votes[rows], index)
        other_scores = scores[rows] - own_scores
        if (_find_best_actions(own_scores, allowed) == allowed).all():
            findings.append((index, _describe_equal_votes(guide, own_scores, allowed)))
        elif (
            rule.margin is None
            and not has_else
            and np.array_equal(
                _find_best_actions(scores[rows], allowed), _find_best_actions(other_scores, allowed)
            )
        ):
            findings.append((index, "it never changes the choice of the other rules in the sample"))
            scores[rows] = other_scores
    return reversed(findings)


def _find_ineffective_assignments(
    guide: Guide, states: Floats, masks: Bools, fired: Bools, is_binding: dict[Rule, bool]
) -> Iterator[tuple[int, str]]:
    is_set = ~np.isnan(guide.compute_assignments(states, masks))
    is_first = (is_set & (is_set.cumsum(axis=0) == 1)).any(axis=(1, 2))
    for index, rule in enumerate(guide.rules):
        if fired[:, index].any() and not (is_binding.get(rule) or is_first[index]):
            reason = (
                "earlier rules set the same dimensions"
                if is_set[index].any()
                else "it sets no number"
            )
            yield index, f"in the sample, {reason}" if rule.is_soft else _NOT_BINDING


def _find_best_actions(scores: Ints, masks: Bools) -> Bools:
    allowed = np.where(masks, scores, -np.inf)
    return np.asarray(allowed == allowed.max(axis=1, keepdims=True))


def _describe_equal_votes(guide: Guide, scores: Ints, masks: Bools) -> str:
    if not (scores[masks] > 0).all():
        return "wherever it fires in the sample, it treats all allowed actions alike"
    reason = "wherever it fires in the sample, it prefers every allowed action"
    return f"{reason}; {_SAME_OBJECT_HINT}" if guide.schema.types else reason
