"""A decision tree that approximates a Python function, because files never store code."""

import logging
from typing import NamedTuple, Self

import numpy as np

from coachable.advice.vector_sources import ActionCodec
from coachable.arrays import Bools, Floats, Ints, compute_feature_stds
from coachable.induction.mln import fit_logistic_regression
from coachable.learning.default.actor_critic import build_network, predict_codes
from coachable.rules.guide import FunctionAdvice
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot
from coachable.storage.validation import validate_structure

_ACTOR_MINIBATCHES = 3_000
_MAX_DEPTH = 8
_VALIDATION_FRACTION = 0.2
_PRIOR_STDEV = 100.0
_TOLERANCE = 1e-6

_logger = logging.getLogger(__name__)


class SurrogateTree(NamedTuple):
    """An oblique decision tree, since advice functions test both `x > 0` and `x + 0.5 * v > 0`."""

    directions: Floats  # (splits, features)
    thresholds: Floats
    paths: Floats  # (splits, leaves): +1 if the leaf is above the split, -1 if below, else 0.
    leaf_actions: Ints

    @classmethod
    def from_function(cls, function: FunctionAdvice, states: Floats) -> Self:
        actions = function.select_actions(states)
        split = int(np.ceil(len(states) * (1 - _VALIDATION_FRACTION)))
        agrees = (
            cls.fit(states[:split], actions[:split]).predict_actions(states[split:])
            == actions[split:]
        )
        message = (
            "The function %s cannot be stored. A decision tree replaces it, "
            "and agrees with it in %d of %d held-out states."
        )
        _logger.warning(message, function.name, agrees.sum(), len(agrees))
        return cls.fit(states, actions)

    @classmethod
    def fit(cls, states: Floats, actions: Ints) -> Self:
        directions: list[Floats] = []
        thresholds: list[float] = []
        leaves: list[tuple[dict[int, int], int]] = []
        stack: list[tuple[dict[int, int], Ints]] = [({}, np.arange(len(states)))]
        while stack:
            path, rows = stack.pop()
            classes, counts = np.unique(actions[rows], return_counts=True)
            one_hot = actions[rows, None] == classes
            can_split = len(classes) > 1 and len(path) < _MAX_DEPTH
            if not can_split or (split := _find_best_split(states[rows], one_hot)) is None:
                leaves.append((path, int(classes[counts.argmax()])))
                continue
            direction, threshold = split
            above = states[rows] @ direction > threshold
            stack.append((path | {len(directions): 1}, rows[above]))
            stack.append((path | {len(directions): -1}, rows[~above]))
            directions.append(direction)
            thresholds.append(threshold)
        paths = np.zeros((len(directions), len(leaves)))
        for leaf_index, (path, _) in enumerate(leaves):
            paths[list(path), leaf_index] = list(path.values())
        matrix = np.array(directions).reshape(-1, states.shape[1])
        leaf_actions = np.array([action for _, action in leaves], np.int64)
        return cls(matrix, np.array(thresholds), paths, leaf_actions)

    @classmethod
    def restore(cls, snapshot: Snapshot, schema: Schema) -> Self:
        split_count, leaf_count = snapshot["paths"].shape
        directions = np.zeros((split_count, len(schema.features)))
        paths, leaf_actions = np.zeros((split_count, leaf_count)), np.zeros(leaf_count, np.int64)
        template = cls(directions, np.zeros(split_count), paths, leaf_actions)._asdict()
        valid_actions = range(-1, len(schema.actions))
        validate_structure(snapshot, template, "surrogate", leaf_actions=valid_actions)
        return cls(**snapshot)

    def predict_actions(self, states: Floats) -> Ints:
        sides = np.where(states @ self.directions.T > self.thresholds, 1.0, -1.0)
        # A state's leaf is the only one whose path agrees with it at every split.
        mismatches = np.abs(self.paths).sum(axis=0) - sides @ self.paths
        return np.asarray(self.leaf_actions[mismatches.argmin(axis=1)])


class SurrogateActor:
    """The same for actions with dimensions: a network that imitates the function."""

    def __init__(self, schema: Schema) -> None:
        assert schema.vector is not None
        self._codec = ActionCodec(schema.vector)
        self._network = build_network(schema, 0, self._codec.size, np.random.default_rng(0))
        self._is_set = np.zeros(len(schema.actions), np.bool_)

    def fit(self, states: Floats, actions: Floats) -> None:
        self._is_set = ~np.isnan(actions).all(axis=0)
        self._network.fit_input_scale(states)
        targets = self._codec.encode(actions)[:, :, None].astype(np.float32)
        self._network.train(states, targets, _ACTOR_MINIBATCHES)

    def predict_actions(self, states: Floats) -> Floats:
        actions = self._codec.decode(predict_codes(self._network, states), None, None)
        return np.where(self._is_set, actions, np.nan)

    def snapshot(self) -> Snapshot:
        return {"network": self._network.snapshot(training_state=False), "is_set": self._is_set}

    def restore(self, snapshot: Snapshot) -> None:
        validate_structure(snapshot, self.snapshot(), "surrogate")
        self._network.restore(snapshot["network"])
        self._is_set = snapshot["is_set"]


def _find_best_split(states: Floats, one_hot: Bools) -> tuple[Floats, float] | None:
    """Return the purest (direction, threshold), along a feature or a logistic regression."""
    stds = compute_feature_stds(states)
    standardized = (states - states.mean(axis=0)) / stds
    is_majority = one_hot[:, one_hot.sum(axis=0).argmax()]
    normal = fit_logistic_regression(standardized, is_majority, _PRIOR_STDEV, _TOLERANCE) / stds
    projections = np.column_stack([states, states @ normal])
    candidates = [_find_best_threshold(projection, one_hot) for projection in projections.T]
    best = int(np.argmax([purity for purity, _ in candidates]))
    purity, threshold = candidates[best]
    direction = normal if best == len(normal) else 1.0 * (np.arange(len(normal)) == best)
    return (direction, threshold) if purity > 0 else None


def _find_best_threshold(values: Floats, one_hot: Bools) -> tuple[float, float]:
    """Return the highest Gini purity, or 0 if all values are equal, and its threshold."""
    order = values.argsort()
    values, cumulative = values[order], one_hot[order].cumsum(axis=0)
    sides = cumulative[:-1], cumulative[-1] - cumulative[:-1]
    purity = np.sum([(side**2).sum(axis=1) / side.sum(axis=1) for side in sides], axis=0)
    purity[np.isclose(values[:-1], values[1:], rtol=1e-14, atol=0)] = 0
    best = purity.argmax()
    return float(purity[best]), float(values[best : best + 2].mean())
