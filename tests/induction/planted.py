"""Random 4-on-3 KeepAway states, labeled by a planted rule."""

import numpy as np

from coachable.induction.problem import list_bindings
from coachable.rules.formulas import Conditions
from coachable.rules.parser import parse_condition
from coachable.rules.schema import Schema

TEAMMATES, OPPONENTS = ["k1", "k2", "k3"], ["t0", "t1", "t2"]
PLAYERS = ["k0", *TEAMMATES, *OPPONENTS]
SCHEMA = Schema(
    [f"dist(k0, {player})" for player in PLAYERS[1:]]
    + [f"{predicate}({player})" for predicate in ("min_dist", "min_angle") for player in TEAMMATES]
    + [f"dist_center({player})" for player in PLAYERS],
    [f"pass({player})" for player in TEAMMATES],
    {"Teammate": TEAMMATES, "Opponent": OPPONENTS},
)
ACTION = "pass(Teammate)"

RULES = {
    "four literals, off any grid": "dist(k0, Teammate) < 20.137 AND min_angle(Teammate) > 11.519"
    " AND min_dist(Teammate) > 4.273 AND dist(k0, Opponent) < 12.941",
    "shared variable": "min_dist(Teammate) > 5.3"
    " AND dist(k0, Opponent) < 14.2 AND dist_center(Opponent) > 11.6",
    "two disjuncts": "(dist(k0, Teammate) < 12.4 AND min_dist(Teammate) > 6.1)"
    " OR (min_angle(Teammate) > 33.3 AND dist_center(k0) < 10.7)",
    "no opponent near": "NOT dist(k0, Opponent) < 7.7 AND 9.2 < dist(k0, Teammate) < 22.9",
}


def sample_states(state_count, rng):
    positions = rng.uniform(-15, 15, (state_count, len(PLAYERS), 2)) @ [1, 1j]
    holder, teammates, opponents = np.split(positions, [1, 1 + len(TEAMMATES)], axis=1)
    teammates, opponents = (teammates - holder)[:, :, None], (opponents - holder)[:, None, :]
    distances = np.abs(teammates - opponents).min(axis=2)
    angles = np.abs(np.angle(teammates / opponents, deg=True)).min(axis=2)
    return np.hstack([np.abs(positions[:, 1:] - holder), distances, angles, np.abs(positions)])


def evaluate_condition(condition, states):
    conditions = Conditions(SCHEMA, [parse_condition(condition)], list_bindings(SCHEMA, ACTION))
    return conditions.evaluate(states)[:, 0]


def sample_dataset(condition, state_count, seed, noise=0.1):
    """Return states and their labels, each flipped with probability `noise`."""
    rng = np.random.default_rng(seed)
    states = sample_states(state_count, rng)
    flipped = rng.random((state_count, len(TEAMMATES))) < noise
    return states, evaluate_condition(condition, states) ^ flipped


def compute_f1(predictions, labels):
    return 2 * (predictions & labels).sum() / (predictions.sum() + labels.sum())
