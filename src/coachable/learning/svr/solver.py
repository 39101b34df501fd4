"""The default solver: the proximal method of multipliers, with dual coordinate ascent.

Given a proximal center, the weights are step_sizes·soft_threshold(center + Aᵀ·duals). A sweep
maximizes over each row's dual in turn, with one vector operation per feature, and then updates
the center. Rows whose dual does not change are skipped for the rest of the round. The iterates
oscillate around the optimum, so their average is what is evaluated, returned and restarted from.
"""

from typing import NamedTuple

import numpy as np

from coachable.arrays import Floats
from coachable.learning.svr import kernels
from coachable.learning.svr.highs import solve_exactly
from coachable.learning.svr.kernels import DualState, flatten_weights
from coachable.learning.svr.program import NO_ACTION, SvrProgram
from coachable.learning.svr.regions import RegionBatch, sweep_regions
from coachable.learning.svr.simd import Float32s

DEFAULT_TOLERANCE = 0.01
MAX_SWEEPS = 30_000
SWEEPS_PER_ROUND = 12
GAP_BACKOFF_SWEEPS = 150  # Gap checks are costly: one more round between them per this many.
RESTART_SWEEP_FRACTION = 0.6  # Restart when the average spans this fraction of all sweeps,
RESTART_GAP_FRACTION = 0.3  # or when the gap is this fraction of the gap at the last restart.
INITIAL_RELAXATION = 1.4  # Over-relaxing the update of the proximal center saves sweeps.
MIN_RELAXATION = 0.1
DIVERGENCE_RATIO = 3.0  # A gap this many times the best one means that relaxation is too high.
MAX_STEP_SIZE_RATIO = 3.0
PRECONDITIONER_EXPONENT = -0.4  # A column's step size scales as its row count to this power.
MIN_COST_FRACTION = 1e-3  # Of the highest row cost. Cheaper rows (decayed advice) set no step size.
_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


class DualityGap(NamedTuple):
    """The primal objective, and the two components of the duality gap for each action."""

    objective: float
    row_gaps: Floats  # Between residuals and duals. Smaller step sizes reduce it.
    weight_gaps: Floats  # Between weights and Aᵀ·duals. Larger step sizes reduce it.

    @property
    def total(self) -> float:
        return float(self.row_gaps.sum() + self.weight_gaps.sum())


class Iterate(NamedTuple):
    weights: Floats
    duals: Floats
    region_duals: Float32s
    correlations: Floats  # (actions, columns): Aᵀ·duals plus the regions' duals.


def solve_approximately(program: SvrProgram, tolerance: float = DEFAULT_TOLERANCE) -> Floats:
    """Return weights (actions, columns) whose objective is within `tolerance` of the optimum.

    Falls back to the exact solver if the program is too ill-conditioned for single precision.
    """
    if program.target_scale == 0:
        return np.zeros(program.weight_shape)
    weights = _ProximalSolver(program).optimize_weights(tolerance)
    return solve_exactly(program) if weights is None else weights


class _ProximalSolver:
    """Normalizes the targets by `target_scale`, so that convergence is scale-invariant."""

    def __init__(self, program: SvrProgram) -> None:
        self.program, self.design, self.scale = program, program.design, program.target_scale
        self.rows = program.rows._replace(target=program.rows.target / self.scale)
        self.regions = RegionBatch.from_regions(
            program.regions, self.design.column_count, self.scale
        )
        self.signs, self.penalties = program.region_signs, program.penalties
        self.row_costs = np.maximum(self.rows.cost_below, self.rows.cost_above)
        self.step_sizes = self._compute_initial_step_sizes()
        self.relaxation = INITIAL_RELAXATION
        self.sweep_count = self.averaged_count = 0

    def optimize_weights(self, tolerance: float) -> Floats | None:
        zeros = np.zeros(self.program.weight_shape)
        best = Iterate(zeros, np.zeros(len(self.row_costs)), self.regions.duals.copy(), zeros)
        state = self._restart_from(best)
        best_gap = gap_at_restart = np.inf
        rounding_error = _FLOAT32_EPSILON * float(self.row_costs @ np.abs(self.rows.target))
        while self.sweep_count < MAX_SWEEPS:
            for _ in range(1 + self.sweep_count // GAP_BACKOFF_SWEEPS):
                self._run_round(state)
            average = self._compute_average(state)
            gap = self._compute_gap(average)
            if gap.total + rounding_error <= tolerance * (gap.objective - gap.total):
                return self.scale * average.weights
            if not rounding_error < tolerance * gap.objective:
                break
            if gap.total < best_gap:
                best, best_gap = average, gap.total
            is_restart_due = self.averaged_count >= RESTART_SWEEP_FRACTION * self.sweep_count
            if gap.total > DIVERGENCE_RATIO * best_gap and self.relaxation > MIN_RELAXATION:
                self.relaxation /= 2
                state = self._restart_from(best)
            elif is_restart_due or gap.total < RESTART_GAP_FRACTION * gap_at_restart:
                self._adapt_step_sizes(gap)
                state, gap_at_restart = self._restart_from(average), gap.total
        return None

    def _compute_initial_step_sizes(self) -> Floats:
        """Return step sizes that give the rows of every action about the same curvature."""
        rows, design = self.rows, self.design
        no_actions = np.full(len(rows.action), NO_ACTION)
        column_sums = flatten_weights(np.zeros(self.program.weight_shape))
        for actions in (rows.action, rows.other_action):
            unpaired = rows._replace(action=actions, other_action=no_actions)
            kernels.add_rows(design, unpaired, 1.0 * (actions != NO_ACTION), column_sums)
        # A pseudo-row, uniform over the columns, gives an action without rows a step size too.
        pseudo_count = (1 + design.run_masks.sum()) / design.column_count
        counts = np.abs(self._unflatten_weights(column_sums)) + pseudo_count
        step_sizes = np.maximum(counts, 1) ** PRECONDITIONER_EXPONENT
        curvature = (step_sizes * counts).sum(axis=1) / np.maximum(counts[:, 0], 1)
        return np.asarray(step_sizes * (1 / self._estimate_dual_scale() / curvature[:, None]))

    def _estimate_dual_scale(self) -> float:
        """Return a dual's typical magnitude: its row's cost, up to a weight's penalty of 1."""
        if not self.row_costs.any():
            return 1.0
        median, min_cost = np.median(self.row_costs), MIN_COST_FRACTION * self.row_costs.max()
        if median < min_cost:
            median = np.median(self.row_costs[self.row_costs >= min_cost])
        return min(1.0, float(median))

    def _restart_from(self, iterate: Iterate) -> DualState:
        self.regions.duals[:] = iterate.region_duals
        self.regions.dual_sum[:] = 0
        self.averaged_count = 0
        center = flatten_weights(iterate.weights / self.step_sizes)
        return DualState(
            duals=iterate.duals.copy(),
            prox_input=center + flatten_weights(iterate.correlations),
            proximal_center=center,
            step_sizes=flatten_weights(self.step_sizes),
            penalties=flatten_weights(self.penalties),
            dual_sum=np.zeros_like(iterate.duals),
            weight_sum=np.zeros_like(center),
        )

    def _run_round(self, state: DualState) -> None:
        """Sweep all rows, then the active ones. The k-th sweep has weight k in the average."""
        active = np.arange(len(self.row_costs))
        for _ in range(SWEEPS_PER_ROUND):
            self.sweep_count += 1
            self.averaged_count += 1
            if self.program.regions:
                sweep_regions(self.regions, state, float(self.averaged_count))
            count = kernels.sweep_rows(self.design, self.rows, state, active, self.sweep_count)
            active = active[:count]
            kernels.update_center(state, float(self.averaged_count), self.relaxation)

    def _compute_average(self, state: DualState) -> Iterate:
        total_weight = self.averaged_count * (self.averaged_count + 1) / 2
        duals, region_duals = state.dual_sum / total_weight, self.regions.dual_sum / total_weight
        row_sum = np.zeros_like(state.prox_input)
        kernels.add_rows(self.design, self.rows, duals, row_sum)
        correlations = self._unflatten_weights(row_sum) + self.signs @ region_duals
        weights = self._unflatten_weights(state.weight_sum) / total_weight
        return Iterate(weights, duals, region_duals, correlations)

    def _compute_gap(self, iterate: Iterate) -> DualityGap:
        """Return the duality gap, including a bound on the effect of dual infeasibility."""
        weights, duals, region_duals, correlations = iterate
        rows, values = self.rows, np.empty(len(duals))
        kernels.multiply_rows(self.design, rows, flatten_weights(weights), values)
        residuals = rows.target - values
        costs = rows.compute_costs(residuals)
        objective = (self.penalties * np.abs(weights)).sum() + costs.sum()
        row_gaps = np.bincount(rows.action, costs - duals * residuals, len(weights)).astype(float)
        if regions := self.program.regions:
            unscaled = self.scale * weights
            region_costs = np.array([box.compute_cost(unscaled) for box in regions]) / self.scale
            objective += region_costs.sum()
            surplus = self.signs.T @ weights - self.regions.bound
            region_gaps = region_costs + (surplus * region_duals).sum(axis=1)
            row_gaps += np.abs(self.signs) / np.abs(self.signs).sum(axis=0) @ region_gaps

        violations = np.maximum(np.abs(correlations) - self.penalties, 0)
        weight_gaps = (self.penalties + violations) * np.abs(weights) - correlations * weights
        # Infeasibility raises the dual value by up to violations·|optimal weights|. That is at most
        # max(violations)·objective, since the objective includes |weights|. A second bound assumes
        # that the optimum is within ‖weights‖ plus a typical residual of the current weights.
        typical_residual = costs @ np.abs(residuals) / costs.sum() if costs.any() else 1.0
        radius = np.linalg.norm(weights, axis=1) + typical_residual
        infeasibility = np.linalg.norm(violations, axis=1) * radius
        if infeasibility.any():
            infeasibility *= min(1.0, violations.max() * objective / infeasibility.sum())
        return DualityGap(float(objective), row_gaps, weight_gaps.sum(axis=1) + infeasibility)

    def _adapt_step_sizes(self, gap: DualityGap) -> None:
        """Rescale each action's step sizes to balance its two components of the gap."""
        min_gap = 1e-3 * abs(gap.total) / self.program.action_count
        ratios = np.sqrt(np.maximum(gap.weight_gaps, min_gap) / np.maximum(gap.row_gaps, min_gap))
        self.step_sizes *= ratios.clip(1 / MAX_STEP_SIZE_RATIO, MAX_STEP_SIZE_RATIO)[:, None]

    def _unflatten_weights(self, flat: Float32s) -> Floats:
        return flat[: self.penalties.size].reshape(self.penalties.shape).astype(np.float64)
