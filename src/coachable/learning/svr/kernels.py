"""The solver's inner loops. Weights are flattened by action, and padded by SIMD_WIDTH zeros."""

from typing import NamedTuple

import numpy as np

from coachable.arrays import Floats, Ints
from coachable.jit import kernel
from coachable.learning.svr import simd
from coachable.learning.svr.design import DesignMatrix
from coachable.learning.svr.program import NO_ACTION, StateConstraints
from coachable.learning.svr.simd import SIMD_WIDTH, Float32s, load_vector, store_vector

# A weight that is thresholded to zero does not change with a dual variable, so it adds only this
# fraction of its curvature. The full curvature would be safe, but makes steps needlessly short.
INACTIVE_CURVATURE = 0.05
_LCG_MULTIPLIER, _LCG_INCREMENT = 6364136223846793005, 1442695040888963407  # Knuth's constants.

# These kernels allocate nothing, so they need no reference counting.
_kernel = kernel(_nrt=False)
_inlined = kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class DualState(NamedTuple):
    """The solver's iterate, whose weights are step_sizes·soft_threshold(prox_input, penalties)."""

    duals: Floats
    prox_input: Float32s  # proximal_center + Aᵀ·duals
    proximal_center: Float32s
    step_sizes: Float32s
    penalties: Float32s
    dual_sum: Floats
    weight_sum: Float32s


@_inlined
def _compute_dot(design: DesignMatrix, state_index: int, action: int, weights: Float32s) -> float:
    base, width = action * design.column_count, design.dense.shape[1]
    sums = simd.broadcast_scalar(0.0)
    for run in range(len(design.run_masks)):
        start = base + design.run_starts[state_index, run]
        sums = sums + load_vector(weights, start) * load_vector(design.run_masks, run * SIMD_WIDTH)
    for column in range(0, width, SIMD_WIDTH):
        dense_weights = load_vector(weights, base + column)
        sums = sums + dense_weights * load_vector(design.dense, state_index * width + column)
    return simd.sum_lanes(sums)


@_inlined
def _add_features(
    design: DesignMatrix, index: int, action: int, scale: float, out: Float32s
) -> None:
    """Add `scale` times the features of the state at `index` to the action's part of `out`."""
    base, width = action * design.column_count, design.dense.shape[1]
    scales = simd.broadcast_scalar(scale)
    for column in range(0, width, SIMD_WIDTH):
        features = load_vector(design.dense, index * width + column)
        store_vector(out, base + column, load_vector(out, base + column) + scales * features)
    for run in range(len(design.run_masks)):
        start = base + design.run_starts[index, run]
        old = load_vector(out, start)
        store_vector(out, start, old + scales * load_vector(design.run_masks, run * SIMD_WIDTH))


@_inlined
def _compute_value_and_curvature(
    design: DesignMatrix, state_index: int, action: int, state: DualState
) -> tuple[float, float]:
    """Return Q(state, action), and its derivative with respect to a dual variable there."""
    base, width = action * design.column_count, design.dense.shape[1]
    value = active = total = simd.broadcast_scalar(0.0)
    for run in range(len(design.run_masks)):
        start = base + design.run_starts[state_index, run]
        inputs = load_vector(state.prox_input, start)
        thresholded = simd.soft_threshold(inputs, simd.broadcast_scalar(1.0))
        step_sizes = load_vector(state.step_sizes, start)
        steps = step_sizes * load_vector(design.run_masks, run * SIMD_WIDTH)
        value = value + thresholded * steps
        active = active + simd.mask_lanes(thresholded, steps)
        total = total + steps
    for column in range(0, width, SIMD_WIDTH):
        features = load_vector(design.dense, state_index * width + column)
        inputs = load_vector(state.prox_input, base + column)
        thresholded = simd.soft_threshold(inputs, load_vector(state.penalties, base + column))
        steps = load_vector(state.step_sizes, base + column) * features
        value = value + thresholded * steps
        active = active + simd.mask_lanes(thresholded, steps * features)
        total = total + steps * features
    curvature = active + simd.broadcast_scalar(INACTIVE_CURVATURE) * (total - active)
    return simd.sum_lanes(value), simd.sum_lanes(curvature)


@_kernel
def multiply_rows(
    design: DesignMatrix, rows: StateConstraints, weights: Float32s, out: Floats
) -> None:
    """Compute out = A·weights."""
    for row in range(len(out)):
        out[row] = _compute_dot(design, rows.state_index[row], rows.action[row], weights)
        if rows.other_action[row] != NO_ACTION:
            out[row] -= _compute_dot(design, rows.state_index[row], rows.other_action[row], weights)


@_kernel
def compute_q_values(design: DesignMatrix, weights: Float32s, out: Floats) -> None:
    for action in range(out.shape[1]):
        for state_index in range(len(out)):
            out[state_index, action] = _compute_dot(design, state_index, action, weights)


@_inlined
def _add_row(
    design: DesignMatrix, rows: StateConstraints, row: int, scale: float, out: Float32s
) -> None:
    state_index, other_action = rows.state_index[row], rows.other_action[row]
    _add_features(design, state_index, rows.action[row], scale, out)
    if other_action != NO_ACTION:
        _add_features(design, state_index, other_action, -scale, out)


@_kernel
def add_rows(design: DesignMatrix, rows: StateConstraints, duals: Floats, out: Float32s) -> None:
    """Compute out += Aᵀ·duals."""
    for row in range(len(duals)):
        if duals[row] != 0:
            _add_row(design, rows, row, duals[row], out)


@_kernel
def sweep_rows(
    design: DesignMatrix, rows: StateConstraints, state: DualState, order: Ints, seed: int
) -> int:
    """Shuffle the row indices in `order`, and maximize over each row's dual in turn.

    Move the rows whose dual changed to the front of `order`, and return their count.
    """
    for index in range(len(order)):
        seed = (seed * _LCG_MULTIPLIER + _LCG_INCREMENT) & (2**63 - 1)
        swap_index = ((seed >> 32) * (index + 1)) >> 31
        order[index], order[swap_index] = order[swap_index], order[index]
    changed_count = 0
    for index in range(len(order)):
        row = order[index]
        state_index, other_action = rows.state_index[row], rows.other_action[row]
        value, curvature = _compute_value_and_curvature(
            design, state_index, rows.action[row], state
        )
        if other_action != NO_ACTION:
            other = _compute_value_and_curvature(design, state_index, other_action, state)
            value, curvature = value - other[0], curvature + other[1]
        old = state.duals[row]
        new = old + (rows.target[row] - value) / curvature
        new = min(max(new, -rows.cost_above[row]), rows.cost_below[row])
        if new != old:
            state.duals[row] = new
            _add_row(design, rows, row, new - old, state.prox_input)
            order[changed_count] = row
            changed_count += 1
    return changed_count


@_kernel
def update_center(state: DualState, average_weight: float, relaxation: float) -> None:
    """Add the iterate to the weighted sums, and move the proximal center towards the weights."""
    for row in range(len(state.duals)):
        state.dual_sum[row] += average_weight * state.duals[row]
    for start in range(0, len(state.prox_input) - SIMD_WIDTH + 1, SIMD_WIDTH):
        inputs = load_vector(state.prox_input, start)
        thresholded = simd.soft_threshold(inputs, load_vector(state.penalties, start))
        scaled = simd.broadcast_scalar(average_weight) * thresholded
        weights = scaled * load_vector(state.step_sizes, start)
        store_vector(state.weight_sum, start, load_vector(state.weight_sum, start) + weights)
        center = load_vector(state.proximal_center, start)
        delta = simd.broadcast_scalar(relaxation) * (thresholded - center)
        store_vector(state.proximal_center, start, center + delta)
        store_vector(state.prox_input, start, inputs + delta)


def flatten_weights(weights: Floats | Float32s) -> Float32s:
    padded = np.zeros(weights.size + SIMD_WIDTH, np.float32)
    padded[: weights.size] = weights.ravel()
    return padded
