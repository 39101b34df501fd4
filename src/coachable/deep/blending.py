"""Advice on continuous actions, which are blended with the model's own."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from stable_baselines3.common.vec_env import VecEnv

from coachable.advice.controller import AdviceController
from coachable.advice.vector_sources import Guidance, VectorSources
from coachable.arrays import Floats
from coachable.deep.mixin import AdviceMixin
from coachable.deep.observations import expand_clipped
from coachable.deep.recorder import TransitionRecorder
from coachable.rules.hard_constraints import NoAllowedActionError
from coachable.runs.task import Task
from coachable.storage.archive import Snapshot

_OPTIMISM_STEPS = 3_000
_MAX_RECORDED_STEPS = 64


class BlendState:
    """Stands in for an `AdviceState`. All rules share the controller's one override rate."""

    def __init__(self, sources: VectorSources) -> None:
        self.sources, self._keys = sources, list[str]()
        self.controller = AdviceController(has_checkpoints=False, optimism_steps=_OPTIMISM_STEPS)

    def __bool__(self) -> bool:
        return bool(self.sources.keys)

    @property
    def trust(self) -> dict[str, float]:
        return dict.fromkeys(self.sources.keys, 1 - self.get_override_rate(is_training=False))

    def get_override_rate(self, *, is_training: bool) -> float:
        controller = self.controller
        is_followed = controller.role == "advice" if is_training else controller.is_advice_in_use
        return 0.0 if is_followed else controller.override_rate

    def sync_sources(self) -> None:
        if self._keys != self.sources.keys:
            self.controller.reset_evidence(has_advice=bool(self))
        self._keys = self.sources.keys

    def snapshot(self, *, training_state: bool) -> Snapshot:
        return {"controller": asdict(self.controller), "keys": self._keys}

    def restore(self, snapshot: Snapshot) -> None:
        self.controller = TypeAdapter(AdviceController).validate_python(snapshot["controller"])
        self._keys = snapshot["keys"]
        self.sync_sources()


class BlendMixin(AdviceMixin):
    """Adds advice on a Box action space. For other spaces it changes nothing."""

    unsaved_attributes = *AdviceMixin.unsaved_attributes, "_recorder", "blended_actions"
    blended_actions: Floats | None = None  # Of the latest training step, before any constraint.

    @property
    def blend_state(self) -> BlendState | None:
        state: Any = self.advice_state
        return state if isinstance(state, BlendState) else None

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> Any:
        actions, state = super().predict(observation, state, episode_start, deterministic)
        if (advice := self.blend_state) is None:
            return actions, state
        self.consult_for_prediction(observation, episode_start)
        states, sources = self._compute_raw_states(observation), advice.sources
        guidance = sources.compute_guidance(states, None)
        if guidance.bounds is not None and (normalizer := self.normalizer) and normalizer.norm_obs:
            # A clipped feature may have been anywhere further out, so both ends must allow it.
            limits = self._compute_raw_states(expand_clipped(observation, normalizer))
            bounds: Any = guidance.bounds, sources.guide.hard_constraints.compute_bounds(limits)
            bounds = np.array([np.max(bounds, axis=0)[0], np.min(bounds, axis=0)[1]])
            advised = guidance.advised
            advised = (
                advised if advised is None else sources.codec.vector.project(advised, None, bounds)
            )
            guidance = guidance._replace(bounds=bounds, advised=advised)
        blended = self._blend(
            guidance, states, actions, advice.get_override_rate(is_training=False)
        )
        return sources.codec.vector.encode(blended).reshape(actions.shape), state

    def prepare_rollouts(self, *, has_reset: bool) -> None:
        super().prepare_rollouts(has_reset=has_reset)
        if has_reset or not hasattr(self, "_recorder"):
            self._recorder = TransitionRecorder()

    def collect_rollouts(self, env: VecEnv, *args: Any, **kwargs: Any) -> Any:
        with self._blend_steps(env) if self.blend_state is not None else contextlib.nullcontext():
            return super().collect_rollouts(env, *args, **kwargs)

    def _build_advice_state(self, task: Task) -> Any:
        if task.schema.vector and not task.schema.vector.is_categorical:
            return BlendState(VectorSources(task.schema))
        return super()._build_advice_state(task)

    def _blend(self, guidance: Guidance, states: Floats, actions: Any, rate: float) -> Floats:
        if guidance.bounds is not None and (guidance.bounds[0] > guidance.bounds[1]).any():
            assert self.hard_constraints is not None
            self.hard_constraints.restrict_masks(states, np.ones((len(states), 0), np.bool_))
            raise NoAllowedActionError(
                "constraints may forbid every action, since a feature was clipped"
            )
        return guidance.blend(guidance.codec.encode(actions.reshape(len(states), -1)), rate)

    @contextlib.contextmanager
    def _blend_steps(self, env: VecEnv) -> Iterator[None]:
        """Intercept the steps of `env`, so that the algorithm's own loop needs no change."""
        advice, step = self.blend_state, env.step
        assert advice is not None

        def step_blended(actions: Any) -> Any:
            states = self._get_current_states(self.last_observations)
            guidance = advice.sources.compute_guidance(states, None)
            rate = advice.get_override_rate(is_training=True)
            allowed = self._blend(guidance, states, actions, rate)
            self.blended_actions = self._blend(
                guidance._replace(bounds=None), states, actions, rate
            )
            observations, rewards, dones, infos = result = step(
                guidance.codec.vector.encode(allowed)
            )
            self._record_step(self._recorder, states, None, allowed, rewards, dones, infos)
            if dones.any() or len(self._recorder) >= _MAX_RECORDED_STEPS:
                steps = self._recorder.build_batch(self._get_current_states(observations), 0)
                advice.controller.update(steps, env_count=self.n_envs)
                self._recorder = TransitionRecorder()
                self.logger.record("advice/override_rate", advice.controller.override_rate)
            return result

        vars(env)["step"] = step_blended
        try:
            yield
        finally:
            del vars(env)["step"]
