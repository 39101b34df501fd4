"""Comparison with a Markov logic network that pracmln solved."""

import json
from pathlib import Path

import numpy as np

from coachable.induction.mln import Network
from coachable.rules.formulas import GroundingCounts
from coachable.rules.parser import parse_condition
from coachable.rules.schema import Schema

REFERENCE = json.loads(Path(__file__).with_name("pracmln.json").read_text())
BODIES, FORMULA_BINS, WEIGHTS = zip(*REFERENCE["formulas"], strict=True)
BIN_COUNT = max(FORMULA_BINS) + 1
NETWORK = Network(np.array(FORMULA_BINS), np.array(WEIGHTS), BIN_COUNT)
TYPES = {"Mate": ["k1", "k2", "k3"], "Foe": ["t0", "t1", "t2"]}


def count_groundings(evidence):
    """Return (states, formulas). `evidence` encodes each state's atoms as an octal number."""
    argument_types = REFERENCE["predicates"]
    features = [
        f"{predicate}({player})"
        for predicate, type_name in argument_types.items()
        for player in TYPES[type_name]
    ]
    states = [list(map(int, f"{int(octal, 8):0{len(features)}b}")) for octal in evidence.split()]
    bodies = [" AND ".join(f"{name}({argument_types[name]})" for name in body) for body in BODIES]
    schema = Schema(features, [], TYPES, low=0, high=1)
    return GroundingCounts(schema, list(map(parse_condition, bodies))).evaluate(states)[..., 0]


def compute_probability_error():
    counts = count_groundings(REFERENCE["case_evidence"])
    exclusive = NETWORK.probabilities(counts) - REFERENCE["exclusive"]
    independent = NETWORK.probabilities(counts, exclusive=False) - REFERENCE["independent"]
    return np.abs([exclusive, independent]).max()


def compute_weight_error():
    counts = count_groundings(REFERENCE["evidence"])
    observed = np.array(list(map(int, REFERENCE["bins"])))
    learned = Network.fit(
        counts, observed, NETWORK.formula_bins, BIN_COUNT, prior_stdev=REFERENCE["prior_stdev"]
    )
    return np.abs(learned.weights - NETWORK.weights).max()
