"""Selecting among transferred policies by their returns on the target, within a step budget."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from coachable.advice.returns import RunningMoments
from coachable.envs.transitions import Transition, TransitionBatch
from coachable.runs.evaluation import Policy, PolicyRollout
from coachable.runs.task import Task

NO_TRANSFER, ADVICE_METHOD = "none", "advice"
_LEAD_Z, _SIGNIFICANT_Z = 0.5, 1.0
_PROVEN_EFFECT_SIZE = 1.2


class Trials(NamedTuple):
    returns: dict[str, RunningMoments]
    """By method, in order of preference. The last is no transfer, which is random play."""
    max_episode_steps: int
    step_count: int

    def select_method(self, *, trusts_advice: bool) -> str:
        """A later method needs a lead, and any method but trusted advice must beat random play."""
        best, *others, _ = self.returns
        for method in others:
            best = method if self._compare(method, best) > _LEAD_Z else best
        if self._compare(best, NO_TRANSFER) > _SIGNIFICANT_Z:
            return best
        has_advice = trusts_advice and ADVICE_METHOD in self.returns
        is_harmless = has_advice and self._compare(ADVICE_METHOD, NO_TRANSFER) > -_SIGNIFICANT_Z
        return ADVICE_METHOD if is_harmless else NO_TRANSFER

    def is_proven(self, method: str) -> bool:
        sample, baseline = self.returns[method], self.returns[NO_TRANSFER]
        std = math.sqrt((sample.variance + baseline.variance) / 2)
        return sample.mean - baseline.mean > _PROVEN_EFFECT_SIZE * std

    def _compare(self, first: str, second: str) -> float:
        samples = self.returns[first], self.returns[second]
        if not (difference := samples[0].mean - samples[1].mean):
            return 0.0
        # The best policies would be judged by the worst one's noise, if all were pooled.
        squares = sum(sample.weight * sample.variance for sample in samples)
        variance = squares / max(sum(sample.weight - 1 for sample in samples), 1)
        error = math.sqrt(variance * sum(1 / sample.weight for sample in samples))
        return difference / error if error else math.copysign(math.inf, difference)


def run_trials(
    task: Task, policies: Mapping[str, Policy], random_play: TransitionBatch, steps: int, seed: int
) -> Trials:
    """Share `steps` among `policies`. They start from the same states as `random_play` did."""
    share = steps // len(policies)
    limit = min(share, len(random_play))
    batches = {name: collect_steps(task, x, share, seed, limit) for name, x in policies.items()}
    returns = {
        name: _measure_returns(batch, limit)
        for name, batch in (batches | {NO_TRANSFER: random_play}).items()
    }
    return Trials(returns, limit, sum(map(len, batches.values())))


def collect_steps(
    task: Task, policy: Policy, steps: int, seed: int, max_episode_steps: int | None = None
) -> TransitionBatch:
    """Return exactly `steps` steps, so the last episode may be unfinished."""
    transitions: list[Transition] = []
    with PolicyRollout.open(task, policy, seed) as rollout:
        while remaining := steps - len(transitions):
            transitions.extend(rollout.run_episode(min(remaining, max_episode_steps or steps)))
    return TransitionBatch.from_transitions(transitions)


def _measure_returns(batch: TransitionBatch, max_steps: int) -> RunningMoments:
    """Count each episode's first `max_steps`, unless the budget ended it sooner."""
    returns = RunningMoments()
    for rows in np.split(np.arange(len(batch)), np.flatnonzero(np.diff(batch.episodes)) + 1):
        if len(rows) >= max_steps or batch.terminated[rows[-1]] or batch.truncated[rows[-1]]:
            returns.add(float(batch.rewards[rows[:max_steps]].sum()))
    return returns
