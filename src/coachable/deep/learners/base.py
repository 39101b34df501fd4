"""What the two deep learners share: advice, demonstrations, seeding and snapshots."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.running_mean_std import RunningMeanStd

from coachable.advice.effects import RuleEffect
from coachable.advice.sources import AdviceSources, InitialValues
from coachable.advice.status import PolicyStatus
from coachable.arrays import Bools, Float32s, Floats, Ints
from coachable.deep.advice_state import AdviceState
from coachable.deep.learners.encoder import Encoder
from coachable.deep.learners.settings import DeepSettings
from coachable.deep.mixin import AdviceMixin
from coachable.deep.observations import StubEnv
from coachable.deep.sampling import sample_actions
from coachable.envs.transitions import TransitionBatch
from coachable.learning.replay_buffer import ReplayBuffer
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot
from coachable.storage.validation import catch_corruption, validate_structure

_MAX_DEMONSTRATION_STEPS = 20_000
_MAX_OFFSET_STDS = 1e4  # At this distance from 0, float32 resolves about 0.001 stds.
_MIN_RELATIVE_STD = 1e-14  # A smaller std is the rounding error of a constant feature.


class DeepLearner[Model: AdviceMixin](ABC):
    """Wraps a model that never steps an environment. An observation is a state, then its mask."""

    value_scale = 1.0  # In `values`, the unit of the network's outputs.
    _network: torch.nn.Module  # The part of the model that `values` needs.

    def __init__(
        self,
        algorithm: type[Model],
        schema: Schema,
        settings: DeepSettings,
        rng: np.random.Generator,
        initial_values: InitialValues | None,
    ) -> None:
        self.schema, self._rng, self._sources = schema, rng, AdviceSources(schema, initial_values)
        self._advice_state = AdviceState(self._sources, settings.gamma)
        self._demonstration_buffer = ReplayBuffer(schema, _MAX_DEMONSTRATION_STEPS)
        self._state_moments = RunningMeanStd(0, (len(schema.features),))
        self._reward_moments = RunningMeanStd(0)
        self.input_offsets = np.zeros(len(schema.features))  # Subtracted before the float32 cast.

        box = spaces.Box(-np.inf, np.inf, (len(schema.features) + len(schema.actions),))
        env = StubEnv(box, spaces.Discrete(len(schema.actions)))
        kwargs = settings.model_dump(exclude={"net_arch", "exploration_steps", "one_hot_size"})
        kwargs["policy_kwargs"] = {
            "net_arch": list(settings.net_arch),
            "features_extractor_class": Encoder,
            "features_extractor_kwargs": {"schema": schema, "one_hot_size": settings.one_hot_size},
            "optimizer_kwargs": {"fused": True, "eps": 1e-5},
        }
        with self._seed_global_generators():
            self.model = algorithm("MlpPolicy", env, device="cpu", **kwargs)
        self.model.set_logger(Logger(None, []))
        self.model.advice_state = self._advice_state

    def advise(self, guide: Guide) -> None:
        self._sources.set_guide(guide)
        self._advice_state.sync_sources()

    def trust(self) -> dict[str, float]:
        return self._advice_state.trust

    def estimate_rule_effects(self) -> dict[str, RuleEffect]:
        return self._advice_state.estimate_rule_effects()

    def get_policy_status(self) -> PolicyStatus:
        return self._advice_state.controller.status

    def reset_evidence(self) -> None:
        self._advice_state.controller.reset_evidence(has_advice=bool(self._advice_state))

    def get_losses(self) -> dict[str, float]:
        values = self.model.logger.name_to_value
        return {key.removeprefix("train/"): float(values[key]) for key in values if "loss" in key}

    def explore(self, states: Floats, masks: Bools) -> Ints:
        policy = self._compute_policy(states, masks)
        return sample_actions(policy, self._rng.random(len(states)))

    def update(self, batch: TransitionBatch) -> None:
        # The model did not choose a demonstrated action, so all others are masked for that step.
        one_hot_actions = batch.actions[:, None] == np.arange(batch.masks.shape[1])
        masks = np.where(batch.demonstrated[:, None], one_hot_actions, batch.masks)
        logits = self._advice_state.compute_policy_logits(
            batch.states, batch.masks, is_training=True
        )
        if not self._state_moments.count:
            self._update_input_scale(batch.states)
        self._advice_state.update(batch, self._compute_policy(batch.states, masks))
        with self._seed_global_generators():
            self._train(batch, np.where(masks, logits, -np.inf))
        self._update_input_scale(batch.states)
        if demonstrated_count := int(batch.demonstrated.sum()):
            self._demonstration_buffer.add(batch[batch.demonstrated])
            cloner = self._sources.get_or_create_cloner(self._rng)
            cloner.fit(*self._demonstration_buffer.get_demonstrations(), demonstrated_count)
            self._advice_state.sync_sources()

    def revise_reward(self, age: int, reward: float) -> None:
        self._reward_moments = RunningMeanStd(0)

    def accepts_demonstration(self) -> bool:
        return self._advice_state.is_prior_enabled

    def snapshot(self, *, training_state: bool = True) -> Snapshot:
        cloner = self._sources.cloner
        snapshot: Snapshot = {
            "network": _convert_to_arrays(self._network.state_dict()),
            "advice_state": self._advice_state.snapshot(training_state=training_state),
            "cloner": cloner and cloner.snapshot(training_state=training_state),
        }
        if self.input_offsets.any():
            snapshot["input_offsets"] = self.input_offsets.copy()
        if not training_state:
            return snapshot
        state = self.model.policy.optimizer.state_dict()["state"]
        return snapshot | {
            "optimizer": [_convert_to_arrays(state[index]) for index in sorted(state)],
            "update_count": self.model.update_count,
            "demonstration_buffer": self._demonstration_buffer.snapshot(),
            "state_moments": dict(vars(self._state_moments)),
            "reward_moments": dict(vars(self._reward_moments)),
        }

    def restore(self, snapshot: Snapshot) -> None:
        with catch_corruption():
            tensors = {name: torch.tensor(array) for name, array in snapshot["network"].items()}
            self._network.load_state_dict(tensors)
        if (offsets := snapshot.get("input_offsets")) is not None:
            validate_structure(offsets, self.input_offsets, "input_offsets")
            self.input_offsets[:] = offsets
        if snapshot["cloner"] is not None:
            self._sources.get_or_create_cloner(self._rng).restore(snapshot["cloner"])
            self._advice_state.sync_sources()
        self._advice_state.restore(snapshot["advice_state"])
        if "optimizer" in snapshot:
            _restore_optimizer(self.model.policy.optimizer, snapshot["optimizer"])
            self.model.update_count = snapshot["update_count"]
            self._demonstration_buffer.restore(snapshot["demonstration_buffer"])
            for name in ("mean", "var", "count"):
                setattr(self._state_moments, name, snapshot["state_moments"][name])
                setattr(self._reward_moments, name, snapshot["reward_moments"][name])

    @abstractmethod
    def _compute_policy(self, states: Floats, masks: Bools) -> Floats:
        """Return the (states, actions) probabilities in training."""

    @abstractmethod
    def _train(self, batch: TransitionBatch, logits: Floats) -> None:
        """Train on `batch`, which was sampled under `logits`. Those of masked actions are -inf."""

    def _build_observations(self, states: Floats, masks: Bools | None = None) -> Float32s:
        masks = np.ones((len(states), len(self.schema.actions)), bool) if masks is None else masks
        return np.ascontiguousarray(np.hstack([states - self.input_offsets, masks]), np.float32)

    def _update_input_scale(self, states: Floats) -> None:
        self._state_moments.update(states)
        means, stds = self._state_moments.mean, np.sqrt(self._state_moments.var)
        shifts = means - self.input_offsets
        is_continuous = (stds > _MIN_RELATIVE_STD * np.abs(means)) & ~self.schema.categorical
        if (needs_shift := is_continuous & (np.abs(shifts) > _MAX_OFFSET_STDS * stds)).any():
            self._shift_inputs(needs_shift * shifts)
        for module in self.model.policy.modules():
            if isinstance(module, Encoder):
                module.set_input_scale(means - self.input_offsets, stds)

    def _shift_inputs(self, shifts: Floats) -> None:
        self.input_offsets += shifts

    @contextlib.contextmanager
    def _seed_global_generators(self) -> Iterator[None]:
        """Seed the generators that Stable-Baselines3 uses from `rng`, and restore them on exit."""
        seed, thread_count = int(self._rng.integers(2**32)), torch.get_num_threads()
        numpy_state = np.random.get_state()  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002
        torch.set_num_threads(1)
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                yield
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002
            torch.set_num_threads(thread_count)


def _convert_to_arrays(tensors: dict[str, torch.Tensor]) -> Snapshot:
    return {name: tensor.numpy().copy() for name, tensor in tensors.items()}


def _restore_optimizer(optimizer: torch.optim.Optimizer, snapshots: list[Snapshot]) -> None:
    state: dict[int, Any] = {}
    for index, arrays in enumerate(snapshots):
        weights = optimizer.param_groups[0]["params"][index].detach().numpy()
        template = {"step": np.zeros((), weights.dtype), "exp_avg": weights, "exp_avg_sq": weights}
        # The fused optimizer does not check its shapes, so a corrupt file must fail here.
        validate_structure(arrays, template, "optimizer")
        state[index] = {name: torch.tensor(arrays[name]) for name in template}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
