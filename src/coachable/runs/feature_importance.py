"""Permutation importance: which features determine each action's advantage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from coachable.arrays import Actions, Floats
from coachable.rules.schema import Schema

type Direction = Literal["high", "low", "mixed"]

_MAX_FEATURES_PER_ACTION = 3
_MIN_STATES, _MAX_STATES = 20, 400
# Each feature costs a forward pass over the states, so a task with many features gets fewer states.
_MAX_TOTAL_STATES = 40_000
_MIN_IMPORTANCE_FRACTION = 0.05
_MIN_DIRECTION_CONSISTENCY = 0.5


@dataclass(frozen=True)
class FeatureImportance:
    feature: str
    share: float
    """The fraction of all features' effect on the action's advantage."""
    direction: Direction
    """The values of the feature that favor the action."""


@dataclass(frozen=True)
class ActionSummary:
    action: str
    share: float | None
    """The fraction of recent states in which it is the greedy action. None for a dimension."""
    drivers: list[FeatureImportance]


def summarize_actions(
    schema: Schema, compute_values: Callable[[Floats], Floats], states: Floats, actions: Actions
) -> list[ActionSummary]:
    """Permute one feature at a time, and measure the change in each advantage or dimension."""

    def compute_advantages(batch: Floats) -> Floats:
        values = compute_values(batch)
        return values if schema.vector else np.asarray(values - values.mean(axis=1, keepdims=True))

    sample_size = np.clip(_MAX_TOTAL_STATES // states.shape[1], _MIN_STATES, _MAX_STATES)
    sample = states[np.random.default_rng(0).permutation(len(states))[:sample_size]]
    baseline = compute_advantages(sample)
    effects, signed_effects = np.zeros((2, len(schema.actions), sample.shape[1]))
    for feature in range(sample.shape[1]):
        permuted = sample.copy()
        permuted[:, feature] = np.roll(sample[:, feature], 1)
        changes = compute_advantages(permuted) - baseline
        effects[:, feature] = np.abs(changes).sum(axis=0)
        if not schema.categorical[feature]:
            signs = np.sign(permuted[:, feature] - sample[:, feature])
            signed_effects[:, feature] = signs @ changes
    fractions = [None] * len(effects)
    if not schema.vector:
        fractions = (np.bincount(actions, minlength=len(effects)) / len(actions)).tolist()
    rows = zip(schema.actions, fractions, effects, signed_effects, strict=True)
    return [
        ActionSummary(action, fraction, _rank_features(schema.features, effect, signed_effect))
        for action, fraction, effect, signed_effect in rows
    ]


def _rank_features(
    features: Sequence[str], effects: Floats, signed_effects: Floats
) -> list[FeatureImportance]:
    ranked = []
    for index in np.argsort(-effects, kind="stable")[:_MAX_FEATURES_PER_ACTION]:
        if effects[index] > _MIN_IMPORTANCE_FRACTION * effects.sum():
            direction: Direction = "mixed"
            if abs(signed_effects[index]) > _MIN_DIRECTION_CONSISTENCY * effects[index]:
                direction = "high" if signed_effects[index] > 0 else "low"
            fraction = float(effects[index] / effects.sum())
            ranked.append(FeatureImportance(features[index], fraction, direction))
    return ranked
