"""Regression targets from transitions."""

import numpy as np

from coachable.arrays import Bools, Floats


def compute_lambda_returns(
    rewards: Floats,
    next_values: Floats,
    terminated: Bools,
    continues: Bools,
    *,
    discount: float,
    trace_decay: float | Floats,
) -> Floats:
    """Return G_t = r_t + γ·((1 − λ)·V_{t+1} + λ·G_{t+1}) for each step. Every array is (steps,).

    Args:
        rewards: r_t.
        next_values: V_{t+1}, the model's value for the next state.
        terminated: The task ended with this step, so nothing is bootstrapped.
        continues: The next row is the episode's next step. Where it is not, the return is
            bootstrapped from V_{t+1} alone, as after a time limit.
        discount: γ.
        trace_decay: λ, for all steps or for each. 0 gives one-step targets, and 1 Monte Carlo.
    """
    weights = discount * trace_decay * (continues & ~terminated)
    returns: Floats = rewards + np.where(terminated, 0.0, (discount - weights) * next_values)
    # A parallel scan: substituting G_t = returns_t + weights_t·G_{t+stride} doubles the stride.
    stride = 1
    while stride < len(returns) and weights.any():
        returns[:-stride] += weights[:-stride] * returns[stride:]
        weights[:-stride] *= weights[stride:]
        weights[-stride:] = 0
        stride *= 2
    return returns
