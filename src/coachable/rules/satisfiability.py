"""Satisfiability of a ground condition within the bounds of a task's features."""

import numpy as np
lazy from scipy.optimize import linprog

from coachable.rules.graph import NO_NODE
from coachable.rules.regions import LinearRegionAnalyzer, Polyhedron, SearchLimitError

_LINPROG_INFEASIBLE = 2
_MIN_SLACK = 1e-12
_LINPROG_STEP_COST = 200  # One linear program takes as long as this many search steps.


def is_satisfiable(analyzer: LinearRegionAnalyzer, condition: int) -> bool | None:
    """Return True or False if that can be proved, and None otherwise."""
    result: bool | None = False
    try:
        for region in analyzer.iterate_regions(condition):
            nodes = sorted({node for row in region.inequalities for node in row.form} - {NO_NODE})
            if not region.multivariate or _is_feasible(analyzer, region, nodes):
                if all(analyzer.find_feature_index(node) is not None for node in nodes):
                    return True
                # Only a relaxation is feasible: it treats a nonlinear node as a free variable.
                result = None
    except SearchLimitError:
        return None
    return result


def _is_feasible(analyzer: LinearRegionAnalyzer, region: Polyhedron, nodes: list[int]) -> bool:
    """Test feasibility by maximizing the slack of the strict inequalities."""
    analyzer.step_budget -= _LINPROG_STEP_COST
    rows = region.inequalities
    result = linprog(
        [0.0] * len(nodes) + [-1.0],
        A_ub=np.array([[*(row.form.get(node, 0.0) for node in nodes), row.strict] for row in rows]),
        b_ub=[-row.form.get(NO_NODE, 0.0) for row in rows],
        bounds=[*map(analyzer.get_range, nodes), (0.0, 1.0)],
    )
    return result.status != _LINPROG_INFEASIBLE if result.fun is None else -result.fun > _MIN_SLACK
