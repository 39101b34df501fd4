"""Assignment of each step's targets to the network's rows: one view of one state."""

from typing import NamedTuple

import numpy as np

from coachable.arrays import Float32s, Floats, Ints
from coachable.nn.objects import ObjectViews

type RowTargets = tuple[Ints, Float32s]
"""Row indices, and (rows, heads, outputs) targets, which are NaN where there is none."""


class PooledFit(NamedTuple):
    terms: Floats  # (states, views, horizons), before training.
    errors: Floats  # (steps, horizons)
    rate: float  # The fraction of the steps that train a pooled term.


def assign_targets(views: ObjectViews, actions: Ints, targets: Floats) -> RowTargets:
    """Assign (steps, heads) `targets` to the outputs of the actions taken."""
    steps = np.arange(len(actions))
    assigned = np.full((*targets.shape, len(views.schema.actions)), np.nan, np.float32)
    assigned[steps, :, views.output_indices[actions]] = targets
    return steps * views.view_count + views.view_indices[actions], assigned


def assign_pooled_targets(
    views: ObjectViews, actions: Ints, targets: Floats, fit: PooledFit, rng: np.random.Generator
) -> RowTargets:
    """Share each error between the action's own output and the pooled term of a random view.

    That is an unbiased sample of the gradient through all views, at the cost of two.
    """
    (step_count, horizon_count), head_count = fit.errors.shape, targets.shape[1]
    own = np.hstack([targets, np.full(fit.errors.shape, np.nan)])
    own[:, :horizon_count] -= fit.terms[:step_count].mean(axis=1) + fit.rate / 2 * fit.errors
    own_rows, own_targets = assign_targets(views, actions, own)
    steps = np.flatnonzero(rng.random(step_count) < fit.rate)
    view_indices = rng.integers(views.view_count, size=len(steps))
    pooled = np.full((len(steps), *own_targets.shape[1:]), np.nan, np.float32)
    pooled[:, head_count:, 0] = fit.terms[steps, view_indices] + fit.errors[steps]
    rows = np.append(own_rows, steps * views.view_count + view_indices)
    return rows, np.concatenate([own_targets, pooled])
