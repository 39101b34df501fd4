"""Structure learning for a macro: the skill sequence that best predicts a successful episode."""

from typing import NamedTuple

import numpy as np

from coachable.arrays import Bools, Ints
from coachable.induction.objectives import FScore

NO_SKILL = -1
_MAX_LENGTH = 5
_BEAM_WIDTH = 20
_F1_TOLERANCE = 0.05
"""The last skill alone often predicts as well as the whole sequence, so a longer sequence is
preferred if its F1 is within this of the best."""


class SkillSequence(NamedTuple):
    skills: tuple[int, ...] = ()
    f1: float = 0.0


def find_best_sequence(skills: Ints, episodes: Ints, successes: Bools) -> SkillSequence:
    """Return the subsequence of `skills` that best separates successful from failed episodes.

    Args:
        skills: (steps,) skill indices, or NO_SKILL.
        episodes: (steps,) episode indices, ascending from 0.
        successes: (episodes,)
    """
    boundaries = np.searchsorted(episodes, np.arange(len(successes) + 1))
    # The appended sentinel is past every episode's end, and means that there is no later use.
    steps_by_skill = {
        skill: np.append(np.flatnonzero(skills == skill), len(skills))
        for skill in np.unique(skills[skills != NO_SKILL]).tolist()
    }
    objective = FScore(max(float(successes.sum()), 1))
    beam, best_by_length = [(SkillSequence(), boundaries[:-1])], []
    for _ in range(_MAX_LENGTH):
        extensions = []
        for sequence, last_steps in beam:
            for skill, steps in steps_by_skill.items():
                if sequence.skills[-1:] == (skill,):
                    continue  # Consecutive uses of a skill are one node.
                next_steps = steps[np.searchsorted(steps, last_steps)]
                outcomes = successes[next_steps < boundaries[1:]]
                f1 = objective.compute_score(float(outcomes.sum()), float((~outcomes).sum()))
                extensions.append((SkillSequence((*sequence.skills, skill), f1), next_steps))
        beam = sorted(extensions, key=lambda entry: -entry[0].f1)[:_BEAM_WIDTH]
        best_by_length += [sequence for sequence, _ in beam[:1] if sequence.f1]
    min_f1 = max((sequence.f1 for sequence in best_by_length), default=0.0) - _F1_TOLERANCE
    return next((item for item in reversed(best_by_length) if item.f1 >= min_f1), SkillSequence())
