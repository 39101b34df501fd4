"""Branches that a decision list may gain: an action, or the best object by some measure."""

import itertools
from collections.abc import Iterator

import numpy as np

from coachable.induction.lists.extensions import find_templates
from coachable.induction.lists.labels import LabeledStates
from coachable.rules import syntax
from coachable.rules.guide import Guide
from coachable.rules.syntax import Arithmetic, Branch, Comparison, Name, Number, Objective, Prefer

_MAX_ACTIONS, _MAX_TRIALS, _MAX_OBJECTIVES = 16, 250, 4
_MAX_PAIRED_FEATURES = 4


def propose_branches(labels: LabeledStates) -> list[Branch]:
    """Return the policy's most frequent actions, and the objectives that best match its choices."""
    schema, best_actions = labels.schema, np.where(labels.masks, labels.gaps, np.inf).argmin(axis=1)
    counts = np.bincount(best_actions, minlength=len(schema.actions))
    frequent = [action for action in np.argsort(-counts)[:_MAX_ACTIONS] if counts[action]]
    branches = [Branch(None, (Prefer((Name.from_text(schema.actions[x]),)),)) for x in frequent]
    for type_name in schema.types:
        for action in find_templates(schema, schema.action_terms, type_name):
            trials = list(
                itertools.islice(_iterate_objectives(labels, action, type_name), _MAX_TRIALS)
            )
            branches.append(Branch(None, (Prefer((action,)),)))
            branches += _select_objectives(labels, action, trials)
    return branches


def _iterate_objectives(labels: LabeledStates, action: Name, type_name: str) -> Iterator[Branch]:
    schema = labels.schema
    features = find_templates(schema, schema.feature_terms, type_name)
    members = set(schema.types[type_name])
    shared = [Name(*term) for term in schema.feature_terms if members.isdisjoint(term.arguments)]
    pairs = list(itertools.permutations(features[:_MAX_PAIRED_FEATURES], 2))
    combined: list[syntax.Expression] = [
        *(
            Arithmetic(pair, ("*",))
            for pair in itertools.combinations(features[:_MAX_PAIRED_FEATURES], 2)
        ),
        *(Arithmetic(pair, ("/",)) for pair in pairs),
        *(Arithmetic((Arithmetic((x, Number(1)), ("+",)), y), ("/",)) for x, y in pairs),
    ]
    values: list[syntax.Expression] = [*features, *combined]
    nonzero = [Comparison(feature, ">", Number(0)) for feature in features]
    fitting = [Comparison(feature, ">=", other) for other in shared for feature in features]
    trials = itertools.chain(
        itertools.product([None, *nonzero], values),
        itertools.product(fitting, features),
    )
    for (condition, value), is_maximized in itertools.product(trials, (False, True)):
        yield Branch(condition, (Prefer((action,), objective=Objective(value, is_maximized)),))


def _select_objectives(labels: LabeledStates, action: Name, trials: list[Branch]) -> list[Branch]:
    """Score each by what it gains over a random one of the type's actions, in one pass."""
    guide = Guide(labels.schema, [syntax.Advice(tuple(syntax.Statement((x,)) for x in trials))])
    columns = [grounding.action for grounding in labels.schema.list_groundings(str(action.term))]
    votes, gaps = guide.compute_group_votes(labels.states, labels.masks), labels.gaps[:, columns]
    advantages, gains = gaps.mean(axis=1, keepdims=True) - gaps, []
    for groups in guide.action_groups.group_indices:
        choices = votes[:, groups[columns]] > 0
        gains.append(
            ((advantages * choices).sum(axis=1) / np.maximum(choices.sum(axis=1), 1)).sum()
        )
    return [
        trials[index] for index in np.argsort(-np.array(gains), kind="stable")[:_MAX_OBJECTIVES]
    ]
