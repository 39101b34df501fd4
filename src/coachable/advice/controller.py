"""The advice controller: which policy plays each round, and how often advice is overridden.

A round is a few whole episodes of one policy. Their measured returns are the only evidence.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from coachable.advice.checkpoints import Checkpoint, CheckpointSelector
from coachable.advice.episode import EpisodeMonitor
from coachable.advice.returns import ReturnNoise, ReturnSample, RunningMoments
from coachable.advice.reward_statistics import RewardStatistics
from coachable.advice.schedule import Role, select_role
from coachable.advice.status import PolicyStatus
from coachable.advice.tuning import EVIDENCE, OVERRIDE
from coachable.arrays import Floats
from coachable.envs.transitions import TransitionBatch

_PARTIAL_TIE_FRACTION = 0.5  # Advice that leaves more open is not to blame for a lack of progress.


@dataclass
class Round:
    role: Role = "explorer"
    step_count: int = 0
    returns: RunningMoments = field(default_factory=RunningMoments)
    finished_envs: list[int] = field(default_factory=list)  # Those with a result, by index.
    fallback: Role | None = None  # Plays the rest of an episode whose policy made no progress.


@dataclass
class AdviceController:
    has_checkpoints: bool  # If not, the explorer is the only alternative to the advice.
    optimism_steps: int  # About how many steps the learner needs to catch up with rough advice.
    initial_logit: float = 0.0  # Negative for proven advice, whose overrides begin slowly.
    has_advice: bool = False
    is_advice_beaten: bool = False
    is_advice_demonstrated: bool = False  # Whether a demonstrator earned `advice_returns`.
    is_batch_stale: bool = False  # Whether the next batch may have steps from before a reset.
    logit: float = 0.0  # Of the override rate.
    timeout_steps: float = OVERRIDE.timeout_steps
    tie_fraction: float = 0.0  # Of the steps, in which the advice prefers several actions.
    max_episode_steps: int = 0
    next_retry_step: int = 0  # For advice that timed out before any reward.
    informative_round_count: int = 0  # Of the explorer, since the first reward signal.
    round_count: int = 0
    advice_round_count: int = 0
    explorer_round_count: int = 0
    round: Round = field(default_factory=Round)
    episodes: list[EpisodeMonitor] = field(default_factory=list)  # One for each environment.
    rewards: RewardStatistics = field(default_factory=RewardStatistics)
    advice_returns: ReturnSample = field(default_factory=ReturnSample)
    explorer_returns: ReturnSample = field(default_factory=ReturnSample)
    noise: ReturnNoise = field(default_factory=ReturnNoise)
    checkpoints: CheckpointSelector = field(default_factory=CheckpointSelector)

    @property
    def role(self) -> Role:
        """The policy that takes the next training step."""
        return self.round.fallback or self.round.role

    @property
    def override_rate(self) -> float:
        """The fraction of its disagreements with the advice that the explorer decides."""
        return 1.0 if self.logit >= OVERRIDE.max_logit else 1 / (1 + math.exp(-self.logit))

    @property
    def exploration_factor(self) -> float:
        """Of the optimism and of the explorer's rounds. With proven advice it grows from 0 to 1."""
        step_count, is_proven = self.rewards.step_count, self.initial_logit < 0
        return step_count / (step_count + OVERRIDE.proven_advice_steps) if is_proven else 1.0

    @property
    def is_advice_in_use(self) -> bool:
        """Whether the advice is the policy to deploy."""
        return self.has_advice and not self.is_advice_beaten

    @property
    def status(self) -> PolicyStatus:
        returns = self.advice_returns.summarize(), self.agent_returns.summarize()
        return PolicyStatus("advice" if self.is_advice_in_use else "agent", *returns)

    @property
    def remaining_round_steps(self) -> float:
        """Once this is 0, the round ends with its episode."""
        min_steps, max_steps = EVIDENCE.round_steps
        steps = min(EVIDENCE.round_episodes * self.max_episode_steps or max_steps, max_steps)
        length = max(steps, min_steps, EVIDENCE.round_fraction * self.rewards.step_count)
        return max(length - self.round.step_count, 0)

    @property
    def is_near_bound(self) -> bool:
        """Whether the policy in use earns the largest reward seen at every step, to the end.

        Exploration can then only lose, if some policy terminates early or may do so.
        """
        rewards = self.rewards
        is_risky = rewards.has_terminated or self.is_advice_in_use
        return is_risky and self.best_returns.raw_mean >= self.near_bound_return > 0

    def compute_override_rates(self, advantages: Floats) -> Floats:
        """Return a rate for each state, from the z-score of the learner's action over the advice.

        Estimates count for less as the measured cost of overrides grows.
        """
        logits = self.logit + (self.logit + OVERRIDE.max_logit) * advantages.clip(-1, 1)
        return np.asarray(1 / (1 + np.exp(-logits)))

    def reset_evidence(self, *, has_advice: bool) -> None:
        """Start over, after a change to the advice or to past rewards. The incumbent stays."""
        incumbent = self.checkpoints.incumbent
        is_agent_tested = self.is_advice_beaten or bool(self.agent_returns)
        fresh = AdviceController(
            self.has_checkpoints,
            self.optimism_steps,
            self.initial_logit,
            has_advice,
            logit=self.initial_logit,
            is_advice_beaten=is_agent_tested and not self.is_advice_in_use,
            is_batch_stale=self.rewards.step_count > 0,
            max_episode_steps=self.max_episode_steps,
            round=Round("advice" if has_advice else "explorer"),
            episodes=self.episodes,
            rewards=self.rewards,
            checkpoints=CheckpointSelector(incumbent and Checkpoint(incumbent.step)),
        )
        vars(self).update(vars(fresh))
        self._discard_active_episodes()

    def end_demonstration(self) -> None:
        """Discard the demonstrator's returns, since its clone may earn less."""
        self.advice_returns, self.is_advice_demonstrated = ReturnSample(), False

    def update(
        self,
        batch: TransitionBatch,
        tie_count: int = 0,
        start_scores: Mapping[int, float] | None = None,
        env_count: int | None = None,
    ) -> Round | None:
        """Account for steps that `role` took. Return the round, if they end it.

        Args:
            tie_count: The number of steps in which the advice prefers several actions.
            start_scores: By episode index, the z-score of the initial state's value.
            env_count: For a batch whose episode indices hold only within it.
                Each environment has the same number of steps, in order of environment.
        """
        self.rewards.update(batch)
        self.round.step_count += len(batch)
        self.tie_fraction += (tie_count - len(batch) * self.tie_fraction) / self.rewards.step_count
        if env_count and len(self.episodes) != env_count:
            self.episodes = [EpisodeMonitor() for _ in range(env_count)]
        is_mixed = self.is_batch_stale or self.round.fallback is not None
        has_result = self.is_batch_stale = False
        boundaries = [0, *(np.flatnonzero(~batch.continues) + 1).tolist()]
        indices = batch.episodes[boundaries[:-1]].tolist()
        for index, (start, stop) in zip(indices, itertools.pairwise(boundaries), strict=True):
            if env_count:
                env_index = start * env_count // len(batch)
            else:
                env_index = self._assign_monitor(index, indices, (start_scores or {}).get(index, 0))
            self.episodes[env_index].is_measurable &= not (is_mixed or self.is_batch_stale)
            has_result |= self._add_steps(env_index, batch, slice(start, stop))
        if not env_count:
            self.episodes = [episode for episode in self.episodes if episode.index in indices]
        # The first episodes to end are the shortest, so the round waits for every environment.
        if (
            not has_result
            or self.remaining_round_steps
            or len(self.round.finished_envs) < len(self.episodes)
        ):
            return None
        finished = self.round
        self._evaluate_round()
        self.round = Round(select_role(self))
        if self.round.role != finished.role:
            self._discard_active_episodes()
        return finished

    @property
    def _segment_steps(self) -> int:
        return max(EVIDENCE.min_segment_steps, 2 * self.max_episode_steps)

    @property
    def near_bound_return(self) -> float:
        """It is 0 until an episode has run its full length."""
        is_known = self.rewards.has_truncated or not self.max_episode_steps
        bound = self.rewards.maximum * (self.max_episode_steps or self._segment_steps)
        return (1 - EVIDENCE.tolerance) * bound * is_known

    @property
    def agent_returns(self) -> ReturnSample:
        return self.checkpoints.incumbent_returns if self.has_checkpoints else self.explorer_returns

    @property
    def best_returns(self) -> ReturnSample:
        return self.advice_returns if self.is_advice_in_use else self.agent_returns

    def _assign_monitor(self, index: int, batch_indices: list[int], start_score: float) -> int:
        """Return the position of an episode's monitor. A new one replaces one that has ended."""
        if index in (known := [episode.index for episode in self.episodes]):
            return known.index(index)
        is_free = [x.index not in batch_indices or not x.is_active for x in self.episodes]
        position = [*is_free, True].index(True)
        self.episodes[position : position + 1] = [EpisodeMonitor(index, start_score)]
        return position

    def _discard_active_episodes(self) -> None:
        for episode in self.episodes:
            episode.is_measurable &= not episode.step_count

    def _add_steps(self, env_index: int, batch: TransitionBatch, rows: slice) -> bool:
        """Add consecutive steps of one episode. Return whether the round may end after them."""
        episode, rewards = self.episodes[env_index], batch.rewards[rows]
        episode.step_count += len(rewards)
        episode.total_reward += float(rewards.sum())
        episode.is_demonstrated |= bool(batch.demonstrated[rows].any())
        is_done = bool(batch.terminated[rows.stop - 1] or batch.truncated[rows.stop - 1])
        if not is_done and episode.step_count < self._segment_steps:
            episode.add_states(batch.states[rows])
            self._check_progress(episode, float(rewards[-OVERRIDE.timeout_steps :].mean()))
            return False
        self.episodes[env_index] = EpisodeMonitor(episode.index, is_continuation=not is_done)
        if is_done and episode.is_continuation:
            # Segments cannot be compared with the whole episodes that are measured from now on.
            self.max_episode_steps = self._segment_steps + episode.step_count
            self.reset_evidence(has_advice=self.has_advice)
            return False
        has_result = episode.is_measurable or self.round.fallback is not None
        if has_result and env_index not in self.round.finished_envs:
            self.round.finished_envs.append(env_index)
        # A segment ends with a batch, so its length varies.
        scale = 1 if is_done else self._segment_steps / episode.step_count
        self._record_return(episode, scale * episode.total_reward)
        self.max_episode_steps = max(self.max_episode_steps, is_done * episode.step_count)
        self.round.fallback = None
        return has_result

    def _check_progress(self, episode: EpisodeMonitor, recent_reward: float) -> None:
        """Hand the rest of the episode to another policy, if this one has failed in it."""
        rewards, role = self.rewards, self.role
        if not rewards.is_goal_directed or recent_reward > rewards.resolution:
            return
        if not (episode.is_looping or self._has_timed_out(episode)):
            return
        if role == "advice" and not episode.is_looping:
            # It may only be slow, so without a return to compare it with, it is retried later.
            episode.is_measurable &= not rewards.lacks_reward_signal
            self.timeout_steps *= 2
        is_endless = episode.is_looping and not rewards.has_truncated
        time_limit = self._segment_steps if is_endless else self.max_episode_steps
        remaining_steps = max(time_limit - episode.step_count, 0)
        self._record_return(episode, episode.total_reward + remaining_steps * recent_reward)
        self._discard_active_episodes()
        episode.state_hashes = []
        has_succeeded = self.advice_returns.mean > rewards.resolution
        if role == "advice" and not has_succeeded and self.tie_fraction < _PARTIAL_TIE_FRACTION:
            self.logit = OVERRIDE.max_logit
        can_advise = role != "advice" and self.is_advice_in_use and has_succeeded
        self.round.fallback = "advice" if can_advise else "explorer"

    def _has_timed_out(self, episode: EpisodeMonitor) -> bool:
        """Whether a challenger has lost for certain, or unmeasured advice has stalled."""
        if self.role == "challenger":
            samples = filter(None, [self.best_returns, self.explorer_returns])
            reference = max(sample.raw_mean for sample in samples)
            return self.rewards.maximum <= 0 and episode.total_reward < 2 * reference < 0
        incumbent = self.checkpoints.incumbent
        min_steps = 1.5 * incumbent.mean_episode_steps if incumbent else 0
        is_unmeasured = self.role == "advice" and not self.advice_returns
        is_long = episode.step_count > min_steps
        return is_unmeasured and is_long and episode.has_stalled(self.timeout_steps)

    def _record_return(self, episode: EpisodeMonitor, raw_return: float) -> None:
        if not episode.is_measurable:
            return
        role = "advice" if episode.is_demonstrated else self.round.role
        adjusted_return = self.noise.adjust_return(
            raw_return, episode.start_score, role == "advice"
        )
        if role == "advice":
            if episode.is_demonstrated != self.is_advice_demonstrated:
                self.advice_returns = ReturnSample()  # A clone may earn less than its demonstrator.
            self.is_advice_demonstrated = episode.is_demonstrated
            self.advice_returns.add_episode(raw_return, adjusted_return)
        elif role == "explorer":
            self.round.returns.add(adjusted_return)
            self.explorer_returns.add_episode(raw_return, adjusted_return)
        else:
            getattr(self.checkpoints, role).returns.add_episode(raw_return, adjusted_return)
            self.checkpoints.pooled_returns.add(adjusted_return)

    def _evaluate_round(self) -> None:
        role, checkpoints, step_count = self.round.role, self.checkpoints, self.rewards.step_count
        self.round_count += 1
        self.advice_round_count += role == "advice"
        self.explorer_round_count += role == "explorer"
        self.noise.decay()
        if role == "advice":
            if self.round_count == 1:
                self._set_first_override_rate()
            self.next_retry_step = 4 * max(step_count, EVIDENCE.min_segment_steps)
        elif role == "explorer":
            self.explorer_returns.decay(EVIDENCE.fast_decay)
            self.informative_round_count += not self.rewards.lacks_reward_signal
            self._update_override_rate()
        else:
            getattr(checkpoints, role).played_steps += self.round.step_count
            checkpoints.pooled_returns.decay(EVIDENCE.slow_decay)
        is_promoted = False
        if role == "incumbent":
            checkpoints.needs_remeasurement = False
            checkpoints.incumbent_returns.decay(EVIDENCE.fast_decay)
        elif role == "challenger":
            is_promoted = checkpoints.update_trial(step_count, self.advice_returns, self.noise)
        self._compare_with_advice()
        if is_promoted and self.is_advice_in_use:
            # The incumbent's values break the advice's ties, so that policy has changed too.
            self.advice_returns.decay(max(1 - self.tie_fraction, EVIDENCE.tolerance))

    def _set_first_override_rate(self) -> None:
        rewards, advice = self.rewards, self.advice_returns
        is_short = self.round.step_count < max(EVIDENCE.round_steps)
        if rewards.is_survival_task and rewards.has_terminated:
            self.logit = 2 * OVERRIDE.max_logit  # The advice is known to be suboptimal.
        elif is_short and self.has_checkpoints and advice.mean > advice.variance**0.5 / 2:
            # In so few steps, one override can lose an episode that the advice often wins.
            self.logit = min(self.logit, -OVERRIDE.max_logit / 2)

    def _update_override_rate(self) -> None:
        """An integral controller: the rate rises until overrides have a measurable cost."""
        explorer, advice = self.round.returns, self.advice_returns
        age = self.rewards.step_count / self.optimism_steps
        optimism, z = OVERRIDE.optimism / (1 + age), self.noise.compare(explorer, advice)
        # A mix of two poor policies can be a little worse than either, which must not stop it.
        if z < 0 and (tolerance := OVERRIDE.early_tolerance * abs(advice.mean) / (1 + age**4)):
            z = max(z, (explorer.mean - advice.mean) / tolerance)
        optimism *= self.exploration_factor
        if self.rewards.lacks_reward_signal:
            elapsed = self.round.step_count / self.optimism_steps
            optimism = max(optimism, OVERRIDE.no_signal_optimism * elapsed)
            optimism *= max(1 - self.tie_fraction, _PARTIAL_TIE_FRACTION**2)
        limit = OVERRIDE.max_logit
        logit = self.logit + OVERRIDE.gain * (optimism + min(max(z, -2 * limit), limit))
        # The margin above the limit absorbs noise, once the explorer is ahead.
        self.logit = min(max(logit, -limit), 2 * limit)

    def _compare_with_advice(self) -> None:
        """The advice is beaten on significant evidence, and stays so while the agent is ahead."""
        agent, advice = self.agent_returns, self.advice_returns
        if agent and advice:
            z = self.noise.compare(agent, advice)
            pooled_z = self.noise.compare(self.checkpoints.pooled_returns, advice)
            is_significant = max(z, pooled_z) > EVIDENCE.significant_z
            self.is_advice_beaten = z > 0 and (self.is_advice_beaten or is_significant)
