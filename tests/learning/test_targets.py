import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coachable.learning.targets import compute_lambda_returns

REWARDS = np.array([1.0, 2.0, 4.0])
NEXT_VALUES = np.array([10.0, 20.0, 40.0])
CONTINUES = np.array([True, True, False])
TERMINATED = ~CONTINUES


def test_lambda_0_gives_one_step_targets():
    targets = compute_lambda_returns(
        REWARDS, NEXT_VALUES, TERMINATED, CONTINUES, discount=0.5, trace_decay=0
    )
    assert targets.tolist() == [6, 12, 4]


def test_lambda_1_gives_monte_carlo_returns():
    targets = compute_lambda_returns(
        REWARDS, NEXT_VALUES, TERMINATED, CONTINUES, discount=1, trace_decay=1
    )
    assert targets.tolist() == [7, 6, 4]


def test_truncation_bootstraps_from_the_next_value():
    terminated = np.zeros(3, bool)
    targets = compute_lambda_returns(
        REWARDS, NEXT_VALUES, terminated, CONTINUES, discount=1, trace_decay=1
    )
    assert targets.tolist() == [47, 46, 44]


@given(st.integers(0, 70), st.floats(0, 1), st.integers(0, 999))
def test_returns_satisfy_the_recursion(steps, discount, seed):
    rng = np.random.default_rng(seed)
    rewards, next_values, traces = rng.random((3, steps))
    terminated, continues = rng.random((2, steps)) < [[0.05], [0.9]]
    continues[-1:] = False
    expected = np.zeros(steps + 1)
    for t in reversed(range(steps)):
        trace = traces[t] * continues[t]
        next_return = (1 - trace) * next_values[t] + trace * expected[t + 1]
        expected[t] = rewards[t] + (0 if terminated[t] else discount * next_return)
    targets = compute_lambda_returns(
        rewards, next_values, terminated, continues, discount=discount, trace_decay=traces
    )
    np.testing.assert_allclose(targets, expected[:-1])
