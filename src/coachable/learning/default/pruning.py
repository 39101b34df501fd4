"""Group lasso penalties on the network's inputs, which keep it from overfitting noise features."""

import numpy as np

from coachable.arrays import Floats, Ints
from coachable.learning.default.tuning import LASSO
from coachable.nn.network import MINIBATCH_SIZE


def compute_noise_scores(deltas: Floats) -> Floats:
    """Score each feature from its standardized (steps, features) changes: near 1 if i.i.d."""
    autocorrelation = 1 - deltas.var(axis=0) / 2
    return np.asarray(np.maximum(1 - 2 * np.abs(autocorrelation), LASSO.min_factors[0]))


def compute_identity_factor(errors: Floats, view_indices: Ints) -> float:
    """Return a factor for the identity inputs' penalty: the inverse of the errors' F statistic.

    Errors whose mean depends on the view show that objects differ in more than their features.
    """
    counts, sums = np.bincount(view_indices), np.bincount(view_indices, errors - errors.mean())
    between = float((sums**2 / np.maximum(counts, 1)).sum())
    expected = float(errors.var() * (np.count_nonzero(counts) - 1))
    return expected / between if between > expected else 1.0


def compute_lasso_penalties(
    importances: Floats,
    noise_scores: Floats,
    noise_fraction: float,
    step_count: int,
    *,
    is_pooled: bool,
) -> Floats:
    """Return each input's penalty, as a fraction of Adam's full step.

    It grows with the noise in the returns and in the input. As in the adaptive lasso, inputs with
    large weights are spared the second part. But the more inputs may be noise, the likelier a
    large weight is chance.

    Args:
        noise_scores: Of the first inputs. Any further ones are presumed to be noise.
        is_pooled: Spare them the first part too. Beside many pooled inputs, it would blur every
            decision boundary.
    """
    min_factor = np.clip(noise_scores.sum() / LASSO.noise_input_count, *LASSO.min_factors)
    scores = np.append(noise_scores, np.ones(len(importances) - len(noise_scores)))
    noise_penalty = LASSO.noise_gain * noise_fraction * (len(importances) / step_count) ** 0.5
    sampling_penalty = min((MINIBATCH_SIZE / step_count) ** 0.5, LASSO.max_sampling_penalty)
    norm_deficits = 1 - np.sqrt(importances / (importances.max() or 1)) / LASSO.useful_norm
    factors = np.maximum(norm_deficits, min_factor)
    noise_penalties = min(noise_penalty, LASSO.max_noise_penalty) * (factors if is_pooled else 1)
    return np.asarray(noise_penalties + sampling_penalty * scores * factors)
