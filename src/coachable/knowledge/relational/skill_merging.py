"""Merging interchangeable skills into one default skill (the option `pool`).

If several actions have nearly the same Q in every state, the source's choice among them is
arbitrary. Rules that describe that choice are long, and do not hold once the target adds objects.
"""

from dataclasses import dataclass

import numpy as np

from coachable.arrays import Floats
from coachable.knowledge.inputs import Source
from coachable.knowledge.relational.rollouts import SourceRollouts
from coachable.knowledge.relational.shared_skills import Skill

_MAX_REGRET = 1.0
_MAX_FRACTION_OF_HIGHEST_REGRET = 0.15
_PENALTY_FRACTION = 0.1
"""The fraction of the Q range by which the default skill is valued below the best merged skill,
because the source needed the removed skills to wait for a better opportunity."""
_VALIDATION_STEPS = 1000
_MIN_NORMALIZED_RETURN = 0.5


@dataclass(frozen=True)
class SkillMerge:
    default_skill: Skill
    """Of the low-regret skills, the one that successful episodes use most often."""
    removed_skills: list[Skill]
    _penalty: float
    _min_q: float

    def adjust_q_values(self, q_values: Floats) -> Floats:
        """Return the (states, actions) Q-values of a source without the removed skills."""
        removed_actions = np.concatenate([skill.actions for skill in self.removed_skills])
        default_q = q_values[:, self.default_skill.actions]
        max_removed_q = q_values[:, removed_actions].max(axis=1, keepdims=True)
        offset = np.maximum(max_removed_q - default_q.max(axis=1, keepdims=True), 0)
        adjusted = q_values.copy()
        adjusted[:, self.default_skill.actions] = default_q + offset - self._penalty
        adjusted[:, removed_actions] = np.minimum(adjusted.min(axis=1, keepdims=True), self._min_q)
        return adjusted


def find_merge(source: Source, skills: list[Skill], rollouts: SourceRollouts) -> SkillMerge | None:
    """Return a merge of the low-regret skills, if it performs well enough on the source task."""
    regrets = {skill: rollouts.compute_episode_regret(skill.actions) for skill in skills}
    max_regret = min(_MAX_REGRET, _MAX_FRACTION_OF_HIGHEST_REGRET * max(regrets.values()))
    candidates = [skill for skill in skills if regrets[skill] < max_regret]
    if len(candidates) < 2:
        return None
    frequencies = rollouts.is_greedy[rollouts.in_successful_episode].mean(axis=0)
    default, *removed = sorted(candidates, key=lambda skill: -frequencies[skill.actions].sum())
    min_q, max_q = rollouts.q_range
    merge = SkillMerge(default, removed, _PENALTY_FRACTION * (max_q - min_q), min_q)
    episodes = source.collect_episodes(_VALIDATION_STEPS, transform_values=merge.adjust_q_values)
    return merge if rollouts.compute_normalized_return(episodes) >= _MIN_NORMALIZED_RETURN else None
