"""The solver's block update for regions. A region's dual variable is a vector π."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from coachable.arrays import Floats, Ints
from coachable.jit import kernel
from coachable.learning.svr.kernels import DualState
from coachable.learning.svr.program import NO_ACTION, Region
from coachable.learning.svr.simd import Float32s

_MIN_SCALE = 1e-20  # A scale of 0 would turn an infinite bound into NaN.
_MAX_NEWTON_STEPS = 30
_NEWTON_TOLERANCE = 1e-5

# Sums may be reordered so that they vectorize, while infinities keep their meaning.
# Inlining makes that order the same in newly compiled and in cached code.
_kernel = kernel(_nrt=False, fastmath={"reassoc", "nsz"}, forceinline=True)


class RegionBatch(NamedTuple):
    """The fields of all regions and their dual variables. Matrices are (regions, columns)."""

    action: Ints
    other_action: Ints
    low: Float32s
    high: Float32s
    bound: Float32s
    dual_limits: Float32s
    max_scale: Floats
    scale: Floats
    duals: Float32s
    dual_sum: Float32s
    scratch: Float32s

    @classmethod
    def from_regions(cls, regions: Sequence[Region], column_count: int, unit: float) -> Self:
        def stack_rows(rows: Sequence[Floats]) -> Float32s:
            return np.array(rows, np.float32).reshape(len(regions), column_count)

        return cls(
            np.array([region.action for region in regions], np.int64),
            np.array([region.other_action for region in regions], np.int64),
            stack_rows([region.low for region in regions]),
            stack_rows([region.high for region in regions]),
            stack_rows([region.bound / unit for region in regions]),
            stack_rows([region.dual_limits for region in regions]),
            np.array([max(region.max_scale, _MIN_SCALE) for region in regions]),
            np.full(len(regions), _MIN_SCALE),
            np.zeros((len(regions), column_count), np.float32),
            np.zeros((len(regions), column_count), np.float32),
            np.zeros((2, column_count), np.float32),
        )


@_kernel
def sweep_regions(regions: RegionBatch, state: DualState, average_weight: float) -> None:
    """Maximize over each region's dual in turn, and add it to `dual_sum` with `average_weight`."""
    column_count = regions.bound.shape[1]
    target, curvature = regions.scratch[0], regions.scratch[1]
    for index in range(len(regions.action)):
        duals, bound = regions.duals[index], regions.bound[index]
        for column in range(column_count):
            target[column], curvature[column] = bound[column], 0
        _gather_weights(state, regions.action[index], np.float32(1), target, curvature)
        _gather_weights(state, regions.other_action[index], np.float32(-1), target, curvature)
        for column in range(column_count):
            target[column] = duals[column] + target[column] / curvature[column]

        low, high, limits = regions.low[index], regions.high[index], regions.dual_limits[index]
        regions.scale[index] = _find_scale(regions, index, target, curvature)
        scale = np.float32(regions.scale[index])
        deltas, dual_sum = target, regions.dual_sum[index]
        for column in range(column_count):
            projected = min(max(target[column], scale * low[column]), scale * high[column])
            dual = min(max(projected, -limits[column]), limits[column])
            deltas[column] = dual - duals[column]
            duals[column] = dual
        for column in range(column_count):
            dual_sum[column] += np.float32(average_weight) * duals[column]
        _scatter_deltas(state, regions.action[index], np.float32(1), deltas)
        _scatter_deltas(state, regions.other_action[index], np.float32(-1), deltas)


@_kernel
def _gather_weights(
    state: DualState, action: int, sign: np.float32, residuals: Float32s, curvature: Float32s
) -> None:
    if action != NO_ACTION:
        start = action * len(residuals)
        inputs, penalties = state.prox_input[start:], state.penalties[start:]
        step_sizes = state.step_sizes[start:]
        for column in range(len(residuals)):
            value, limit = inputs[column], penalties[column]
            thresholded = value - min(max(value, -limit), limit)
            residuals[column] -= sign * step_sizes[column] * thresholded
            curvature[column] += step_sizes[column]


@_kernel
def _scatter_deltas(state: DualState, action: int, sign: np.float32, deltas: Float32s) -> None:
    if action != NO_ACTION:
        inputs = state.prox_input[action * len(deltas) :]
        for column in range(len(deltas)):
            inputs[column] += sign * deltas[column]


@_kernel
def _find_scale(regions: RegionBatch, index: int, target: Float32s, curvature: Float32s) -> float:
    """Return the scale at which the box is nearest to `target`, by a bracketed Newton's method."""
    lows, highs, limits = regions.low[index], regions.high[index], regions.dual_limits[index]
    max_scale: float = regions.max_scale[index]
    estimate: float = regions.scale[index]
    lower, upper = -1.0, 2 * max_scale
    for _ in range(_MAX_NEWTON_STEPS):
        gradient = hessian = zero = np.float32(0)
        scale = np.float32(estimate)
        for column in range(len(target)):
            value, low, high = target[column], lows[column], highs[column]
            active = high if value > scale * high else low if value < scale * low else zero
            active = active if abs(scale * active) <= limits[column] else zero
            gradient += curvature[column] * active * (scale * active - value)
            hessian += curvature[column] * active * active
        if gradient == 0:
            break
        lower, upper = (lower, estimate) if gradient > 0 else (estimate, upper)
        proposal = min(max(estimate - float(gradient / hessian), _MIN_SCALE), max_scale)
        if abs(proposal - estimate) <= _NEWTON_TOLERANCE * estimate:
            return proposal
        estimate = proposal if lower < proposal < upper else (lower + upper) / 2
    return estimate
