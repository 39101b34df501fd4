"""A deep learner's advice: its sources, the action prior that they define, and its controller."""

import math
from collections import deque
from dataclasses import asdict

import numpy as np
from pydantic import TypeAdapter

from coachable.advice import effects
from coachable.advice.controller import AdviceController
from coachable.advice.sources import AdviceSources, Votes
from coachable.arrays import Bools, Floats
from coachable.deep.critic import LinearCritic
from coachable.deep.natural_gradient import PolicyGradientBatch
from coachable.deep.prior import ActionPrior
from coachable.envs.transitions import TransitionBatch
from coachable.storage.archive import Snapshot
from coachable.storage.validation import validate_structure

_MAX_WINDOW_STEPS, _MAX_WINDOW_VALUES = 12_000, 16_000_000  # Limits on the prior's training data.
_UPDATE_FRACTION = 0.15  # The prior is updated once this fraction of the window is new.
_GAE_LAMBDA = 0.7
_OPTIMISM_STEPS = 3_000
_INITIAL_LOGIT = 2.0  # The override rate starts high, since the prior already favors the advice.
MIN_ODDS_FACTOR = 1e-12


class AdviceState:
    """Is falsy while it has no advice source."""

    def __init__(self, sources: AdviceSources, gamma: float) -> None:
        self.sources, self._gamma = sources, gamma
        self._shape = len(sources.schema.features), len(sources.schema.actions)
        self.controller = AdviceController(
            has_checkpoints=False, optimism_steps=_OPTIMISM_STEPS, initial_logit=_INITIAL_LOGIT
        )
        self.controller.reset_evidence(has_advice=bool(sources.keys))
        self.target_update_count = 0.0  # DQN's, since the latest new source.
        self.prior, self._pending_steps = ActionPrior(sources.keys, *self._shape), 0
        self.critic: LinearCritic | None = None
        self._window: deque[tuple[TransitionBatch, Floats, int]] = deque()  # Arguments of `update`.
        self._window_votes: deque[Votes] = deque()

    def __bool__(self) -> bool:
        return bool(self.prior.keys)

    @property
    def trust(self) -> dict[str, float]:
        return dict(zip(self.prior.keys, self.prior.trust.tolist(), strict=True))

    @property
    def override_rate(self) -> float:
        """The controller's rate for the next training step."""
        return 0.0 if self.controller.role == "advice" else self.controller.override_rate

    @property
    def is_prior_enabled(self) -> bool:
        """Advice that yields no reward must not bias exploration for ever."""
        rewards = self.controller.rewards
        is_overdue = rewards.lacks_reward_signal and rewards.step_count >= _OPTIMISM_STEPS
        return not is_overdue or self.override_rate < 1

    def sync_sources(self) -> None:
        """Rebuild the prior after `sources` changed, keeping the weights of unchanged keys."""
        previous, self.prior = self.prior.snapshot(), ActionPrior(self.sources.keys, *self._shape)
        self._restore_prior(previous)

    def compute_logits(self, states: Floats, masks: Bools | None) -> Floats:
        """Return the advice as (states, actions) logits, with a maximum of 0 in each row."""
        if not self:
            return np.zeros((len(states), len(self.sources.schema.actions)))
        return self.prior.compute_logits(states, self.sources.compute_votes(states, masks))

    def compute_policy_logits(
        self, states: Floats, masks: Bools | None, *, is_training: bool
    ) -> Floats:
        """Return `compute_logits`, with the odds of an override scaled as the controller sets."""
        logits = self.compute_logits(states, masks)
        rate = self.override_rate if is_training else float(not self.controller.is_advice_in_use)
        if not self or rate == 1:
            return logits
        ranks = self.sources.compute_ranks(states, masks)
        return logits + math.log(max(rate, MIN_ODDS_FACTOR)) * ranks

    def estimate_rule_effects(self) -> dict[str, effects.RuleEffect]:
        if not (self.critic and self._window):
            return {}
        steps = TransitionBatch.concatenate([batch for batch, _, _ in self._window])
        advantages = self.critic.compute_advantages(steps, self._gamma, _GAE_LAMBDA)
        columns = steps.states, steps.masks, steps.actions, np.zeros(steps.masks.shape), advantages
        return effects.estimate_rule_effects(self.sources, effects.ScoredSteps(*columns))

    def update(
        self, steps: TransitionBatch, probabilities: Floats, env_count: int | None = None
    ) -> None:
        """Account for `steps`, whose actions were sampled from (steps, actions) `probabilities`."""
        rewards = self.controller.rewards
        self.controller.update(steps, env_count=env_count)
        if not self:
            return
        self._window.append((steps, probabilities, env_count or 1))
        self._pending_steps += len(steps)
        self._trim_window()
        # After the first reward signal, the advice stays enabled or disabled as it was then.
        if rewards.lacks_reward_signal:
            self.prior.reset_weights(enabled=self.is_prior_enabled)
        elif rewards.has_terminated or not rewards.is_survival_task:
            self.prior.increase_ages(int(np.count_nonzero(~steps.demonstrated)))
            if self._pending_steps >= _UPDATE_FRACTION * self._window_size:
                self._update_prior()

    def snapshot(self, *, training_state: bool) -> Snapshot:
        window = self._window if training_state else ()
        return {
            "prior": self.prior.snapshot(),
            "controller": asdict(self.controller),
            "target_update_count": self.target_update_count,
            "pending_steps": self._pending_steps,
            "critic": self.critic._asdict() if self.critic and training_state else None,
            "window": [(steps.snapshot(), *rest) for steps, *rest in window],
        }

    def restore(self, snapshot: Snapshot) -> None:
        self.controller = TypeAdapter(AdviceController).validate_python(snapshot["controller"])
        self.target_update_count = snapshot["target_update_count"]
        self._pending_steps = snapshot["pending_steps"]
        if (critic := snapshot["critic"]) is not None:
            validate_structure(critic, LinearCritic.zeros(self._shape[0])._asdict(), "critic")
            self.critic = LinearCritic(**critic)
        empty = TransitionBatch.empty(self.sources.schema)
        template = empty.snapshot() | {"probabilities": empty.demonstration_values, "env_count": 1}
        self._window.clear()
        for steps, probabilities, env_count in snapshot["window"]:
            stored = steps | {"probabilities": probabilities, "env_count": env_count}
            validate_structure(stored, template, "window")
            self._window.append((TransitionBatch(**steps), probabilities, env_count))
        self._restore_prior(snapshot["prior"])

    def _restore_prior(self, snapshot: Snapshot) -> None:
        """Restore the prior. A source that `snapshot` lacks resets the evidence."""
        self.prior.restore(snapshot)
        self._window_votes.clear()
        if not set(self.prior.keys) <= set(snapshot["keys"]):
            self.target_update_count = 0.0
        if set(self.prior.keys) != set(snapshot["keys"]):
            self.controller.reset_evidence(has_advice=bool(self))

    @property
    def _window_size(self) -> int:
        return sum(len(steps) for steps, _, _ in self._window)

    def _trim_window(self) -> None:
        feature_count, action_count = self._shape
        values_per_step = feature_count + len(self.prior.keys) * action_count
        capacity = min(_MAX_WINDOW_STEPS, _MAX_WINDOW_VALUES // values_per_step)
        while self._window_size - len(self._window[0][0]) >= capacity:
            self._window.popleft()
            if self._window_votes:
                self._window_votes.popleft()

    def _update_prior(self) -> None:
        # A source may be a slow function or a model, so each step's votes are computed once.
        for batch, _, _ in list(self._window)[len(self._window_votes) :]:
            self._window_votes.append(self.sources.compute_votes(batch.states, batch.masks))
        batches, probabilities, _ = zip(*self._window, strict=True)
        # Sorting by environment lets returns span batches.
        envs = [np.arange(len(batch)) * count // len(batch) for batch, _, count in self._window]
        order = np.concatenate(envs).argsort(kind="stable")
        steps = TransitionBatch.concatenate(batches)[order]
        is_new, self._pending_steps = order >= len(order) - self._pending_steps, 0

        self.critic = LinearCritic.fit(steps, self.sources.schema.categorical, self._gamma)
        advantages = self.critic.compute_advantages(steps, self._gamma, _GAE_LAMBDA)
        if std := advantages.std():
            votes = np.concatenate(self._window_votes)[order]
            one_hot_actions = steps.actions[:, None] == np.arange(votes.shape[2])
            logit_gradients = one_hot_actions - np.concatenate(probabilities)[order]
            data = PolicyGradientBatch(
                logit_gradients, (advantages - advantages.mean()) / std, is_new
            )
            self.prior.update(steps.states, votes, data)
