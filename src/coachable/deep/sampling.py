"""Action sampling. It runs at every step, so it is compiled."""

import numpy as np

from coachable.arrays import Floats, Ints
from coachable.jit import kernel


@kernel
def compute_epsilon_greedy(
    scores: Floats, logits: Floats, epsilon: float, uniform_epsilon: float
) -> Floats:
    """Return (states, actions) probabilities. A score of -inf masks an action.

    Of the probability `epsilon`, `uniform_epsilon` is uniform and the rest is softmax(`logits`).
    """
    probabilities = np.zeros(scores.shape)
    for row in range(len(scores)):
        greedy, valid_count, total = 0, 0, 0.0
        for action in range(scores.shape[1]):
            if scores[row, action] > -np.inf:
                probabilities[row, action] = np.exp(logits[row, action])
                valid_count, total = valid_count + 1, total + probabilities[row, action]
                greedy = action if scores[row, action] > scores[row, greedy] else greedy
        for action in range(scores.shape[1]):
            if scores[row, action] > -np.inf:
                advised = (epsilon - uniform_epsilon) * probabilities[row, action] / total
                probabilities[row, action] = advised + uniform_epsilon / valid_count
        probabilities[row, greedy] += 1 - epsilon
    return probabilities


@kernel
def sample_actions(probabilities: Floats, uniforms: Floats) -> Ints:
    """Invert each row's cumulative distribution at its value of `uniforms`, from [0, 1)."""
    actions = np.zeros(len(probabilities), np.int64)
    for row in range(len(probabilities)):
        remainder = uniforms[row] * probabilities[row].sum()
        for action in range(probabilities.shape[1]):
            if probabilities[row, action] > 0 and remainder >= 0:
                actions[row], remainder = action, remainder - probabilities[row, action]
    return actions
