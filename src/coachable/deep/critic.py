"""A linear critic, which evaluates advice and substitutes for a deep critic early in training.

A deep critic needs tens of thousands of steps for useful advantages, and until then is biased
against good rules. Ridge regression on random Fourier features needs a few episodes.
"""

import functools
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg

from coachable.arrays import Bools, Float32s, Floats, compute_feature_stds
from coachable.envs.transitions import TransitionBatch
from coachable.learning.replay_buffer import index_successors
from coachable.learning.targets import compute_lambda_returns

_BASIS_SIZE, _BASE_FREQUENCY = 128, 0.85
_RIDGE_PENALTY, _ITERATIONS, _FIT_LAMBDA = 3.0, 8, 0.95


class LinearCritic(NamedTuple):
    """A state-value function, in the task's reward units."""

    means: Floats
    frequencies: Floats
    weights: Floats
    bias: float

    @classmethod
    def zeros(cls, feature_count: int) -> Self:
        return cls(np.zeros(feature_count), np.zeros(feature_count), np.zeros(_BASIS_SIZE), 0.0)

    @classmethod
    def fit(cls, steps: TransitionBatch, categorical: Bools, gamma: float) -> Self:
        states, continues = steps.states, _find_continuations(steps)
        frequencies = _BASE_FREQUENCY / np.sqrt(states.shape[1]) / compute_feature_stds(states)
        # At a frequency of π, the basis values of two categories are uncorrelated.
        frequencies = np.where(categorical, np.pi, frequencies)
        means, (ends, next_rows) = states.mean(axis=0), index_successors(continues)
        all_states = np.concatenate([states, steps.next_states[ends]])
        basis = _compute_fourier_features(all_states - means, frequencies)
        basis_means = basis[: len(steps)].mean(axis=0)
        basis -= basis_means
        design = basis[: len(steps)]
        gram = scipy.linalg.cho_factor(design.T @ design + _RIDGE_PENALTY * np.eye(_BASIS_SIZE))

        stop_probabilities = 1 - gamma * ~steps.terminated
        bias, weights = steps.rewards.sum() / (stop_probabilities.sum() or 1), np.zeros(_BASIS_SIZE)
        for _ in range(_ITERATIONS):
            next_values = bias + (basis @ weights.astype(np.float32))[next_rows]
            columns = steps.rewards, next_values, steps.terminated, continues
            targets = compute_lambda_returns(*columns, discount=gamma, trace_decay=_FIT_LAMBDA)
            bias = targets.mean()
            weights = scipy.linalg.cho_solve(gram, (targets - bias).astype(np.float32) @ design)
        return cls(means, frequencies, weights, float(bias - basis_means @ weights))

    def compute_advantages(self, steps: TransitionBatch, gamma: float, gae_lambda: float) -> Floats:
        continues, values = _find_continuations(steps), self.compute_values(steps.states)
        next_values = np.roll(values, -1)
        next_values[~continues] = self.compute_values(steps.next_states[~continues])
        columns = steps.rewards, next_values, steps.terminated, continues
        return compute_lambda_returns(*columns, discount=gamma, trace_decay=gae_lambda) - values

    def compute_values(self, states: Floats) -> Floats:
        basis = _compute_fourier_features(states - self.means, self.frequencies)
        return self.bias + (basis @ self.weights.astype(np.float32)).astype(np.float64)


def _find_continuations(steps: TransitionBatch) -> Bools:
    """Return whether each row's successor is the next row, even if from a later batch."""
    is_contiguous = np.append((steps.next_states[:-1] == steps.states[1:]).all(axis=1), False)
    return np.asarray(is_contiguous & ~steps.terminated & ~steps.truncated)


def _compute_fourier_features(centered_states: Floats, frequencies: Floats) -> Float32s:
    directions, offsets = _draw_projection(len(frequencies))
    phases: Float32s = (centered_states * frequencies).astype(np.float32) @ directions
    phases += offsets
    return np.cos(phases, out=phases)


@functools.lru_cache(maxsize=1)
def _draw_projection(feature_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return directions and phase offsets from a fixed seed, so that they need not be stored."""
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((feature_count, _BASIS_SIZE), np.float32)
    return directions, 2 * np.pi * rng.random(_BASIS_SIZE, np.float32)
