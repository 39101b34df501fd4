"""Every read, write and override of a private Stable-Baselines3 name."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer

from coachable.arrays import Ints

SETUP_KEYWORD = "_init_setup_model"  # `load` passes False, and sets the model up later.


def _alias_attribute(name: str) -> Any:
    return property(
        lambda self: getattr(self, name), lambda self, value: setattr(self, name, value)
    )


def has_raw_observations(model: BaseAlgorithm) -> bool:
    """An on-policy model keeps them only under `VecNormalize`, and an off-policy one always."""
    return model._last_original_obs is not None


class AlgorithmHooks(BaseAlgorithm):
    unsaved_attributes: ClassVar[tuple[str, ...]]
    update_count: int = _alias_attribute("_n_updates")
    last_observations: Any = _alias_attribute("_last_obs")

    @abstractmethod
    def finish_setup(self) -> None:
        """Is called once the networks exist, in the constructor and in `load`."""

    @abstractmethod
    def prepare_rollouts(self, *, has_reset: bool) -> None:
        """Is called by `learn`, once the environments have been reset if they need to be."""

    def before_learn(self, *, has_reset: bool) -> None:
        """Is called by `learn`, before the environments are reset."""

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        has_reset = reset_num_timesteps or self._last_obs is None
        self.before_learn(has_reset=has_reset)
        result = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, *args, **kwargs
        )
        self.prepare_rollouts(has_reset=has_reset)
        return result

    def wrap_env(self, env: Any) -> Any:
        return self._wrap_env(env, self.verbose)

    def _setup_model(self) -> None:
        super()._setup_model()  # type: ignore[safe-super]
        self.finish_setup()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *self.unsaved_attributes]


class DqnHooks(DQN):
    vector_step_count: int = _alias_attribute("_n_calls")

    @abstractmethod
    def select_actions(self, learning_starts: int) -> Ints | None:
        """Return the next training actions, or None to use the base class's."""

    @abstractmethod
    def after_transition(
        self, buffer_row: int, observations: Any, rewards: Any, dones: Any, infos: Any
    ) -> None: ...

    def count_external_step(self) -> None:
        """Advance the counters, and the target network, for a step taken outside `learn`."""
        self.num_timesteps += 1
        self._on_step()

    def _sample_action(self, learning_starts: int, *args: Any, **kwargs: Any) -> Any:
        if (actions := self.select_actions(learning_starts)) is None:
            return super()._sample_action(learning_starts, *args, **kwargs)
        return actions, actions

    def _store_transition(self, buffer: Any, actions: Any, *outcome: Any) -> None:
        buffer_row = buffer.pos
        super()._store_transition(buffer, actions, *outcome)
        self.after_transition(buffer_row, *outcome)


class SacHooks(SAC):
    @abstractmethod
    def get_stored_actions(self, actions: Any) -> Any:
        """Return what the replay buffer gets in place of the scaled `actions` that were sampled."""

    def _sample_action(self, *args: Any, **kwargs: Any) -> Any:
        vars(self)["predict"] = self.policy.predict  # A subclass's own may add the advice.
        try:
            return super()._sample_action(*args, **kwargs)
        finally:
            del vars(self)["predict"]

    def _store_transition(self, buffer: Any, actions: Any, *outcome: Any) -> None:
        super()._store_transition(buffer, self.get_stored_actions(actions), *outcome)


class CallbackProxy:
    """Stands in for a rollout's callback, and keeps the rollout's local variables."""

    def __init__(self, callback: Any) -> None:
        self._callback = callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._callback, name)

    def update_locals(self, locals_: dict[str, Any]) -> None:
        self._locals = locals_
        self._callback.update_locals(locals_)


@contextlib.contextmanager
def observe_minibatches(buffer: RolloutBuffer, observer: Callable[[Ints], None]) -> Iterator[None]:
    """Call `observer` with the rows of each minibatch that `buffer`, of any subclass, yields."""
    get_samples = buffer._get_samples

    def get_observed_samples(rows: Ints, *args: Any) -> Any:
        observer(rows)
        return get_samples(rows, *args)

    vars(buffer)["_get_samples"] = get_observed_samples
    try:
        yield
    finally:
        del vars(buffer)["_get_samples"]


class _IndexRecorder(np.ndarray):
    indices: list[tuple[Ints, Ints]]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple) and np.ndim(index[0]) == 1:
            self.indices.append(index[:2])
        return np.asarray(self)[index]


@contextlib.contextmanager
def record_sampled_indices(buffer: ReplayBuffer) -> Iterator[list[tuple[Ints, Ints]]]:
    """Yield a list that gains the (rows, environments) of each sample's next observations.

    No buffer returns these, but each reads `dones` at them: for n-step returns, at the last step.
    """
    dones, recorder = buffer.dones, buffer.dones.view(_IndexRecorder)
    buffer.dones, recorder.indices = recorder, []
    try:
        yield recorder.indices
    finally:
        buffer.dones = dones
