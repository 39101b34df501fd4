"""A natural policy gradient step, for logits that are linear in their parameters."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, lsmr

from coachable.arrays import Bools, Floats

_DAMPING = 0.25  # Keeps correlated features from getting large steps of opposite sign.
_MIN_RIDGE = 6.0  # Limits the step of a parameter with little data.
_NOISE_LEVEL = 1.0  # A parameter group with a lower mean squared z-score does not change.
_MAX_ITERATIONS = 12


class PolicyGradientBatch(NamedTuple):
    logit_gradients: Floats  # (steps, actions): the one-hot action minus the probabilities.
    advantages: Floats  # Standardized.
    is_new: Bools  # Whether the step was taken since the last update.


def compute_natural_gradient(
    batch: PolicyGradientBatch, scores: scipy.sparse.coo_array, rule_count: int, features: Floats
) -> tuple[Floats, Floats]:
    """Return the steps for the rules' weights and for their shared (features, actions) slopes.

    All of `batch` determines the significance and the scale. Only new steps determine the
    direction, since older ones would repeat an update that was already made.

    Args:
        scores: (steps, weights): the gradient of the taken action's log-probability.
        rule_count: The weights form this many blocks of equal size.
        features: (steps, features), standardized.
    """
    logit_gradients, advantages, is_new = batch
    weight_count, feature_count = scores.shape[1], features.shape[1]

    def apply_jacobian(step: Floats) -> Floats:
        correction = features @ step[weight_count:].reshape(feature_count, -1)
        slope_terms = np.einsum("sa,sa->s", correction, logit_gradients)
        return np.asarray(scores @ step[:weight_count] + slope_terms)

    def apply_transpose(values: Floats) -> Floats:
        return np.append(values @ scores, features.T @ (values[:, None] * logit_gradients))

    gradient = apply_transpose(advantages)
    slope_variances = features.T**2 @ (advantages[:, None] * logit_gradients) ** 2
    variances = np.append(advantages**2 @ scores.power(2), slope_variances)
    groups = np.minimum(np.arange(len(gradient)) // (weight_count // rule_count), rule_count)
    slope_counts = np.repeat((features**2).sum(axis=0), logit_gradients.shape[1])
    counts = np.append(np.bincount(scores.col, minlength=weight_count), slope_counts)
    scales = (_DAMPING * counts * np.mean(logit_gradients**2) + _MIN_RIDGE) ** -0.5
    system = LinearOperator(
        (len(advantages), len(gradient)),
        lambda step: apply_jacobian(scales * step),
        lambda values: scales * apply_transpose(values),
        dtype=np.float64,
    )
    solution: Floats = lsmr(system, advantages * is_new, damp=1, maxiter=_MAX_ITERATIONS)[0]
    step: Floats = np.multiply(scales, solution, dtype=np.float64)
    step *= _compute_shrinkage(gradient, variances, groups)
    return step[:weight_count], step[weight_count:].reshape(feature_count, -1)


def _compute_shrinkage(gradient: Floats, variances: Floats, groups: np.ndarray) -> Floats:
    """Return each parameter's James-Stein factor, from the z-scores of its whole group."""
    has_data = variances > 0
    z_squared = np.divide(gradient**2, variances, out=np.zeros(len(gradient)), where=has_data)
    means = np.bincount(groups, z_squared) / np.maximum(np.bincount(groups, has_data), 1)
    return np.asarray(1 - _NOISE_LEVEL / np.maximum(means, _NOISE_LEVEL)[groups])
