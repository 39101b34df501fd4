"""Rollouts of the source policy, with each episode labeled as a success or a failure."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.envs.masks import select_greedy_actions
from coachable.envs.transitions import TransitionBatch
from coachable.errors import CoachableError
from coachable.knowledge.inputs import Source, SourceEpisodes

_EPSILON = 0.2
"""For half of the rollouts, so that they show the outcomes of actions that the source avoids."""
_MIN_RANDOM_STEPS = 1000
_MIN_STANDARD_ERRORS = 2.0
_OUTLIER_QUANTILE = 0.01


class NeverSucceededError(CoachableError):
    """The source policy is no better than random, so no transfer method can use it."""


@dataclass(frozen=True)
class SourceRollouts:
    transitions: TransitionBatch
    q_values: Floats
    """(steps, actions)"""
    successes: Bools
    """(episodes,). If the task reports no success, whether the episode's return was high."""
    greedy_return: float
    random_return: float

    @classmethod
    def from_source(cls, source: Source, step_count: int) -> Self:
        """Collect the rollouts, or raise `NeverSucceededError`."""
        greedy = source.collect_episodes(step_count // 2)
        # At least the longest greedy episode, so that endless ones are truncated at one length.
        random_step_count = max(_MIN_RANDOM_STEPS, int(greedy.history.steps.max()))
        random = source.collect_episodes(random_step_count, epsilon=1.0)
        _require_better_than_random(source.label, greedy, random)
        noisy = source.collect_episodes(step_count // 2, epsilon=_EPSILON)
        episodes = noisy.transitions.episodes + len(greedy.history)
        batches = [greedy.transitions, replace(noisy.transitions, episodes=episodes)]
        return cls(
            TransitionBatch.concatenate(batches),
            np.concatenate([greedy.values, noisy.values]),
            _label_successes(greedy, noisy, random),
            float(greedy.history.returns.mean()),
            float(random.history.returns.mean()),
        )

    @cached_property
    def is_taken(self) -> Bools:
        """(steps, actions)"""
        return self._encode_one_hot(self.transitions.actions)

    @cached_property
    def is_greedy(self) -> Bools:
        """(steps, actions). It differs from `is_taken` on exploratory steps."""
        return self._encode_one_hot(select_greedy_actions(self.q_values, self.transitions.masks))

    @cached_property
    def advantages(self) -> Floats:
        """(steps, actions): Q minus the greedy action's Q; -inf for masked actions."""
        state_values = self.q_values[self.is_greedy][:, None]
        return np.where(self.transitions.masks, self.q_values - state_values, -np.inf)

    @cached_property
    def q_range(self) -> tuple[float, float]:
        """The minimum and maximum Q, excluding outliers."""
        quantiles = [_OUTLIER_QUANTILE, 1 - _OUTLIER_QUANTILE]
        low, high = np.quantile(self.q_values[self.transitions.masks], quantiles)
        return float(low), float(high)

    @cached_property
    def in_successful_episode(self) -> Bools:
        return self.successes[self.transitions.episodes]

    def compute_episode_regret(self, actions: Ints) -> float:
        """Return the regret of taking `actions` for a whole episode, as a fraction of `q_range`."""
        masks = self.transitions.masks[:, actions]
        step_regret = -self.advantages[:, actions][masks].sum() / max(int(masks.sum()), 1)
        q_span = float(np.ptp(self.q_range)) or 1.0
        return float(step_regret * len(self.transitions) / len(self.successes) / q_span)

    def compute_normalized_return(self, episodes: SourceEpisodes) -> float:
        """Return the mean return, scaled so that the random policy is 0 and the source is 1."""
        gain = episodes.history.returns.mean() - self.random_return
        return float(gain / (self.greedy_return - self.random_return))

    def _encode_one_hot(self, actions: Ints) -> Bools:
        return np.asarray(actions[:, None] == np.arange(self.q_values.shape[1]))


def _label_successes(
    greedy: SourceEpisodes, noisy: SourceEpisodes, random: SourceEpisodes
) -> Bools:
    successes = np.concatenate([greedy.history.successes, noisy.history.successes])
    if not np.isnan(successes).all():
        return np.asarray(successes == 1)
    returns = np.concatenate([greedy.history.returns, noisy.history.returns])
    return np.asarray((returns >= np.median(returns)) & (returns > random.history.returns.mean()))


def _require_better_than_random(label: str, greedy: SourceEpisodes, random: SourceEpisodes) -> None:
    returns, baseline = greedy.history.returns, random.history.returns
    reports_success = not np.isnan(greedy.history.successes).all()
    standard_error = np.sqrt(returns.var() / len(returns) + baseline.var() / len(baseline))
    if reports_success and not np.nansum(greedy.history.successes):
        reason = f"it succeeded in none of {len(returns):,} episodes"
    elif returns.mean() - baseline.mean() <= _MIN_STANDARD_ERRORS * standard_error:
        reason = (
            f"its mean return over {len(returns):,} episodes is {returns.mean():.3g}, and that of "
            f"a random policy is {baseline.mean():.3g}"
        )
    else:
        return
    raise NeverSucceededError(
        f"the run on {label} has never succeeded, or no more often than a random policy: {reason}. "
        "There is nothing to learn rules from, so train it for longer"
    )
