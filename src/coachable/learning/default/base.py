"""What the default learner does for any action space: replay, checkpoints and arbitration."""

from abc import ABC, abstractmethod
from dataclasses import asdict

import numpy as np
from pydantic import TypeAdapter

from coachable.advice.controller import AdviceController
from coachable.advice.effects import RuleEffect
from coachable.advice.schedule import Role
from coachable.advice.sources import AdviceSources
from coachable.advice.status import PolicyStatus
from coachable.advice.tuning import OVERRIDE
from coachable.advice.vector_sources import VectorSources
from coachable.arrays import Floats
from coachable.envs.transitions import Transition, TransitionBatch
from coachable.learning.default.policies import Freezable, GreedyPolicy, PolicyStore
from coachable.learning.default.q_model import Model
from coachable.learning.default.settings import DefaultSettings
from coachable.learning.default.tuning import REPLAY
from coachable.learning.protocols import BatchSize
from coachable.learning.replay_buffer import ReplayBuffer, ReplaySample
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot

_OPTIMISM_STEPS = 1_000
_START_STATE_COUNT = 32
_EFFECT_STEPS = 10_000
_MAX_PRETRAINING_STEPS = 30_000  # A longer log is stored whole, but replayed no more than this one.


class ControlledLearner[Q: Freezable](ABC):
    """Fits a model to the replay buffer. The advice controller decides which policy plays."""

    sources: AdviceSources | VectorSources

    def __init__(self, schema: Schema, settings: DefaultSettings, rng: np.random.Generator) -> None:
        self.schema, self._settings, self._rng = schema, settings, rng
        self._buffer = ReplayBuffer(schema, settings.memory)
        self._controller = AdviceController(has_checkpoints=True, optimism_steps=_OPTIMISM_STEPS)
        self._rewards = self._controller.rewards
        self._model, self._policies = self._create_model(), PolicyStore[Q]()
        self._start_states = np.zeros((0, len(schema.features)))
        self.reset_evidence()

    def advise(self, guide: Guide) -> None:
        previous_keys = {rule.key for rule in self.sources.guide.rules}
        self.sources.set_guide(guide)
        if {rule.key for rule in guide.rules} != previous_keys:
            self._buffer.restrict_masks(guide.hard_constraints)
            self.reset_evidence()

    def start_cautiously(self) -> None:
        self._controller.initial_logit = -OVERRIDE.max_logit
        self.reset_evidence()

    def trust(self) -> dict[str, float]:
        trust = {key: effect.trust for key, effect in self.estimate_rule_effects().items()}
        return dict.fromkeys(self.sources.keys, 1.0) | trust

    def estimate_rule_effects(self) -> dict[str, RuleEffect]:
        if not (len(self._buffer) and self.sources.keys):
            return {}
        return self._estimate_effects(self._buffer.get_latest(_EFFECT_STEPS))

    def get_policy_status(self) -> PolicyStatus:
        return self._controller.status

    def get_losses(self) -> dict[str, float]:
        return {"td_error": self._model.td_error} if len(self._buffer) else {}

    def get_batch_size(self) -> BatchSize:
        min_steps, max_steps = REPLAY.batch_steps
        steps = min(max(self._buffer.total_steps // 100, min_steps), max_steps)
        # The policy may change after this episode, so the batch must end with it.
        is_last = self._controller.remaining_round_steps < steps or self._controller.round.fallback
        return BatchSize(steps, episodes=1 if is_last else None)

    @property
    def deployed_policy(self) -> GreedyPolicy[Q]:
        return self._get_policy("advice" if self._controller.is_advice_in_use else "incumbent")

    def observe(self, step: Transition) -> None:
        self._model.observe(step)

    def update(self, batch: TransitionBatch) -> None:
        controller, start_scores = self._controller, self._score_start_states(batch)
        self._store(batch)
        tie_count = (
            self._count_ties(self._buffer.get_latest(len(batch))) if self.sources.keys else 0
        )
        finished = controller.update(batch, tie_count, start_scores)
        if finished and finished.role == "explorer":
            self._model.record_round(finished, controller.noise)
        if controller.role == "explorer" or not controller.is_near_bound:
            self._fit(batch)
        self._sync_policies()

    def pretrain(self, batch: TransitionBatch) -> None:
        self._rewards.update(batch := batch[-self._buffer.capacity :])
        self._buffer.add(batch)
        # The learner starts with as much data as the advice had, so it need not begin behind it.
        self._controller.logit += OVERRIDE.max_logit
        step_count = REPLAY.batch_steps[1]
        for start in range(0, min(len(batch), _MAX_PRETRAINING_STEPS), step_count):
            self._fit(batch[start : start + step_count])

    def revise_reward(self, age: int, reward: float) -> None:
        buffer, rewards = self._buffer, self._rewards
        if age <= len(buffer):
            buffer.rewards[(buffer.total_steps - age) % buffer.capacity] = reward
        stored = buffer.rewards[: len(buffer)]
        rewards.minimum, rewards.maximum = float(stored.min()), float(stored.max())
        if self._needs_new_model():
            self._model = self._create_model()
        self._controller.checkpoints.incumbent, self._controller.is_advice_beaten = None, False
        self.reset_evidence()

    def accepts_demonstration(self) -> bool:
        return False

    def reset_evidence(self) -> None:
        self._controller.reset_evidence(has_advice=bool(self.sources.keys))
        self._sync_policies()

    def snapshot(self, *, training_state: bool = True) -> Snapshot:
        return {
            "model": self._model.snapshot(training_state=training_state),
            "replay_buffer": self._buffer.snapshot() if training_state else None,
            "controller": asdict(self._controller),
            "policies": self._policies.snapshot(),
            "start_states": self._start_states.tolist() if training_state else [],
        }

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot["replay_buffer"] is not None:
            self._buffer.restore(snapshot["replay_buffer"])
        self._model.restore(snapshot["model"])
        self._controller = TypeAdapter(AdviceController).validate_python(snapshot["controller"])
        # In place, because the model shares this object.
        vars(self._rewards).update(vars(self._controller.rewards))
        self._controller.rewards = self._rewards
        steps = self._controller.checkpoints.steps
        self._policies.restore(steps, snapshot["policies"], self._model.q)
        start_states = np.array(snapshot["start_states"], np.float64)
        self._start_states = start_states.reshape(-1, len(self.schema.features))

    @abstractmethod
    def _create_model(self) -> Model[Q]: ...

    @abstractmethod
    def _fit(self, batch: TransitionBatch) -> None:
        """Refit the model, after `batch` was stored."""

    @abstractmethod
    def _get_advice_weight(self) -> float:
        """Return that of the explorer's policy."""

    @abstractmethod
    def _count_ties(self, sample: ReplaySample) -> int:
        """Return the number of steps whose action the advice leaves open."""

    @abstractmethod
    def _compute_state_values(self, states: Floats) -> Floats:
        """Ignore the advice, so that a slow function is not called again for these states."""

    @abstractmethod
    def _estimate_effects(self, sample: ReplaySample) -> dict[str, RuleEffect]: ...

    def _store(self, batch: TransitionBatch) -> None:
        self._buffer.add(batch)

    def _needs_new_model(self) -> bool:
        """Whether to start over after a revised reward. Without a signal, it alone was learned."""
        return self._rewards.lacks_reward_signal

    def _sync_policies(self) -> None:
        current = GreedyPolicy(self._model.q, self._get_advice_weight())
        self._policies.sync(self._controller.checkpoints.steps, current)

    def _get_policy(self, role: Role) -> GreedyPolicy[Q]:
        checkpoints, policy = self._controller.checkpoints, GreedyPolicy(self._model.q, 0.0)
        if checkpoint := checkpoints.challenger if role == "challenger" else checkpoints.incumbent:
            policy = self._policies.get_policy(checkpoint)
        return policy.follow_advice() if role == "advice" else policy

    def _score_start_states(self, batch: TransitionBatch) -> dict[int, float]:
        """Return the z-score of each new episode's initial value, before it is learned from."""
        is_known = np.isin(batch.episodes, [episode.index for episode in self._controller.episodes])
        rows = np.flatnonzero(np.diff(batch.episodes, prepend=-1) * ~is_known)
        if not len(rows):
            return {}
        states = np.vstack([self._start_states, batch.states[rows]])
        self._start_states = states[-_START_STATE_COUNT:]
        values = self._compute_state_values(states)
        scores = (values[-len(rows) :] - values.mean()) / (values.std() or 1)
        return dict(zip(batch.episodes[rows].tolist(), scores.tolist(), strict=True))
