"""The joint linear program over all actions, defined once for both solvers.

    minimize  Σ_a (‖w_a‖₁ + ν·|b_a|)  +  the cost of every row  +  the cost of every region

Weights are (actions, columns), with b_a in OFFSET_COLUMN, so that Q_a(x) = weights[a]·x.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from coachable.arrays import Floats, Ints
from coachable.learning.svr.design import OFFSET_COLUMN, DesignMatrix

NO_ACTION = -1


class StateConstraints(NamedTuple):
    """Soft constraints Q(state, action) − Q(state, other_action) = target, one per row.

    A training example has NO_ACTION as `other_action`, and costs C per unit on both sides.
    Advice on a sampled state is an inequality, so one of its costs is 0.
    """

    state_index: Ints
    action: Ints
    other_action: Ints
    target: Floats
    cost_below: Floats
    cost_above: Floats

    @classmethod
    def from_arrays(
        cls,
        state_index: ArrayLike,
        action: ArrayLike,
        target: ArrayLike,
        cost_below: ArrayLike,
        cost_above: ArrayLike,
        other_action: ArrayLike = NO_ACTION,
    ) -> Self:
        """Build constraints, broadcasting scalar arguments to the length of `state_index`."""
        row_count = np.size(state_index)
        indices = (np.full(row_count, x, np.int64) for x in (state_index, action, other_action))
        values = (np.full(row_count, x, np.float64) for x in (target, cost_below, cost_above))
        return cls._make([*indices, *values])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def compute_costs(self, residuals: Floats) -> Floats:
        """Return each row's cost, given `residuals` = target − value."""
        return np.maximum(self.cost_below * residuals, -self.cost_above * residuals)


class Region(NamedTuple):
    """Preference-KBKR (2005 paper, Equation 4): Q_action − Q_other_action ≥ bound·x on a box.

    The box low ≤ x ≤ high is the paper's Bx ≤ d. Any condition has that form once it has its own
    Boolean column. With g = weights[action] − weights[other_action] − bound, the cost is the
    minimum of μ1·‖z‖₁ + μ2·ζ over u ≥ 0 with |g + Bᵀu| ≤ z and g[OFFSET_COLUMN] − d·u + ζ ≥ 0.

    By duality, that equals the maximum of −g·π over π in a scaled box with |π| ≤ `dual_limits`.
    Both solvers use that form.
    """

    action: int
    other_action: int
    low: Floats  # (columns,). Both are 1 in OFFSET_COLUMN. A negated box turns ≥ into ≤.
    high: Floats
    bound: Floats  # (columns,). A preference has its margin β in OFFSET_COLUMN, and zeros.
    mu1: float
    mu2: float

    @property
    def dual_limits(self) -> Floats:
        limits = np.full(len(self.bound), self.mu1, np.float64)
        limits[OFFSET_COLUMN] = self.mu2
        return limits

    @property
    def max_scale(self) -> float:
        """The largest scale at which the box has a point within `dual_limits`."""
        if (self.low > self.high).any():
            return 0.0
        distances = np.maximum(self.low, -self.high)
        return float((self.dual_limits[distances > 0] / distances[distances > 0]).min())

    def compute_cost(self, weights: Floats) -> float:
        surplus = weights[self.action] - self.bound
        if self.other_action != NO_ACTION:
            surplus -= weights[self.other_action]
        if self.low is self.high:  # A single point, as for a condition that has not occurred yet.
            return self.max_scale * max(-float(surplus @ self.low), 0.0)
        nonzero = surplus != 0
        worst_corner = np.where(surplus > 0, self.low, self.high)[nonzero]
        limits, max_scale = self.dual_limits[nonzero], self.max_scale
        with np.errstate(divide="ignore", invalid="ignore"):
            breakpoints = limits / np.abs(worst_corner)
        # The cost is concave and piecewise linear in the scale, so it peaks at one of these.
        scales = np.unique(np.append(breakpoints[breakpoints < max_scale], [0, max_scale]))
        corners = scales.clip(np.finfo(np.float64).tiny)[:, None] * worst_corner
        return float((np.clip(corners, -limits, limits) @ -surplus[nonzero]).max())


@dataclass(frozen=True)
class SvrProgram:
    design: DesignMatrix
    action_count: int
    nu: float
    rows: StateConstraints
    regions: Sequence[Region] = ()

    @property
    def weight_shape(self) -> tuple[int, int]:
        return self.action_count, self.design.column_count

    @property
    def penalties(self) -> Floats:
        """The L1 penalty of each weight."""
        penalties = np.ones(self.weight_shape)
        penalties[:, OFFSET_COLUMN] = self.nu
        return penalties

    @property
    def region_signs(self) -> Floats:
        """(actions, regions): 1 for a region's `action` and -1 for its `other_action`."""
        actions = np.arange(self.action_count)[:, None]
        is_other = actions == [region.other_action for region in self.regions]
        return np.asarray(1.0 * (actions == [region.action for region in self.regions]) - is_other)

    @property
    def target_scale(self) -> float:
        """The magnitude-weighted mean of |targets|. The solution is proportional to it."""
        margins = [np.abs(region.bound).sum() for region in self.regions]
        magnitudes = np.abs(np.append(self.rows.target, margins))
        largest = magnitudes.max(initial=0)
        return float(np.average(magnitudes, weights=magnitudes / largest)) if largest else 0.0

    def build_matrix(self) -> sparse.csr_array:
        """Return A (rows, actions·columns), which maps flattened weights to each row's value."""
        features = self.design.to_sparse()[self.rows.state_index].tocoo()
        rows, columns = features.coords
        paired = self.rows.other_action[rows] != NO_ACTION
        actions = np.append(self.rows.action[rows], self.rows.other_action[rows[paired]])
        columns = actions * self.design.column_count + np.append(columns, columns[paired])
        entries = np.append(features.data, -features.data[paired])
        shape = len(self.rows.target), self.action_count * self.design.column_count
        return sparse.csr_array((entries, (np.append(rows, rows[paired]), columns)), shape)

    def compute_objective(self, weights: Floats) -> float:
        residuals = self.rows.target - self.build_matrix() @ weights.ravel()
        regularization = (self.penalties * np.abs(weights)).sum()
        region_cost = sum(region.compute_cost(weights) for region in self.regions)
        return float(regularization + self.rows.compute_costs(residuals).sum() + region_cost)
