"""Each advice source's estimated effect on return, with its uncertainty."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from coachable.advice.sources import AdviceSources
from coachable.arrays import Actions, Bools, Floats, Ints
from coachable.rules.guide import Guide

_CONFIDENCE_Z = 1.96
_EXTRAPOLATION_ERROR = 0.25  # Of the values' gap, which counts states that had no override too.
_MIN_TRIALS = 5  # Of each side of a rule.


class RuleEffect(NamedTuple):
    """The return that one decision gains from a rule's actions, over those that it rejects."""

    mean: float
    standard_error: float
    relative_regret: float
    """What its actions lose against the agent's best: 0 for nothing, 1 for as much as chance."""

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        margin = _CONFIDENCE_Z * self.standard_error
        return self.mean - margin, self.mean + margin

    @property
    def trust(self) -> float:
        """1 without evidence of harm, and near 0 once the effect is clearly negative."""
        z = self.mean / self.standard_error if self.standard_error else math.copysign(9, self.mean)
        return min(2 * float(ndtr(z)), 1.0)


class ScoredSteps(NamedTuple):
    states: Floats
    masks: Bools
    actions: Actions
    values: Floats  # (steps, actions). A learner without action values passes zeros.
    residuals: Floats  # What each taken action's sampled return has over its entry in `values`.


def estimate_rule_effects(sources: AdviceSources, steps: ScoredSteps) -> dict[str, RuleEffect]:
    """Return the effect by key, for the sources that were both followed and overridden.

    The difference in action values is corrected by the mean residuals of both sides.
    """
    effects, votes = {}, sources.compute_group_votes(steps.states, steps.masks)
    for key, groups in zip(sources.keys, sources.group_indices, strict=True):
        signs = votes[:, groups]
        preferred, rejected = steps.masks & (signs > 0), steps.masks & (signs < 0)
        # If a source votes with one sign only, as AVOID does, the rest take the other sign.
        neutral = steps.masks & (signs == 0) & signs.any(axis=1, keepdims=True)
        preferred |= neutral & ~preferred.any(axis=1, keepdims=True)
        rejected |= neutral & ~preferred & ~rejected.any(axis=1, keepdims=True)
        rows = preferred.any(axis=1) & rejected.any(axis=1)
        columns = steps.actions[rows], steps.values[rows], steps.residuals[rows]
        if effect := _compare_actions(preferred[rows], rejected[rows], *columns):
            effects[key] = effect
    return effects


def estimate_assignment_effects(
    guide: Guide, steps: ScoredSteps, compute_values: Callable[[Floats, Floats], Floats]
) -> dict[str, RuleEffect]:
    """The same for SET rules. Their alternatives are the agent's own value and a random one.

    Args:
        steps: Its `values` are the agent's own actions.
        compute_values: From states and their actions to Q-values.
    """
    vector, effects = guide.schema.vector, {}
    assert vector is not None
    bounds = guide.hard_constraints.compute_bounds(steps.states)
    sampled = vector.sample(steps.masks, np.random.default_rng(0), bounds)
    assignments = guide.compute_assignments(steps.states, steps.masks)
    for rule, assigned in zip(guide.rules, assignments, strict=True):
        rows = ~np.isnan(assigned).all(axis=1)
        own, is_open = steps.values[rows], np.isnan(assigned[rows])
        options = [*(np.where(is_open, own, x[rows]) for x in (assigned, sampled)), own]
        values = np.column_stack([compute_values(steps.states[rows], x) for x in options])
        is_preferred = np.broadcast_to([True, False, False], values.shape)
        taken = 1 - vector.match(assigned[rows], steps.actions[rows])
        columns = taken, values, steps.residuals[rows]
        if effect := _compare_actions(is_preferred, ~is_preferred, *columns):
            effects[rule.key] = effect
    return effects


def _compare_actions(
    preferred: Bools, rejected: Bools, actions: Ints, values: Floats, residuals: Floats
) -> RuleEffect | None:
    taken = np.arange(len(actions)), actions
    followed, overridden = residuals[preferred[taken]], residuals[rejected[taken]]
    if min(len(followed), len(overridden)) < _MIN_TRIALS:
        return None
    gaps = values.mean(axis=1, where=preferred) - values.mean(axis=1, where=rejected)
    variance = sum(sample.var(ddof=1) / len(sample) for sample in (gaps, followed, overridden))
    variance += (_EXTRAPOLATION_ERROR * gaps.mean()) ** 2
    compared = preferred | rejected
    regrets = values.max(axis=1, where=compared, initial=-np.inf, keepdims=True) - values
    regret = regrets.min(axis=1, where=preferred, initial=np.inf).sum()
    random_regret = regrets.mean(axis=1, where=compared).sum()
    return RuleEffect(
        float(gaps.mean() + followed.mean() - overridden.mean()),
        math.sqrt(variance),
        float(regret / random_regret) if random_regret else 1.0,
    )
