"""PPO whose policy is softmax(network logits + advice logits).

Each step is trained under the advice logits and the mask that it was sampled with. So PPO stays
on-policy, its loss is unchanged, and the network learns only a residual to the rules. Early
advantages are blended with those of the linear critic.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv
from torch.utils.hooks import RemovableHandle

from coachable.arrays import Bools, Floats
from coachable.deep.blending import BlendMixin
from coachable.deep.prior import compute_decay
from coachable.deep.recorder import TransitionRecorder, flatten_by_env
from coachable.deep.sb3_internals import CallbackProxy, observe_minibatches
from coachable.envs.transitions import TransitionBatch

_MASKED_LOGIT = -1e8  # Finite, so that the entropy's gradient is finite.


class PPO(BlendMixin, stable_baselines3.PPO):
    """Stable-Baselines3's PPO, with two more keywords.

    Args:
        advice: A path, `parse_advice(text)`, a function from observation to action or None, or
            a list of these. It refers to raw observations, even under `VecNormalize`.
        schema: Names for the task's features and actions: a `Schema` or a TOML file.
    """

    rollout_logits: Floats | None = None  # (steps, actions), in the rollout buffer's flat order.
    unsaved_attributes = *BlendMixin.unsaved_attributes, "rollout_logits"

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
        if self.blend_state is not None:
            return super().predict(observation, state, episode_start, deterministic)
        self.consult_for_prediction(observation, episode_start)
        masks = self.build_predict_masks(observation, action_masks, action_mask)
        with self._attach_logit_hook() as hook:
            states = self._compute_raw_states(observation) if self.advice_state else None
            hook.set_bias(self._compute_bias(states, masks, is_training=False))
            return super().predict(observation, state, episode_start, deterministic)

    def collect_rollouts(self, env: VecEnv, callback: Any, *args: Any, **kwargs: Any) -> Any:
        self.rollout_logits = None
        if self.blend_state is not None:
            return super().collect_rollouts(env, callback, *args, **kwargs)
        with self._attach_logit_hook() as hook:
            callback = _BiasCallback(self, hook, callback)
            is_complete = super().collect_rollouts(env, callback, *args, **kwargs)
        if callback.rollout is not None:
            self.blend_advantages(callback.rollout, self._reward_scale)
        return is_complete

    def blend_advantages(self, steps: TransitionBatch, reward_scale: float) -> None:
        """Mix the linear critic's advantages, divided by `reward_scale`, into the rollout's."""
        if self.advice_state and (critic := self.advice_state.critic):
            fraction = compute_decay(self.update_count / self.n_epochs * len(steps))
            linear = critic.compute_advantages(steps, self.gamma, self.gae_lambda) / reward_scale
            advantages = self.rollout_buffer.advantages
            advantages += fraction * (linear.reshape(advantages.T.shape).T - advantages)

    def train(self) -> None:
        if (logits := self.rollout_logits) is None:
            super().train()
            return
        with (
            self._attach_logit_hook() as hook,
            observe_minibatches(self.rollout_buffer, lambda rows: hook.set_bias(logits[rows])),
        ):
            super().train()

    def _compute_bias(
        self, states: Floats | None, masks: Bools | None, *, is_training: bool = True
    ) -> Floats | None:
        """Return the logits of the advice in `states` and of `masks`, or None without either."""
        logits = None
        if self.advice_state is not None and states is not None:
            logits = self.advice_state.compute_policy_logits(states, masks, is_training=is_training)
        if masks is None:
            return logits
        return np.where(masks, 0.0 if logits is None else logits, _MASKED_LOGIT)

    @contextlib.contextmanager
    def _attach_logit_hook(self) -> Iterator[_LogitBiasHook]:
        hook = _LogitBiasHook(self.policy)
        try:
            yield hook
        finally:
            hook.remove()


class _LogitBiasHook:
    """A forward hook on the policy's last layer. Each bias applies to the next pass only."""

    def __init__(self, policy: Any) -> None:
        self._policy, self._bias = policy, None
        self._handle: RemovableHandle | None = None
        self.outputs: list[torch.Tensor] = []  # Of the passes without gradients.

    def set_bias(self, bias: Any) -> None:
        # A custom policy needs an `action_net` only once there is a bias.
        if bias is not None and self._handle is None:
            self._handle = self._policy.action_net.register_forward_hook(self)
        self._bias = bias

    def remove(self) -> None:
        if self._handle is not None:
            self._handle.remove()

    def __call__(self, layer: object, inputs: object, logits: torch.Tensor) -> torch.Tensor:
        if self._bias is not None:
            logits, self._bias = logits + torch.from_numpy(self._bias).to(logits), None
            if not logits.requires_grad:
                self.outputs.append(logits)
        return logits


class _BiasCallback(CallbackProxy):
    """Wraps the user's callback for one rollout, and sets each step's bias after it has run."""

    def __init__(self, model: PPO, hook: _LogitBiasHook, callback: BaseCallback) -> None:
        super().__init__(callback)
        self._model, self._hook = model, hook
        self._recorder = TransitionRecorder()
        self._is_advised = bool(model.advice_state)
        self._states: Floats | None = None
        self._biases: list[Floats | None] = []
        self.rollout: TransitionBatch | None = None  # Set once the rollout is complete.

    def on_rollout_start(self) -> None:
        self._callback.on_rollout_start()
        self._set_next_bias(self._model.last_observations)

    def on_step(self) -> Any:
        model, step, should_continue = self._model, self._locals, self._callback.on_step()
        if self._states is not None:
            outcome = step["actions"], step["rewards"], step["dones"], step["infos"]
            model._record_step(self._recorder, self._states, self._masks, *outcome)
        if len(self._biases) < model.n_steps:
            self._set_next_bias(step["new_obs"])
        else:
            self._finish_rollout(step["new_obs"])
        return should_continue

    def _set_next_bias(self, observations: Any) -> None:
        self._masks = self._model.read_current_masks()
        if self._is_advised:
            self._states = self._model._get_current_states(observations)
        self._biases.append(self._model._compute_bias(self._states, self._masks))
        self._hook.set_bias(self._biases[-1])

    def _finish_rollout(self, observations: Any) -> None:
        model = self._model
        if any(bias is not None for bias in self._biases):
            zeros = np.zeros(model.fill_masks(None).shape)  # `info` may lack a mask at some steps.
            biases = [zeros if bias is None else bias for bias in self._biases]
            model.rollout_logits = flatten_by_env(biases)
        if self._is_advised:
            policy = flatten_by_env(torch.stack(self._hook.outputs).softmax(2).numpy(force=True))
            states = model._get_current_states(observations)
            self.rollout = model._update_advice_state(self._recorder, policy, states)
