"""DQN that explores according to its advice, and adds an advice bonus to its greedy choice.

Q-learning is off-policy, so the loss needs no advice term. Early targets are blended with the
linear critic's values, since the target network propagates values slowly.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor

from coachable.advice.sources import apply_advice
from coachable.arrays import Bools, Floats, Ints
from coachable.deep.mixin import AdviceMixin
from coachable.deep.observations import reshape_stored
from coachable.deep.recorder import TransitionRecorder, find_truncations, flatten_by_env
from coachable.deep.sampling import compute_epsilon_greedy, sample_actions
from coachable.deep.sb3_internals import DqnHooks
from coachable.deep.target_masks import mask_targets, restrict_next_masks, store_next_masks
from coachable.envs.transitions import TransitionBatch
from coachable.runs.advice_inputs import AdviceLike

_ADVICE_UPDATE_INTERVAL, _TD_ERROR_WINDOW = 64, 500
_TD_ERRORS_PER_LOGIT = 0.75  # At an advice weight of 1.
_MAX_WEIGHT, _HALF_WEIGHT_UPDATES = 10.0, 10.0
"""The advice weight starts high, since early Q-values are noise. It decays to nearly 0 with the
target network's updates, since even a small bonus leaves near ties unexplored."""
_HALF_BLEND_UPDATES, MAX_BLENDED_UPDATES = 4_000, 12_600  # Longer blending would limit accuracy.


class _Decision(NamedTuple):
    states: Floats
    masks: Bools | None
    actions: Ints
    values: Floats
    probabilities: Floats
    bootstrap_values: Floats
    """For a step with no successor: those of its terminal observation, or else `values`."""


class DQN(AdviceMixin, DqnHooks):
    """Stable-Baselines3's DQN, with two more keywords.

    Args:
        advice: A path, `parse_advice(text)`, a function from observation to action or None, or
            a list of these. It refers to raw observations, even under `VecNormalize`.
        schema: Names for the task's features and actions: a `Schema` or a TOML file.
    """

    td_error = 0.0  # The running root mean square, on steps that the network was not trained on.
    advised_steps = blended_updates = 0
    last_schedule_update = 0  # The `update_count` when the advice weight last decayed.
    counter_names = "td_error", "advised_steps", "blended_updates", "last_schedule_update"
    unsaved_attributes = *AdviceMixin.unsaved_attributes, *counter_names, "_recorder", "_decisions"

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
        *,
        action_mask: Any = None,
    ) -> Any:
        """Select among the actions that either keyword, and any mask in `observation`, allow."""
        self.consult_for_prediction(observation, episode_start)
        masks = self.build_predict_masks(observation, action_masks, action_mask)
        if not self.advice_state and masks is None:
            return super().predict(observation, state, episode_start, deterministic)
        tensor, is_batch = self.policy.obs_to_tensor(observation)
        values = self._compute_masked_values(tensor, masks)
        states = self._compute_raw_states(observation) if self.advice_state else None
        if deterministic:
            actions = self.compute_scores(values, states, masks).argmax(axis=1)
        else:
            actions = _sample(self.compute_probabilities(values, states, self.exploration_rate))
        return (actions if is_batch else actions.squeeze(axis=0)), state

    def compute_q_values(self, observations: PyTorchObs) -> Floats:
        """Return the network's (observations, actions) values, without advice."""
        if self.q_net.training:
            self.policy.set_training_mode(False)
        with torch.no_grad():
            return np.array(self.q_net(observations).numpy(force=True), np.float64)

    def compute_scores(self, values: Floats, states: Floats | None, masks: Bools | None) -> Floats:
        """Return what the deployed policy maximizes. Without advice, `states` may be None."""
        if not (advice := self.advice_state) or states is None:
            return values
        if advice.controller.is_advice_in_use:
            return apply_advice(values, advice.sources.compute_ranks(states, masks), math.inf)
        return self._add_advice_bonus(values, advice.compute_logits(states, masks))

    @property
    def bonus_per_logit(self) -> float:
        """It is 0 until a TD error is measured."""
        assert self.advice_state is not None
        age = self.advice_state.target_update_count / _HALF_WEIGHT_UPDATES
        return _TD_ERRORS_PER_LOGIT * self.td_error * (_MAX_WEIGHT / (1 + age**4))

    def _add_advice_bonus(self, values: Floats, logits: Floats) -> Floats:
        if self.td_error:
            return values + self.bonus_per_logit * logits
        # Until a TD error is measured, the bonus must exceed any gap between the values.
        minima = values.min(axis=1, keepdims=True, where=np.isfinite(values), initial=np.inf)
        return np.asarray(values + (values.max(axis=1, keepdims=True) - minima) * logits)

    def compute_probabilities(
        self, values: Floats, states: Floats | None, epsilon: float
    ) -> Floats:
        """Return the training policy. `exploration_final_eps` of `epsilon` ignores the prior."""
        epsilons = float(epsilon), float(min(self.exploration_final_eps, epsilon))
        if not (advice := self.advice_state) or states is None:
            return compute_epsilon_greedy(values, np.zeros_like(values), *epsilons)
        masks = np.isfinite(values)
        logits, rate = advice.compute_logits(states, masks), advice.override_rate
        explorer = compute_epsilon_greedy(self._add_advice_bonus(values, logits), logits, *epsilons)
        if rate == 1:
            return explorer
        # Where the advice decides, the explorer's own probabilities break its ties.
        ranks = np.where(masks, advice.sources.compute_ranks(states, masks), np.inf)
        advised = (explorer + np.finfo(float).tiny) * (ranks == ranks.min(axis=1, keepdims=True))
        return np.asarray(rate * explorer + (1 - rate) * advised / advised.sum(1, keepdims=True))

    def update_bonus_scale(
        self, values: Floats, next_values: Floats, rewards: Floats, steps: TransitionBatch
    ) -> None:
        """Update `td_error` and the advice weight. `rewards` are in the network's units."""
        assert self.advice_state is not None
        targets = rewards + self.gamma * next_values.max(axis=1) * ~steps.terminated
        errors = targets - values[np.arange(len(values)), steps.actions]
        self.advised_steps += len(errors)
        rate = min(len(errors) / min(self.advised_steps, _TD_ERROR_WINDOW), 1)
        self.td_error = math.sqrt((1 - rate) * self.td_error**2 + rate * np.mean(errors**2))

        # A target update counts only if the network was trained since the last one.
        max_updates = self.n_envs if self.update_count > self.last_schedule_update else 0
        self.last_schedule_update = self.update_count
        if self.advice_state.critic is not None:
            step_count = np.count_nonzero(~steps.demonstrated)
            updates = self.tau * step_count / max(self.target_update_interval, 1)
            self.advice_state.target_update_count += min(updates, max_updates)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        with mask_targets(self.replay_buffer, self.q_net_target):
            sizes = gradient_steps, batch_size
            self.train_blended(*sizes, self._compute_raw_states, self._reward_scale)

    def train_blended(
        self, gradient_steps: int, batch_size: int, to_states: Callable[[Any], Floats], scale: float
    ) -> None:
        """Train with blended targets. `scale` is the raw reward that the network sees as 1."""
        if not self.advice_state:
            self.blended_updates = MAX_BLENDED_UPDATES
        critic = self.advice_state and self.advice_state.critic
        if not critic or self.blended_updates >= MAX_BLENDED_UPDATES:
            super().train(gradient_steps, batch_size)
            return
        fraction = 1 / (1 + (self.blended_updates / _HALF_BLEND_UPDATES) ** 4)

        def blend_targets(_: object, inputs: tuple[Any], q_values: torch.Tensor) -> torch.Tensor:
            states = to_states(reshape_stored(inputs[0], self.observation_space))
            gaps = critic.compute_values(states) / scale - q_values.numpy(force=True).max(axis=1)
            return q_values + torch.from_numpy(fraction * gaps[:, None]).to(q_values)

        with self.q_net_target.register_forward_hook(blend_targets):
            super().train(gradient_steps, batch_size)
        self.blended_updates += gradient_steps

    def set_advice(self, advice: AdviceLike) -> None:
        super().set_advice(advice)
        self._restrict_replay_buffer()

    def load_replay_buffer(self, *args: Any, **kwargs: Any) -> None:
        super().load_replay_buffer(*args, **kwargs)
        self._restrict_replay_buffer()

    def _restrict_replay_buffer(self) -> None:
        if (constraints := self.hard_constraints) and self.replay_buffer is not None:
            restrict_next_masks(self.replay_buffer, self.advice_task.codec, constraints)

    def finish_setup(self) -> None:
        super().finish_setup()
        if self.update_count:
            # The critic is not saved, and a new one would be less accurate than the network.
            self.blended_updates = MAX_BLENDED_UPDATES
        self._reset_recorder()

    def before_learn(self, *, has_reset: bool) -> None:
        if len(self._recorder) and self.last_observations is not None:
            self._flush_recorder(self.last_observations)
        self._reset_recorder()

    def prepare_rollouts(self, *, has_reset: bool) -> None:
        super().prepare_rollouts(has_reset=has_reset)
        self.report_terminal_masks()

    def select_actions(self, learning_starts: int) -> Ints | None:
        masks, observations = self.read_current_masks(), self.last_observations
        if not self.advice_state:
            self._reset_recorder()
            if masks is None:
                return None
        values = self._compute_masked_values(obs_as_tensor(observations, self.device), masks)
        epsilon = 1.0 if self.num_timesteps < learning_starts else self.exploration_rate
        if not self.advice_state:
            return _sample(self.compute_probabilities(values, None, epsilon))
        states = self._get_current_states(observations)
        probabilities = self.compute_probabilities(values, states, epsilon)
        actions = _sample(probabilities)
        self._decisions.append(
            _Decision(states, masks, actions, values, probabilities, values.copy())
        )
        return actions

    def after_transition(
        self, buffer_row: int, observations: Any, rewards: Any, dones: Any, infos: Any
    ) -> None:
        assert self.replay_buffer is not None
        next_masks = self.fill_masks(self.read_current_masks(is_decision=False))
        for index, info in find_truncations(dones, infos).items():
            if "terminal_observation" in info:
                mask = self.read_terminal_mask(info)
                next_masks[index] = True if mask is None else mask[0]
                if self._decisions:
                    tensor = self.policy.obs_to_tensor(info["terminal_observation"])[0]
                    values = self._compute_masked_values(tensor, mask)
                    self._decisions[-1].bootstrap_values[index] = values[0]
        store_next_masks(self.replay_buffer, buffer_row, next_masks)
        if self._decisions:
            self._record_step(self._recorder, *self._decisions[-1][:3], rewards, dones, infos)
            if len(self._recorder) == _ADVICE_UPDATE_INTERVAL:
                self._flush_recorder(observations)

    def _compute_masked_values(self, observations: PyTorchObs, masks: Bools | None) -> Floats:
        values = self.compute_q_values(observations)
        return values if masks is None else np.where(masks, values, -np.inf)

    def _flush_recorder(self, observations: Any) -> None:
        # A callback that stops training leaves one decision without a transition.
        _, _, _, *columns = zip(*self._decisions[: len(self._recorder)], strict=True)
        values, probabilities, bootstrap_values = map(flatten_by_env, columns)
        states, normalizer = self._get_current_states(observations), self.get_vec_normalize_env()
        steps = self._update_advice_state(self._recorder, probabilities, states)
        next_values = np.where(steps.continues[:, None], np.roll(values, -1, 0), bootstrap_values)
        rewards = normalizer.normalize_reward(steps.rewards) if normalizer else steps.rewards
        self.update_bonus_scale(values, next_values, rewards, steps)
        self._reset_recorder()

    def _reset_recorder(self) -> None:
        self._recorder = TransitionRecorder()
        self._decisions: list[_Decision] = []


def _sample(probabilities: Floats) -> Ints:
    # Stable-Baselines3 seeds NumPy's global generator, and explores with it.
    return sample_actions(probabilities, np.random.random(len(probabilities)))  # noqa: NPY002
