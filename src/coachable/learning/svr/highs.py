"""The exact solver: HiGHS, on the formulation of the program that it solves fastest."""

from typing import Any, NamedTuple

import highspy
import numpy as np
from scipy import sparse

from coachable.arrays import Floats
from coachable.errors import CoachableError
from coachable.learning.svr.program import Region, SvrProgram

INTERIOR_POINT_OPTIONS = {"solver": "ipm", "run_crossover": "off", "presolve": "off"}
SIMPLEX_OPTIONS = {"solver": "simplex"}  # Slower but more robust.


class LinearProgram(NamedTuple):
    """Maximize objective·x, subject to low ≤ x ≤ high and row_low ≤ matrix·x ≤ row_high."""

    objective: Floats
    low: Floats
    high: Floats
    matrix: sparse.csc_array
    row_low: Floats
    row_high: Floats


def solve_exactly(program: SvrProgram) -> Floats:
    """Return the optimal weights: (actions, columns)."""
    if (scale := program.target_scale) == 0:
        return np.zeros(program.weight_shape)
    dual = build_dual(program)
    dual = dual._replace(objective=dual.objective / scale)  # HiGHS's tolerances are absolute.
    if np.isnan(dual.objective).any():  # HiGHS would not terminate.
        cause = "the values overflowed, or a stored run is corrupt"
        raise CoachableError(f"expected finite regression targets, got NaN: {cause}")
    dual, transform = difference_tile_rows(dual, program)
    for options in (INTERIOR_POINT_OPTIONS, SIMPLEX_OPTIONS):
        highs = run_highs(dual, options)
        if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
            multipliers: Floats = transform.T @ np.array(highs.getSolution().row_dual)
            return -scale * multipliers[: program.penalties.size].reshape(program.weight_shape)
    raise ArithmeticError(f"HiGHS failed: {highs.modelStatusToString(highs.getModelStatus())}")


def build_dual(program: SvrProgram) -> LinearProgram:
    """Return the dual: a variable v per row, bounded by its costs, with |Aᵀv| ≤ the penalties.

    The multipliers of those constraints are the weights. Each region adds its π to Aᵀv.
    """
    rows, penalties = program.rows, program.penalties.ravel()
    cones = [_build_cone(region) for region in program.regions]
    select_pi = sparse.eye_array(program.design.column_count, program.design.column_count + 1)
    couplings = [sparse.kron(signs[:, None], select_pi, "csc") for signs in program.region_signs.T]
    cone_blocks = [sparse.csc_array((0, len(rows.target))), *(cone.matrix for cone in cones)]
    weight_rows = sparse.hstack([program.build_matrix().T, *couplings])
    return LinearProgram(
        np.concatenate([rows.target, *(cone.objective for cone in cones)]),
        np.concatenate([-rows.cost_above, *(cone.low for cone in cones)]),
        np.concatenate([rows.cost_below, *(cone.high for cone in cones)]),
        sparse.csc_array(sparse.vstack([weight_rows, sparse.block_diag(cone_blocks)])),
        np.concatenate([-penalties, *(cone.row_low for cone in cones)]),
        np.concatenate([penalties, *(cone.row_high for cone in cones)]),
    )


def difference_tile_rows(
    dual: LinearProgram, program: SvrProgram
) -> tuple[LinearProgram, sparse.csr_array]:
    """Subtract from each tile's constraint the previous one. Return the result and the transform.

    A run of tiles then has two nonzero entries, one at each end, regardless of its length.
    """
    row_count, weight_count = dual.matrix.shape[0], program.penalties.size
    column_count = program.design.column_count
    first_tile = program.design.run_starts.min(initial=column_count)
    (rows,) = np.nonzero(np.arange(weight_count) % column_count > first_tile)
    shift = sparse.csr_array((np.ones(len(rows)), (rows, rows - 1)), (row_count, row_count))
    transform = sparse.eye_array(row_count, format="csr") - shift
    # Only equalities can be subtracted, so each weight's row bounds move to a slack variable.
    with_slacks = sparse.hstack([dual.matrix, -sparse.eye_array(row_count, weight_count)])
    zeros = np.zeros(weight_count)
    return LinearProgram(
        np.append(dual.objective, zeros),
        np.append(dual.low, dual.row_low[:weight_count]),
        np.append(dual.high, dual.row_high[:weight_count]),
        sparse.csc_array(transform @ with_slacks),
        np.append(zeros, dual.row_low[weight_count:]),
        np.append(zeros, dual.row_high[weight_count:]),
    ), transform


def run_highs(problem: LinearProgram, options: dict[str, Any]) -> Any:
    """Solve `problem` on one thread, and return the `Highs` instance."""
    model = highspy.HighsLp()
    model.num_row_, model.num_col_ = problem.matrix.shape
    model.col_cost_ = -problem.objective
    model.col_lower_, model.col_upper_ = problem.low, problem.high
    model.row_lower_, model.row_upper_ = problem.row_low, problem.row_high
    model.a_matrix_.start_ = problem.matrix.indptr
    model.a_matrix_.index_ = problem.matrix.indices
    model.a_matrix_.value_ = problem.matrix.data
    # The thread pool is global, and rejects an instance with a different thread count.
    highspy.Highs.resetGlobalScheduler(True)
    highs = highspy.Highs()
    for name, value in {"output_flag": False, "threads": 1, **options}.items():
        highs.setOptionValue(name, value)
    highs.passModel(model)
    highs.run()
    return highs


def _build_cone(region: Region) -> LinearProgram:
    """Return the variables (π, t) with t·low ≤ π ≤ t·high. A bound of 0 needs no constraint."""
    identity = sparse.eye_array(len(region.bound), format="csr")
    sides: list[Any] = []
    for sign, bounds in ((1, region.high), (-1, region.low)):
        (bounded,) = np.nonzero(np.isfinite(bounds) & (bounds != 0))
        blocks: list[Any] = [identity[bounded], -bounds[bounded, None]]
        sides.append(sign * sparse.hstack(blocks))
    matrix = sparse.csc_array(sparse.vstack(sides))
    low = np.append(np.where(region.low == 0, 0, -region.dual_limits), 0)
    high = np.append(np.where(region.high == 0, 0, region.dual_limits), region.max_scale)
    row_low, row_high = np.full(matrix.shape[0], -np.inf), np.zeros(matrix.shape[0])
    return LinearProgram(np.append(region.bound, 0), low, high, matrix, row_low, row_high)
