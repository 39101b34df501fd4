"""Reinforcement learning that takes advice and transfers what it has learned."""

# Lazy, so that `--help` does not wait for numba.
from coachable.version import __version__ as __version__
lazy from coachable import soccer
lazy from coachable.errors import CoachableError
lazy from coachable.experiments.api import compare, experiment
lazy from coachable.exports.api import export
lazy from coachable.induction.rule import learn_rule
lazy from coachable.learning.svr.fit import fit_svr
lazy from coachable.learning.svr.tiles import TileCoder
lazy from coachable.refinement.api import refine
lazy from coachable.rules.parser import parse_advice
lazy from coachable.rules.schema import Schema
lazy from coachable.runs.agent import Agent
lazy from coachable.runs.explanation import explain
lazy from coachable.runs.transfer.api import transfer

__all__ = [
    "Agent",
    "CoachableError",
    "Schema",
    "TileCoder",
    "compare",
    "experiment",
    "explain",
    "export",
    "fit_svr",
    "learn_rule",
    "parse_advice",
    "refine",
    "soccer",
    "transfer",
]
