import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

from coachable import CoachableError, TileCoder, fit_svr
from coachable.learning.svr import kernels

TARGETS = {
    "smooth": lambda signal, rng: signal + 0.1 * rng.normal(size=len(signal)),
    "exact": lambda signal, rng: signal,
    "large offset": lambda signal, rng: 300 + signal,
    "outliers": lambda signal, rng: signal + rng.standard_cauchy(len(signal)),
    "sparse rewards": lambda signal, rng: 1.0 * (signal >= np.quantile(signal, 0.95)),
}


def sample_dataset(state_count=150, feature_count=3, target_type="smooth", seed=0):
    """Return states, with a constant feature and some values out of bounds, and targets."""
    rng = np.random.default_rng(seed)
    states = rng.normal(0.5, 0.3, (state_count, feature_count + 1))
    states[:, -1] = 0.5
    return states, TARGETS[target_type](np.sin(5 * states[:, 0]) + states[:, -2], rng)


def solve_for_objective(coder, states, targets, C, nu, **options):
    weights, offset = fit_svr(coder, states, targets, C, nu, **options)
    residuals = coder.transform(states) @ weights + offset - targets
    return np.abs(weights).sum() + nu * abs(offset) + C * np.abs(residuals).sum()


def test_exact_solver_matches_literal_formulation():
    (states, targets), coder = sample_dataset(), TileCoder(np.zeros(4), 1, 24)
    A = sparse.hstack([coder.transform(states), np.ones((len(states), 1)), sparse.eye(len(states))])
    costs = np.concatenate([np.ones(coder.column_count), [2], np.full(len(states), 0.5)])
    reference = linprog(np.tile(costs, 2), A_eq=sparse.hstack([A, -A]), b_eq=targets)
    assert solve_for_objective(coder, states, targets, 0.5, 2, solver="highs") == pytest.approx(
        reference.fun
    )
    assert reference.fun < 0.5 * 0.5 * np.abs(targets).sum(), "the optimal weights must be nonzero"


@pytest.mark.usefixtures("forbid_fallback")
@pytest.mark.parametrize("target_type", TARGETS)
def test_default_solver_is_within_one_percent(target_type):
    @settings(max_examples=15)
    @given(
        state_count=st.integers(1, 300),
        feature_count=st.integers(1, 6),
        tiles=st.sampled_from([0, 5, 32, 64, 100]),
        C=st.sampled_from([0.01, 0.5, 5]),
        nu=st.sampled_from([0.1, 1, 100]),
        scale=st.sampled_from([1e-9, 1, -1e12]),
        seed=st.integers(0, 999),
    )
    def check_objective(state_count, feature_count, tiles, C, nu, scale, seed):
        states, targets = sample_dataset(state_count, feature_count, target_type, seed)
        problem = TileCoder(np.zeros(feature_count + 1), 1, tiles), states, scale * targets, C, nu
        assert solve_for_objective(*problem) <= 1.01 * solve_for_objective(*problem, solver="highs")

    check_objective()


@pytest.mark.usefixtures("forbid_fallback")
def test_tighter_tolerance_is_met():
    problem = TileCoder(np.zeros(4), 1, 32), *sample_dataset(), 0.5, 100
    assert solve_for_objective(*problem, tolerance=1e-4) <= 1.0001 * solve_for_objective(
        *problem, solver="highs"
    )


def test_ill_conditioned_program_falls_back_to_exact_solver():
    states, targets = sample_dataset()
    problem = TileCoder(np.zeros(4), 1, 32), states, 1e6 + targets, 0.5, 0
    assert solve_for_objective(*problem) <= 1.01 * solve_for_objective(*problem, solver="highs")


@pytest.mark.parametrize("solver", ["default", "highs"])
@pytest.mark.parametrize(("state_count", "scale", "C"), [(0, 1, 1), (20, 0, 1), (20, 1, 0)])
def test_trivial_program_gives_zero_weights(solver, state_count, scale, C):
    states, targets = sample_dataset(state_count)
    fit = fit_svr(TileCoder(np.zeros(4), 1), states, scale * targets, C, solver=solver)
    assert np.append(fit.weights, fit.offset) == pytest.approx(0, abs=1e-6)


def test_fit_is_deterministic_and_compiles_each_kernel_once():
    coder, (states, targets) = TileCoder(np.zeros(4), 1), sample_dataset()
    first = fit_svr(coder, states, targets, 1, 100)
    second = fit_svr(coder, np.asfortranarray(states), targets.tolist(), 1.0, 100.0)
    assert (first.weights == second.weights).all()
    for kernel in (
        kernels.sweep_rows,
        kernels.update_center,
        kernels.add_rows,
        kernels.multiply_rows,
    ):
        assert len(getattr(kernel, "signatures", ["not compiled"])) == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"targets": [1, 2, 3]}, r"shape \(2,\)"),
        ({"targets": [1, np.nan]}, "finite"),
        ({"C": -1}, "C: expected .* got -1"),
        ({"nu": np.inf}, "nu: expected .* got inf"),
        ({"solver": "higs"}, "did you mean 'highs'"),
        ({"tolerance": 0}, "above 0"),
    ],
)
def test_invalid_arguments_are_rejected(overrides, message):
    with pytest.raises(CoachableError, match=message):
        fit_svr(TileCoder([0], [1]), [[0], [1]], **{"targets": [1, 2], **overrides})
