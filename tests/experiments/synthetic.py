"""Synthetic runs with known properties."""

import numpy as np

from coachable.experiments.analysis import ConditionScores
from coachable.experiments.scores import Scores


def build_scores(returns, lengths=1, successes=np.nan, total_steps=None):
    returns = np.asarray(returns, dtype=np.float64)
    lengths = np.broadcast_to(lengths, returns.shape).astype(np.int64)
    successes = np.broadcast_to(successes, returns.shape).astype(np.float64)
    return Scores(lengths, returns, successes, np.zeros(1), 1, total_steps or int(lengths.sum()))


def sample_run(rng, episode_count=20, rate=1.0, asymptote=1.0):
    """Return a saturating learning curve whose rate is log-normal across seeds."""
    time = np.arange(episode_count) / episode_count * 4 * rate * rng.lognormal(0, 0.3)
    curve = asymptote * rng.normal(1, 0.05) * (1 - np.exp(-time))
    return build_scores(curve + rng.normal(0, 0.05, episode_count))


def sample_condition(rng, run_count=5, **options):
    return ConditionScores([sample_run(rng, **options) for _ in range(run_count)])
