"""`--learner dqn`."""

import numpy as np
import torch

from coachable.advice.sources import InitialValues
from coachable.arrays import Bools, Floats
from coachable.deep.dqn import DQN
from coachable.deep.learners.base import DeepLearner
from coachable.deep.learners.settings import DqnSettings
from coachable.envs.transitions import TransitionBatch
from coachable.learning.outliers import has_rare_rewards
from coachable.learning.protocols import BatchSize
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot
from coachable.storage.validation import CorruptStateError

_SCALE_FACTOR = 10.0  # The loss is linear in errors above 1, which would hide a rare large penalty.
_MAX_SCALE_DRIFT = 3.0  # A change of the reward scale means that the values are learned again.
_COLUMNS = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"
_COUNTERS = "num_timesteps", "vector_step_count", *DQN.counter_names


class DqnLearner(DeepLearner[DQN]):
    def __init__(
        self,
        schema: Schema,
        settings: DqnSettings,
        rng: np.random.Generator,
        initial_values: InitialValues | None = None,
    ) -> None:
        super().__init__(DQN, schema, settings, rng, initial_values)
        assert self.model.replay_buffer is not None
        self._network, self._buffer = self.model.q_net, self.model.replay_buffer
        self._settings, self._last_episode = settings, -1
        self.model.q_net_target.register_forward_hook(_mask_target_values)

    def get_batch_size(self) -> BatchSize:
        return BatchSize(self._settings.train_freq)

    def advise(self, guide: Guide) -> None:
        super().advise(guide)
        stored = self._buffer.next_observations[: self._buffer.size(), 0]
        masks = stored[:, len(self.schema.features) :]
        states = self._extract_states(stored)
        masks[:] = guide.hard_constraints.restrict_stored_masks(states, masks > 0)

    def values(self, states: Floats, masks: Bools | None = None) -> Floats:
        scores = self.model.compute_scores(self._compute_q_values(states), states, masks)
        return self.value_scale * scores

    def revise_reward(self, age: int, reward: float) -> None:
        super().revise_reward(age, reward)
        if age <= self._buffer.size():
            self._buffer.rewards[self._buffer.pos - age] = reward / self.value_scale

    def snapshot(self, *, training_state: bool = True) -> Snapshot:
        snapshot, buffer = super().snapshot(training_state=training_state), self._buffer
        snapshot["reward_scale"] = self.value_scale
        snapshot["counters"] = {name: getattr(self.model, name) for name in _COUNTERS}
        if training_state:
            columns = {name: getattr(buffer, name)[: buffer.size()].copy() for name in _COLUMNS}
            snapshot["replay"] = columns | {"position": buffer.pos, "episode": self._last_episode}
            snapshot["target"] = self.model.q_net_target.parameters_to_vector()
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self.value_scale = snapshot["reward_scale"]
        for name in _COUNTERS:
            setattr(self.model, name, snapshot["counters"][name])
        if "replay" in snapshot:
            replay, buffer, capacity = snapshot["replay"], self._buffer, len(self._buffer.dones)
            for name in _COLUMNS:
                getattr(buffer, name)[: len(replay[name])] = replay[name]
            if not 0 <= (position := replay["position"]) < capacity:
                raise CorruptStateError(
                    f"replay.position: expected [0, {capacity}), got {position}"
                )
            buffer.pos, buffer.full = int(position), len(replay["dones"]) == capacity
            self._last_episode = replay["episode"]
            self.model.q_net_target.load_state_dict(self._network.state_dict())
            self.model.q_net_target.load_from_vector(snapshot["target"].copy())

    def _compute_q_values(self, states: Floats, masks: Bools | None = None) -> Floats:
        values = self.model.compute_q_values(torch.from_numpy(self._build_observations(states)))
        return values if masks is None else np.where(masks, values, -np.inf)

    def _compute_policy(self, states: Floats, masks: Bools) -> Floats:
        settings, values = self._settings, self._compute_q_values(states, masks)
        step_count = max(self.model.num_timesteps - settings.learning_starts, 0)
        epsilon = max(1 - step_count / settings.exploration_steps, settings.exploration_final_eps)
        return self.model.compute_probabilities(values, states, epsilon)

    def _train(self, batch: TransitionBatch, logits: Floats) -> None:
        model, settings = self.model, self._settings
        self._update_value_scale(batch.rewards)
        rewards = batch.rewards / self.value_scale
        if self._advice_state:
            values = self._compute_q_values(batch.states)
            next_values = self._compute_q_values(batch.next_states, batch.next_masks)
            model.update_bonus_scale(values, next_values, rewards, batch)
        self._store_transitions(batch, rewards)
        if model.num_timesteps > settings.learning_starts:
            sizes = settings.gradient_steps, settings.batch_size
            model.train_blended(*sizes, self._extract_states, self.value_scale)

    def _extract_states(self, observations: np.ndarray) -> Floats:
        return np.asarray(observations[:, : len(self.schema.features)] + self.input_offsets)

    def _shift_inputs(self, shifts: Floats) -> None:
        super()._shift_inputs(shifts)
        for observations in (self._buffer.observations, self._buffer.next_observations):
            observations[: self._buffer.size(), :, : len(shifts)] -= shifts

    def _update_value_scale(self, rewards: Floats) -> None:
        if rewards.any():
            self._reward_moments.update(np.abs(rewards[rewards != 0]))
            drift = _SCALE_FACTOR * float(self._reward_moments.mean) / self.value_scale
            if has_rare_rewards(stored := self._buffer.rewards[: self._buffer.size()]):
                drift = max(drift, float(np.abs(stored).max()))
            if not 1 / _MAX_SCALE_DRIFT < drift < _MAX_SCALE_DRIFT:
                self.value_scale *= drift
                self._buffer.rewards /= drift

    def _store_transitions(self, batch: TransitionBatch, rewards: Floats) -> None:
        buffer, observations = self._buffer, self._build_observations(batch.states, batch.masks)
        next_observations = self._build_observations(batch.next_states, batch.next_masks)
        for row, episode in enumerate(batch.episodes.tolist()):
            # An n-step return must not run from a truncated episode into the next one.
            if episode != self._last_episode and not buffer.dones[buffer.pos - 1]:
                buffer.dones[buffer.pos - 1] = buffer.timeouts[buffer.pos - 1] = 1
            self._last_episode = episode
            outcome = batch.actions[row], rewards[row], batch.terminated[row]
            buffer.add(observations[row], next_observations[row], *outcome, [{}])
            self.model.count_external_step()


def _mask_target_values(_: object, inputs: tuple[torch.Tensor], q: torch.Tensor) -> torch.Tensor:
    return q.masked_fill(inputs[0][:, -q.shape[1] :] == 0, -torch.inf)
