"""Preference-KBKR on cases with known solutions, and against a literal form of Equation 4."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from coachable.learning.svr.design import allocate_design
from coachable.learning.svr.highs import solve_exactly
from coachable.learning.svr.program import NO_ACTION, Region, StateConstraints, SvrProgram
from coachable.learning.svr.solver import DEFAULT_TOLERANCE, solve_approximately

INF = np.inf
PREFERRED, OTHER = 0, 1


def build_program(box, states=(), preferred=(), other=(), *, C=1.0, nu=100.0, mu1=100.0, mu2=100.0):
    """Prefer one action to another by 1 in `box`, with targets for both in `states`."""
    low, high = np.array([(1, 1), *box], float).T
    region = Region(PREFERRED, OTHER, low, high, np.eye(len(low))[0], mu1, mu2)
    state_indices = np.arange(len(states))
    rows = [
        StateConstraints.from_arrays(state_indices, action, targets, cost_below=C, cost_above=C)
        for action, targets in ((PREFERRED, preferred), (OTHER, other))
    ]
    design = allocate_design(len(states), 1 + len(box))
    design.dense[:, 1 : design.column_count] = np.reshape(states, (-1, len(box)))
    return SvrProgram(design, 2, nu, StateConstraints.concatenate(rows), [region])


TILE_ON = [(-INF, INF), (1, INF)]
CONTRADICTED = {"states": [2], "preferred": [0], "other": [1], "nu": 1e4, "mu1": 10}
GRID = np.array([(t, f) for t in (0, 1) for f in (0, 0.5, 1)])
ON_GRID = {"states": GRID, "preferred": GRID @ [2, 0.5], "other": 0, "C": 5}
LINE = np.array([(x, x <= 0.25) for x in np.linspace(0, 1, 9)])
ON_LINE = {"states": LINE, "preferred": 2 * LINE[:, 1], "other": 0.5, "C": 5, "nu": 1}

# The program, the optimal w_p − w_n, and the optimal objective.
CASES = {
    "A, an unbounded region uses the slope": (build_program([(2, INF)]), [0.5], 0.5),
    "B, a region unbounded below uses the offset": (build_program([(-INF, 10)], nu=10), [0], 10),
    "C, the tile gets the weight": (build_program(TILE_ON), [0, 1], 1),
    "D, the published penalties have no effect": (
        build_program(TILE_ON, mu1=0.01, mu2=1),
        [0, 0],
        0.01,
    ),
    "D, mu1 just below the weight penalty": (build_program(TILE_ON, mu1=0.99), [0, 0], 0.99),
    "D, mu1 just above the weight penalty": (build_program(TILE_ON, mu1=1.01), [0, 1], 1),
    "E, an empty region has no cost": (build_program([(2, 1)]), [0], 0),
    "F, advice dominates at low C": (build_program([(2, INF)], **CONTRADICTED, C=0.1), [0.5], 0.7),
    "F, data dominate at high C": (build_program([(2, INF)], **CONTRADICTED, C=1000), [-0.5], 10.5),
    "G, an unbounded box biases the fit": (
        build_program([(1, INF), (-INF, INF)], **ON_GRID),
        [2.25, 0],
        8.5,
    ),
    "G, a bounded box does not": (build_program([(1, 1), (0, 1)], **ON_GRID), [2, 0.5], 2.5),
    "H, a box on a raw feature biases the fit": (
        build_program([(0, 0.25), (0, 1)], **ON_LINE),
        [-2.4, 0.2],
        24.56,
    ),
    "H, a box on a threshold tile does not": (
        build_program([(0, 1), (1, 1)], **ON_LINE),
        [0, 2],
        2.5,
    ),
}


@pytest.mark.parametrize(
    ("case", "expected_slopes", "expected_objective"), CASES.values(), ids=CASES
)
def test_exact_solver_matches_worked_cases(case, expected_slopes, expected_objective):
    weights = solve_exactly(case)
    assert case.compute_objective(weights) == pytest.approx(expected_objective, abs=0.005)
    assert (weights[PREFERRED] - weights[OTHER])[1:] == pytest.approx(expected_slopes, abs=1e-3)


@pytest.mark.usefixtures("forbid_fallback")
@pytest.mark.parametrize(
    ("case", "expected_slopes", "expected_objective"), CASES.values(), ids=CASES
)
def test_default_solver_matches_worked_cases(case, expected_slopes, expected_objective):
    weights = solve_approximately(case, tolerance=1e-3)
    assert case.compute_objective(weights) == pytest.approx(expected_objective, rel=2e-3)
    assert (weights[PREFERRED] - weights[OTHER])[1:] == pytest.approx(expected_slopes, abs=0.11)


def test_zero_advice_penalty_gives_plain_regression():
    advised = build_program([(0, 0.25), (0, 1)], **ON_LINE, mu1=0, mu2=0)
    unadvised = replace(advised, regions=())
    optimum = unadvised.compute_objective(solve_exactly(unadvised))
    assert advised.compute_objective(solve_exactly(advised)) == pytest.approx(optimum)


def solve_equation_4(case):
    """Return the optimum of the 2005 paper's formulation, with variables w, s, u, z and ζ."""
    (region,) = case.regions
    A, y = case.build_matrix().toarray(), case.rows.target
    example_count, weight_count = A.shape
    feature_count = case.design.column_count - 1
    B = np.vstack([np.eye(feature_count), -np.eye(feature_count)])
    d = np.append(region.high[1:], -region.low[1:])
    B, d = B[np.isfinite(d)], d[np.isfinite(d)]
    difference = np.kron(
        [1, -1 if region.other_action != NO_ACTION else 0], np.eye(feature_count + 1)
    )

    sizes = [weight_count, weight_count, example_count, len(d), feature_count, 1]
    plus, minus, s, u, z, zeta = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
    w = plus - minus
    offsets, slopes = np.split(difference @ w, [1])
    beta, h = np.split(region.bound, [1])
    constraints = [
        (A @ w - s, y),
        (-A @ w - s, -y),
        (slopes + B.T @ u - z, h),
        (-slopes - B.T @ u - z, -h),
        (d @ u - zeta - offsets, -beta),
    ]
    costs = case.penalties.ravel() @ (plus + minus) + case.rows.cost_below @ s
    costs += region.mu1 * z.sum(axis=0) + region.mu2 * zeta[0]
    return linprog(costs, *map(np.concatenate, zip(*constraints, strict=True))).fun


@settings(max_examples=40)
@given(st.integers(0, 9999), st.integers(1, 4), st.booleans())
def test_both_solvers_match_equation_4(seed, feature_count, single_action):
    rng = np.random.default_rng(seed)
    box = np.sort(rng.choice([-2, -0.5, 0, 0.5, 1, 3], (feature_count, 2)))
    box = np.where(rng.random(box.shape) < 0.25, [-INF, INF], box)
    C, nu, mu1, mu2 = 10 ** rng.uniform(-1, 1.5, 4)
    data = rng.normal(size=(6, feature_count)), *rng.normal(size=(2, 6))
    case = build_program(box, *data, C=C, nu=nu, mu1=mu1, mu2=mu2)
    if single_action:
        bound = case.regions[0]._replace(
            other_action=NO_ACTION, bound=rng.normal(size=feature_count + 1)
        )
        case = replace(case, regions=[bound])
    optimum = solve_equation_4(case)
    assert case.compute_objective(solve_exactly(case)) == pytest.approx(optimum, rel=1e-5)
    assert case.compute_objective(solve_approximately(case)) == pytest.approx(
        optimum, rel=DEFAULT_TOLERANCE
    )
