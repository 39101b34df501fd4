"""The advice weight at which a learner overrides its advice at a given rate."""

import math

import numpy as np

from coachable.advice.sources import Ranks, apply_advice
from coachable.arrays import Bools, Floats
from coachable.envs.masks import select_greedy_actions


def calibrate_advice_weight(scores: Floats, ranks: Ranks, masks: Bools, rate: float) -> float:
    """Return the weight that leaves the learner the fraction `rate` of its disagreements.

    It keeps those with the largest gain in `scores`. A quantile does not depend on their scale.
    """
    if rate >= 1:
        return 0.0
    rows = np.arange(len(scores))
    advised = rows, select_greedy_actions(apply_advice(scores, ranks, math.inf), masks)
    greedy = rows, select_greedy_actions(scores, masks)
    costs = ranks[greedy].astype(np.int64) - ranks[advised]
    gains = np.sort((scores[greedy] - scores[advised])[costs > 0] / costs[costs > 0])[::-1]
    return float(gains[int(rate * len(gains))]) if len(gains) else 0.0
