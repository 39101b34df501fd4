"""Standalone support-vector regression, outside any learner."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coachable.arrays import Floats
from coachable.errors import CoachableError, format_unknown_name
from coachable.learning.svr.design import OFFSET_COLUMN
from coachable.learning.svr.highs import solve_exactly
from coachable.learning.svr.program import StateConstraints, SvrProgram
from coachable.learning.svr.solver import DEFAULT_TOLERANCE, solve_approximately
from coachable.learning.svr.tiles import TileCoder


class SvrFit(NamedTuple):
    """The predictions are `coder.transform(states) @ weights + offset`."""

    weights: Floats
    offset: float


def fit_svr(
    coder: TileCoder,
    states: ArrayLike,
    targets: ArrayLike,
    C: float = 0.5,
    nu: float = 100.0,
    *,
    solver: Literal["default", "highs"] = "default",
    tolerance: float = DEFAULT_TOLERANCE,
) -> SvrFit:
    """Fit a 1-norm support-vector regression: minimize |w|₁ + nu·|b| + C·|Aw + b − y|₁.

    Args:
        coder: Computes A from the states.
        states: (states, features).
        targets: y, one per state.
        C: The penalty per unit of residual.
        nu: The penalty per unit of the offset b.
        solver: `"highs"` solves exactly.
        tolerance: The maximum relative suboptimality of the default solver's objective.
    """
    if solver not in ("default", "highs"):
        raise CoachableError(format_unknown_name("solver", solver, ["default", "highs"]))
    if not 0 < tolerance < np.inf:
        raise CoachableError(f"tolerance: expected a finite number above 0, got {tolerance}")
    program = build_regression_program(coder, states, targets, C, nu)
    is_exact = solver == "highs"
    (weights,) = solve_exactly(program) if is_exact else solve_approximately(program, tolerance)
    return SvrFit(weights[OFFSET_COLUMN + 1 :], float(weights[OFFSET_COLUMN]))


def build_regression_program(
    coder: TileCoder, states: ArrayLike, targets: ArrayLike, C: float, nu: float
) -> SvrProgram:
    design, targets = coder.build_design(states), np.asarray(targets, np.float64)
    state_count = len(design.dense)
    if targets.shape != (state_count,):
        raise CoachableError(f"targets: expected shape ({state_count},), got {targets.shape}")
    if (invalid := targets[~np.isfinite(targets)]).size:
        raise CoachableError(f"targets: expected finite numbers, got {invalid[0]}")
    for name, penalty in (("C", C), ("nu", nu)):
        if not 0 <= penalty < np.inf:
            raise CoachableError(f"{name}: expected a finite number of at least 0, got {penalty}")
    rows = StateConstraints.from_arrays(np.arange(state_count), 0, targets, C, C)
    return SvrProgram(design, 1, nu, rows)
