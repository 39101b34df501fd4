"""The scale and offset of paired features, under which the source's dynamics fit the target."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from coachable.arrays import Floats, Ints
from coachable.envs.transitions import TransitionBatch

_FOURIER_COUNT, _MAX_QUADRATIC_FEATURES, _RIDGE = 64, 12, 1e-3
_MIN_ERROR = 0.04  # In stds of a feature's change. No model is trusted to be more exact.
_MIN_PRIOR_ERROR = 0.002  # In stds of the feature.
_MAX_FIT_STEPS, _MAX_EVALUATIONS, _MAX_LEVELS = 500, 20, 10
_MIN_PREDICTABILITY, _SPREAD_QUANTILE = 0.2, 0.8


class AffineFit(NamedTuple):
    """A source feature is its factor times the target's, plus its offset."""

    factors: Floats
    offsets: Floats
    loss: float
    accuracies: Floats
    """For each feature, how well its changes are predicted, relative to the source: 0 to 1."""


class DynamicsModel:
    """Predicts each feature's change in one step, by ridge regression for each action."""

    def __init__(
        self,
        batch: TransitionBatch,
        initial_states: Floats,
        action_count: int,
        rng: np.random.Generator,
    ) -> None:
        self._initial_states = initial_states
        self._batch, changes = batch, batch.next_states - batch.states
        self._means = batch.states.mean(axis=0)
        self._stds = _compute_stds(batch.states)
        # Rare jumps, as in a collision, must not set the scale of ordinary changes.
        spreads = _compute_spreads(changes)
        self._change_stds = np.where(spreads > 0, spreads, self._stds)
        size = len(self._stds)
        self._frequencies = rng.normal(0, size**-0.5, (size, _FOURIER_COUNT))
        self._phases = rng.uniform(0, 2 * np.pi, _FOURIER_COUNT)
        self._pairs = np.triu_indices(size * (size <= _MAX_QUADRATIC_FEATURES))
        basis, changes = self._expand(batch.states), changes / self._change_stds
        self._weights = np.zeros((action_count, basis.shape[1], size))
        for action in np.unique(batch.actions):
            self._weights[action] = _fit_robustly(
                *(x[batch.actions == action] for x in (basis, changes))
            )
        errors = changes - self._predict(batch.states, batch.actions)
        self._errors = np.maximum(_compute_spreads(errors), _MIN_ERROR)
        self._predictability = _compute_explained_fractions(changes, errors)

    def fit_affine(
        self, target: TransitionBatch, target_starts: Floats, signs: Floats
    ) -> AffineFit:
        """Fit `target`, whose features and actions are in the source's order already."""
        source, size = self._batch, len(signs)
        means, factors = (
            target.states.mean(axis=0),
            signs * self._stds / _compute_stds(target.states),
        )
        steps = target[:: 1 + len(target) // _MAX_FIT_STEPS]
        changes = (steps.next_states - steps.states) * factors / self._change_stds
        source_starts, sampling_error = self._initial_states, len(target_starts) ** -0.5
        episode_count = np.count_nonzero(np.diff(target.episodes)) + 1
        start_errors = source_starts.std(axis=0) * sampling_error + _MIN_PRIOR_ERROR * self._stds
        low, high = source_starts.min(axis=0), source_starts.max(axis=0)
        margins = (high - low) / len(source_starts) + _MIN_PRIOR_ERROR * self._stds

        def convert(parameters: Floats) -> tuple[Floats, Floats]:
            scaled = factors * np.exp(parameters[:size])
            return scaled, self._means + self._stds * parameters[size:] - scaled * means

        def compute_errors(parameters: Floats) -> Floats:
            # In the target's units, so that shrinking a feature does not shrink its noise.
            scaled, offsets = convert(parameters)
            predicted = self._predict(steps.states * scaled + offsets, steps.actions)
            return np.asarray(changes - predicted * np.exp(-parameters[:size]))

        def compute_residuals(parameters: Floats) -> Floats:
            # Dynamics may not depend on an offset, which the initial states then decide.
            scaled, offsets = convert(parameters)
            starts = target_starts * scaled + offsets
            shifts = (starts.mean(axis=0) - source_starts.mean(axis=0)) / start_errors
            spreads = (starts.std(axis=0) - source_starts.std(axis=0)) / start_errors
            excess = np.arcsinh((starts - starts.clip(low - margins, high + margins)) / margins)
            # The errors within an episode are far from independent.
            weight = (episode_count / len(steps)) ** 0.25
            errors = np.arcsinh(compute_errors(parameters) / self._errors).ravel() * weight
            return np.concatenate(
                [errors, shifts, spreads, excess.ravel(), parameters * episode_count**0.5]
            )

        result = least_squares(
            compute_residuals, np.zeros(2 * size), max_nfev=_MAX_EVALUATIONS, ftol=1e-3
        )
        explained = _compute_explained_fractions(changes, compute_errors(result.x))
        is_predictable = self._predictability > _MIN_PREDICTABILITY
        accuracies = explained / np.maximum(self._predictability, _MIN_PREDICTABILITY)
        scaled, offsets = convert(result.x)
        for index in range(size):  # A feature with a few levels is matched exactly.
            old, new = np.unique(source.states[:, index]), np.unique(target.states[:, index])
            if 1 < len(old) == len(new) <= _MAX_LEVELS:
                scaled[index] = signs[index] * np.ptp(old) / np.ptp(new)
                offsets[index] = old[0] - (scaled[index] * new).min()
        return AffineFit(
            scaled, offsets, result.cost, np.where(is_predictable, accuracies, 1).clip(0, 1)
        )

    def _expand(self, states: Floats) -> Floats:
        scores = (states - self._means) / self._stds
        waves = np.cos(scores @ self._frequencies + self._phases)
        products = scores[:, self._pairs[0]] * scores[:, self._pairs[1]]
        return np.column_stack([np.ones(len(states)), scores, products, waves])

    def _predict(self, states: Floats, actions: Ints) -> Floats:
        basis, changes = self._expand(states), np.empty_like(states)
        for action in np.unique(actions):
            changes[actions == action] = basis[actions == action] @ self._weights[action]
        return changes


def _fit_robustly(basis: Floats, targets: Floats) -> Floats:
    """Reweight the rows, so that collisions and other jumps do not blur the usual dynamics."""
    row_weights, ridge = np.ones(len(basis)), _RIDGE * np.eye(basis.shape[1])
    for _ in range(4):
        weighted = basis.T * row_weights
        weights = np.linalg.solve(weighted @ basis + ridge, weighted @ targets)
        errors = np.square(targets - basis @ weights).sum(axis=1)
        row_weights = 1 / (1 + errors / (4 * np.median(errors) + _MIN_ERROR**2))
    return np.asarray(weights, np.float64)


def _compute_stds(values: Floats) -> Floats:
    return np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)


def _compute_spreads(deviations: Floats) -> Floats:
    return np.asarray(np.quantile(np.abs(deviations), _SPREAD_QUANTILE, axis=0))


def _compute_explained_fractions(changes: Floats, errors: Floats) -> Floats:
    spreads = _compute_spreads(changes - np.median(changes, axis=0))
    return np.where(
        spreads > 0, 1 - _compute_spreads(errors) / np.where(spreads > 0, spreads, 1), 0
    )
